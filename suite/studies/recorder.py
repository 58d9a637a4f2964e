"""Keeps a study's runs, each in its own subfolder, and the one file that gathers them."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suite.engine.engine import Engine
from suite.engine.record import cannot_resume, machine_of, now
from suite.plan.plan import Plan
from suite.plan.settings import command_line, storable
from suite.results import store
from suite.results.schema import Results
from suite.results.sharing import shareable
from suite.results.study import Study

#: The flags that may change when a study is resumed. Each run refuses other epochs for itself.
_MAY_CHANGE = {"rounds", "resolution", "max_minutes", "timeout", "schedule", "epochs", "share_data"}


@dataclass(frozen=True)
class Invocation:
    """One invocation of a measuring command."""

    engine: Engine
    command: str
    #: The flags, as the user gave them.
    given: Mapping[str, Any]
    folder: Path
    #: What the folder already holds, under --resume.
    earlier: Results | Study | None
    #: Creates and locks the folder. It is called once the input is known to be good.
    lock_folder: Callable[[], None]
    #: The stored run that `explain` was given.
    explained: Results | None = None


class StudyRecorder:
    """Runs the plans of a new or resumed study, and saves the study whenever a run saves."""

    def __init__(self, session: Invocation, kind: Any, plan: Plan) -> None:
        self.session = session
        self.record = Study(
            kind=kind,
            id=uuid.uuid4().hex,
            created=now(),
            command=command_line(session.command, session.given),
            flags=storable(session.given),
            complete=False,
            machine=machine_of(plan),
        )
        if session.earlier:
            self.record = _resume(session.earlier, self.record)
        session.lock_folder()

    def save(self) -> None:
        store.save(self.record, self.session.folder)

    def run(self, name: str, plan: Plan, on_update: Callable[[], object] = lambda: None) -> Results:
        def gather(results: Results) -> None:
            self.record.runs[name] = results
            on_update()
            self.save()

        self.session.engine.progress.prefix = f"{name}: "
        resume = bool(self.session.earlier) or name in self.record.runs
        with store.locked_folder(self.session.folder / name, resume):
            return self.session.engine.run(plan, self.session.folder / name, gather)

    def finish(self) -> Study:
        self.record.complete = True
        self.save()
        return self.record


def _resume(earlier: Results | Study, fresh: Study) -> Study:
    """Return the stored study with the fresh one's flags. Refuse one that did other work."""
    if not isinstance(earlier, Study):
        raise cannot_resume(["being a single run, not a sweep"])
    old, new = (shareable(each, share_data=False).flags for each in (earlier, fresh))
    changed = [
        key.replace("_", " ")
        for key in new
        if key not in _MAY_CHANGE and str(new[key]) != str(old.get(key))
    ]
    if differences := changed + earlier.machine.differences(fresh.machine):
        raise cannot_resume(differences)
    renewed = {key: getattr(fresh, key) for key in ("command", "flags", "hidden_flags", "complete")}
    return earlier.model_copy(update=renewed | {"id": earlier.id or fresh.id})
