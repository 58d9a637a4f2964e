"""Carries out the commands that start workers, for the command line and for Python alike."""

import contextlib
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from suite import cache
from suite.contract import registry
from suite.engine import nodes
from suite.engine.engine import Engine
from suite.engine.record import cannot_resume, now
from suite.errors import BadInput
from suite.plan.planner import Planner
from suite.plan.settings import swept_values
from suite.report.run_page import check_page
from suite.report.study_page import page_of
from suite.report.terminal import brief, page_text
from suite.results import store
from suite.results.command import flag, with_percent
from suite.results.schema import Document, Results
from suite.results.sharing import shareable
from suite.results.study import Study
from suite.storage import user_path
from suite.studies import claims, explain, pipelines, sweep, tune
from suite.studies.recorder import Invocation
from suite.workers.listener import Listener

_COMMANDS: dict[str, Callable[[Invocation], Results | Study]] = {
    "run": sweep.run,
    "pipelines": pipelines.run,
    "tune": tune.run,
    "claims": claims.run,
    "explain": explain.run,
}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came after some results had been saved in `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"What was measured is in {folder}")
        self.folder = folder


@cache.in_use()
def execute(
    command: str,
    flags: Mapping[str, Any],
    out: str | PathLike[str] | None,
    resume: bool,
    listener: Listener,
) -> tuple[Results | Study, Path]:
    """Run a measuring command. Return its results, and the folder with them and their page."""
    flags = {key: value for key, value in flags.items() if value is not None}
    explained, root = None, store.DEFAULT_ROOT
    if command == "explain" and (path := _results_path(flags)):
        explained, root = _run_to_explain(path), path if path.is_dir() else path.parent
        flags = _explained_flags(explained, flags)
    folder = store.choose_folder(None if out is None else user_path(out), resume, command, root)
    earlier = store.load(folder) if resume else None
    engine = Engine(listener)
    if earlier:
        flags = _resumed_flags(earlier, command, flags)
    for run in [explained] if explained else earlier.all_runs().values() if earlier else ():
        key = run.workload.model.sha256, run.workload.batch_size
        engine.planner.synthetic_sizes[key] = run.workload.data.samples  # It must keep its size.
    if command != "run" and len(swept_values(flags.get("replicas", 1))) > 1:
        raise BadInput(f"{command} takes one number for --replicas. For several, use run.")
    with contextlib.ExitStack() as stack:

        def lock_folder() -> None:
            stack.enter_context(store.locked_folder(folder, resume))

        session = Invocation(engine, command, flags, folder, earlier, lock_folder, explained)
        try:
            document = _COMMANDS[command](session)
        except KeyboardInterrupt:
            if store.find(folder):
                raise Interrupted(folder) from None
            raise
        store.save_page(as_html(document), folder)
    return document, folder


def _resumed_flags(earlier: Document, command: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags of the earlier run, overridden by those that are given now."""
    kind = earlier.kind if isinstance(earlier, Study) else "run"
    if {"sweep": "run", "largest_batch": "run"}.get(kind, kind) != command:
        raise cannot_resume([f"its command ({kind})"])
    flags = _stored_flags(earlier, given, "resume")
    for run in earlier.all_runs().values() if kind != "largest_batch" else ():
        if run is earlier or not run.timed_steps:  # A sweep's later runs may need few steps too.
            flags.setdefault("epochs", run.epochs)  # The default depends on the schedule.
    return flags


def _stored_flags(document: Document, given: Mapping[str, Any], verb: str) -> dict[str, Any]:
    known = store.hidden_flags(document) | dict(given)
    if unknown := [key for key in document.hidden_flags if key not in known]:
        what = " and ".join("the contenders" if k == "contenders" else flag(k) for k in unknown)
        raise BadInput(
            f"Cannot {verb}: results hold no private names, and this cache does not have them. "
            f"Give {what} again."
        )
    return with_percent(document.flags) | known


def _results_path(flags: Mapping[str, Any]) -> Path | None:
    """Return the first argument, unless it is a contender. An implementation may have a folder."""
    first = next(iter(flags.get("contenders", ())), None)
    if first is None or str(first).partition(":")[0] in registry.names():
        return None
    path = user_path(first)
    return path if path.exists() or len(path.parts) > 1 else None


def _run_to_explain(path: Path) -> Results:
    if isinstance(stored := store.load(path), Study):
        raise BadInput(
            f"{path} holds a study. Give one of its subfolders: {', '.join(stored.runs)}."
        )
    return stored


def _explained_flags(stored: Results, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored flags, but for the run's length. Further arguments are the contenders."""
    _, *contenders = given["contenders"]
    given = {key: value for key, value in given.items() if key != "contenders"}
    if contenders or stored.has_two_answers:
        given["contenders"] = contenders or [contender.name for contender in stored.contenders]
    if missing := [key for key in stored.object_flags if key not in given]:
        raise BadInput(
            f"That run's {missing[0]} was a Python object. Call suite.explain(FOLDER, "
            f"{missing[0]}=...) with it."
        )
    flags = _stored_flags(stored, given, "explain it")
    length = ("epochs", "rounds", "max_minutes", "resolution", "quick")
    return {key: value for key, value in flags.items() if key in given or key not in length}


@cache.in_use()
def check(flags: Mapping[str, Any], listener: Listener) -> tuple[Results | Study, bool]:
    """Return the results of parity alone, and whether every port that was asked for exists."""
    engine = Engine(listener)
    plans = {name: engine.planner.plan(each) for name, each in sweep.expand(flags).items()}
    runs = {name: engine.check(plan) for name, plan in plans.items()}
    machine, models = next(iter(runs.values())).machine, (p.workload.model for p in plans.values())
    document = runs.get("") or Study(kind="sweep", created=now(), machine=machine, runs=runs)
    return document, not any(model.untranslated and model.code for model in models)


def check_as_text(document: Document, verbose: bool = False) -> str:
    return "\n\n".join(page_text(check_page(run, verbose)) for run in document.all_runs().values())


@cache.in_use()
def follow(flags: Mapping[str, Any], listener: Listener) -> None:
    """Run workers for node 0 until it has finished. The other nodes do this in any command."""
    nodes.follow(Planner(listener).plan(sweep.expand(flags)[""]), listener)


def succeeded(document: Document) -> bool:
    """Return whether no contender failed. Unavailable ones count only if none could run."""
    contenders = [c for run in document.all_runs().values() for c in run.contenders]
    statuses = {"failed" if contender.gave_up else contender.status for contender in contenders}
    if isinstance(document, Study) and document.claims and not statuses:
        return True
    searches = document.batches if isinstance(document, Study) else []
    if searches and not any(search.largest for search in searches):
        return False
    return "ok" in statuses and not {"failed", "parity_failed"} & statuses


def as_text(document: Document, verbose: bool = True, folder: Path | None = None) -> str:
    page = page_of(document)
    return page_text(page if verbose else brief(page), folder)


def as_html(document: Document) -> str:
    from suite.report.html import render  # It imports matplotlib, which is slow.

    document = shareable(document)
    return render(page_of(document), document)
