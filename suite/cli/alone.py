"""`python -m IMPLEMENTATION` runs one trial in this process, so that a profiler can see it."""

from typing import Annotated, Any

import typer

from suite import cache
from suite.cli.exits import run_command
from suite.cli.flags import TIMING, WORKLOAD, with_flags
from suite.cli.help import HelpWithOptions
from suite.contract.task import SCORES
from suite.errors import Unavailable


def main(name: str) -> None:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.command(cls=HelpWithOptions)
    @with_flags(
        *(flag for flag in WORKLOAD if flag.name not in ("replicas", "sync_batch_norm")),
        *(flag for flag in TIMING if flag.name in ("epochs", "load_only")),
    )
    def train(
        options: Annotated[str, typer.Argument(help="Such as tuned,threads=1.")] = "", **given: Any
    ) -> None:
        """Train in this one process, without a parity check, and print each epoch."""
        from suite.engine.engine import Engine
        from suite.plan.candidates import with_choice
        from suite.plan.settings import parse_settings
        from suite.workers.events import Epoch
        from suite.workers.jobs import TimeEpochs

        def print_epoch(event: object) -> None:
            if isinstance(event, Epoch):
                loss = "" if event.loss is None else f", loss {event.loss:.4f}"
                print(f"epoch: {event.seconds:.4f} s{loss}", flush=True)

        engine = Engine()
        plan = engine.planner.plan(parse_settings(given | {"contenders": [f"{name}:{options}"]}))
        (contender,) = plan.contenders
        if contender.unavailable:
            raise Unavailable(contender.unavailable)
        if contender.tuned and (choice := engine.tuner.choose(plan, contender, may_race=False)):
            contender = with_choice(plan, contender, choice.options)
        job = TimeEpochs(plan.assignment(contender), plan.epochs, not plan.settings.load_only)
        if (score := job.run(print_epoch).test_score) is not None:
            print(f"test {SCORES[plan.workload.task.name]}: {score:.4f}")

    run_command(cache.in_use()(lambda: app(prog_name=f"python -m {name}")))
