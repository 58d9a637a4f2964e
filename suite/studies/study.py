"""Keeps a study's runs, each in its own subfolder, and the one file that gathers them."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suite.engine.engine import Engine
from suite.engine.record import machine_of, now, refusal
from suite.plan.plan import Plan
from suite.plan.settings import command_line, storable
from suite.results import store
from suite.results.schema import Results
from suite.results.sharing import shareable
from suite.results.study import Study


@dataclass(frozen=True)
class Session:
    """One invocation of a measuring command."""

    engine: Engine
    command: str
    given: Mapping[str, Any]
    folder: Path
    earlier: Results | Study | None
    #: Creates and locks the folder. Called once the input is known to be good.
    hold: Callable[[], None]


class OpenStudy:
    def __init__(self, session: Session, kind: Any, plan: Plan) -> None:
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
        if earlier := session.earlier:
            if not isinstance(earlier, Study):
                raise refusal(["being a single run, not a sweep"])
            # Each run refuses other epochs for itself.
            limits = ("rounds", "resolution", "max_minutes", "timeout", "schedule", "epochs")
            before, flags = (shareable(each, False).flags for each in (earlier, self.record))
            changed = [
                key.replace("_", " ")
                for key, value in flags.items()
                if key not in (*limits, "share_data") and str(value) != str(before.get(key))
            ]
            if differences := changed + earlier.machine.differences(self.record.machine):
                raise refusal(differences)
            renewed = ("command", "flags", "hidden_flags", "complete")
            fresh = {key: getattr(self.record, key) for key in renewed}
            self.record = earlier.model_copy(update=fresh | {"id": earlier.id or self.record.id})
        session.hold()

    def save(self) -> None:
        store.save(self.record, self.session.folder)

    def run(self, name: str, plan: Plan, then: Callable[[], None] = lambda: None) -> Results:
        def gather(results: Results) -> None:
            self.record.runs[name] = results
            then()
            self.save()

        self.session.engine.progress.prefix = f"{name}: "
        with store.holding(self.session.folder / name, resume=bool(self.session.earlier)):
            return self.session.engine.run(plan, self.session.folder / name, gather)

    def finish(self) -> Study:
        self.record.complete = True
        self.save()
        return self.record
