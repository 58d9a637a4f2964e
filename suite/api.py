"""What the commands, `suite.run` and `tox -e bench` have in common."""

import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from suite import cache
from suite.contract.code_model import Source
from suite.display import ShownResults, ShownStudy, as_html, shown
from suite.engine.engine import Engine
from suite.engine.record import refusal
from suite.errors import BadInput
from suite.models.code.serialization import pack
from suite.plan.planner import Planner
from suite.plan.resuming import resumed
from suite.plan.settings import swept_values
from suite.progress import Progress
from suite.results import store
from suite.results.schema import Document, Results
from suite.results.study import Study
from suite.storage import user_path
from suite.studies import claims, pipelines, sweep, tune
from suite.studies.study import Session
from suite.workers.nodes import follower

_COMMANDS: dict[str, Callable[[Session], Results | Study]] = {
    "run": sweep.run,
    "pipelines": pipelines.run,
    "tune": tune.run,
    "claims": claims.run,
}


class Interrupted(KeyboardInterrupt):
    def __init__(self, folder: Path) -> None:
        super().__init__(f"What was measured is in {folder}")
        self.folder = folder


@cache.in_use()
def execute(
    command: str, given: Mapping[str, Any], out: str | PathLike[str] | None, resume: bool
) -> tuple[ShownResults | ShownStudy, Path]:
    """Run a measuring command into a folder, and write its page there."""
    folder = store.choose_folder(None if out is None else user_path(out), resume, command)
    given = {key: value for key, value in given.items() if value is not None}
    earlier = store.load(folder) if resume else None
    if earlier:
        kind = earlier.kind if isinstance(earlier, Study) else "run"
        if kind.replace("sweep", "run") != command:
            raise refusal([f"its command ({kind})"])
        given = resumed(earlier, given)
    if command != "run" and len(swept_values(given.get("replicas", 1))) > 1:
        raise BadInput(f"{command} takes one number for --replicas. For several, use run.")
    with contextlib.closing(Progress()) as progress, contextlib.ExitStack() as stack:
        engine = Engine(progress)
        for workload in (run.workload for run in earlier.all_runs().values()) if earlier else ():
            engine.planner.sizes[workload.model.sha256, workload.batch_size] = workload.data.samples

        def hold() -> None:
            stack.enter_context(store.holding(folder, resume))

        try:
            document = _COMMANDS[command](Session(engine, command, given, folder, earlier, hold))
        except KeyboardInterrupt:
            if store.find(folder):
                raise Interrupted(folder) from None
            raise
        store.save_page(as_html(document), folder)
    return shown(document), folder


@cache.in_use()
def follow(given: Mapping[str, Any]) -> None:
    """The part of a node after the first, in `run` and `check`."""
    with contextlib.closing(Progress()) as progress:
        follower.follow(Planner(progress).plan(sweep.expand(given)[""]), progress)


def succeeded(document: Document) -> bool:
    """A contender that this machine cannot run is no failure, unless none could run."""
    contenders = [c for run in document.all_runs().values() for c in run.contenders]
    statuses = ["failed" if contender.gave_up else contender.status for contender in contenders]
    if isinstance(document, Study) and document.claims and not statuses:
        return True
    return "ok" in statuses and not {"failed", "parity_failed"} & set(statuses)


def run(
    contenders: Sequence[Any], out: str | PathLike[str] | None, resume: bool, flags: dict[str, Any]
) -> ShownResults | ShownStudy:
    if len(contenders) == 1 and not isinstance(contenders[0], str):
        contenders = contenders[0]
    given = ({"contenders": list(contenders)} if contenders else {}) | flags
    if given.get("node_rank"):
        raise BadInput("A node after the first has no results to return. Use the command there.")
    for key in ("torch_model", "keras_model"):
        if given.get(key) is not None and not isinstance(given[key], str):
            given[key] = _reference(key, given[key])
    return execute("run", given, out, resume)[0]


def load(path: str | PathLike[str]) -> ShownResults | ShownStudy:
    return shown(store.load(user_path(path)))


def _reference(key: str, given: Any) -> str | Source:
    """A function that workers can find in its file goes by name, so that results can name it."""
    module = sys.modules.get(getattr(given, "__module__", ""))
    file = inspect.getsourcefile(given) if inspect.isfunction(given) else None
    named = file and getattr(module, given.__qualname__, None) is given and Path(file).is_file()
    # Workers would run a script again, and a package's module may use relative imports.
    if named and given.__module__ != "__main__" and not _imports_relatively(Path(str(file))):
        return f"{file}:{given.__name__}"
    return pack(key, given)


def _imports_relatively(file: Path) -> bool:
    return bool(re.search(rb"^\s*from\s+\.", file.read_bytes(), re.MULTILINE))
