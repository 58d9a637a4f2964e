"""`explain`: an ordinary run of a few batches, in which each trial also profiles an epoch."""

from dataclasses import replace

from suite.contract.registry import DEFAULTS
from suite.engine.record import workload_facts
from suite.errors import BadInput
from suite.plan.contenders import as_written_and_best, parse_contender
from suite.plan.duration import Duration
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.plan.settings import Settings
from suite.results.command import flag
from suite.results.schema import Results
from suite.results.sharing import shareable_name
from suite.results.study import Study
from suite.studies.recorder import Invocation, StudyRecorder
from suite.studies.sweep import expand

#: An epoch should take about this long. More steps would make the trace slow to read.
_EPOCH_S, _MOST_STEPS = 0.5, 50
_EPOCHS, _FEWEST_ROUNDS, _SECONDS_FOR_EACH = 3, 3, 28


def _settings(session: Invocation) -> Settings:
    if "" not in (workloads := expand(session.given)):
        raise BadInput("explain takes one workload. Give it one value of each flag.")
    for key in ("replicas", "nodes", "load_only"):
        if getattr(workloads[""], key) != Settings.model_fields[key].default:
            raise BadInput(f"explain profiles whole steps on one device, so not {flag(key)}.")
    if not (settings := workloads[""]).script:
        return settings
    # Only the lifted step can be profiled.
    lifted = (text for text in settings.contenders if not parse_contender(text).runs_script)
    return settings.replace(contenders=tuple(lifted) or DEFAULTS)


def _plan(planner: Planner, settings: Settings) -> Plan:
    """The six contenders of a default run keep their two answers."""
    unnamed = settings.replace(contenders=())
    if settings.contenders == tuple(contender.text for contender in as_written_and_best(unnamed)):
        return planner.plan(unnamed, two_answers=bool(settings.contenders))
    return planner.plan(settings)


def _few_steps(whole: Plan, settings: Settings) -> Settings:
    workload = whole.workload
    size, group = min(workload.batch_size, workload.data.samples), workload.optimizer.accumulate
    wanted = min(
        _MOST_STEPS, _EPOCH_S / Duration(workload.model, whole.device, size, 1, 1).step_s()
    )
    steps = group * max(1, round(wanted / group))  # Every epoch needs as many updates.
    settings = settings.replace(epochs=settings.epochs or _EPOCHS)
    if loader := workload.data.loader:
        return settings.replace(steps=settings.steps or min(steps, loader.steps))
    return settings.replace(samples=max(2, size * min(steps, workload.data.samples // size)))


def run(session: Invocation) -> Study:
    engine, settings, stored = session.engine, _settings(session), session.explained
    whole = _plan(engine.planner, settings)
    if whole.device.id == "mps":
        raise BadInput("No profiler here can see an Apple GPU's kernels. Add --device cpu.")
    if stored and (differences := stored.workload.differences(workload_facts(whole))):
        raise BadInput(
            f"The stored run differs in {'; '.join(differences)}. To explain the work as it is "
            "now, give explain its flags in place of the folder."
        )
    plan = _plan(engine.planner, _few_steps(whole, settings))
    budget_s = 60 * (settings.max_minutes or 0) or _SECONDS_FOR_EACH * max(3, len(plan.contenders))
    # A stored run has shown gaps, which the wide intervals of fewer rounds could hide again.
    rounds = plan.rule.min_rounds if stored else _FEWEST_ROUNDS
    plan = replace(
        plan, rule=replace(plan.rule, budget_s=budget_s, min_rounds=rounds), profile=True
    )
    if stored:
        _adopt_choices(session, plan, stored)
    study = StudyRecorder(session, "explain", plan)
    study.run("steps", plan)
    for contender in plan.contenders:
        stock = contender.name == contender.implementation and not contender.unavailable
        if stock and (choice := engine.tuner.choose(plan, contender, may_race=False)):
            study.record.races[contender.name] = choice
    return study.finish()


def _adopt_choices(session: Invocation, plan: Plan, stored: Results) -> None:
    choices = {shareable_name(result.name): result.choice for result in stored.contenders}
    for contender in plan.contenders:
        if choice := choices.get(shareable_name(contender.name)):
            session.engine.tuner.adopt(plan, contender, choice)
