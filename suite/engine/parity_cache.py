"""Remembers which parity checks have passed on this machine, so that they are not repeated."""

import contextlib
import functools
import hashlib
import importlib.util
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from suite.cache import cache_folder
from suite.contract import CodeModel
from suite.contract.registry import BUILT_IN, implementation
from suite.engine.record import machine_of
from suite.errors import StorageError
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.schema import Check
from suite.storage import write_text
from suite.workers.handle import WorkerFailed
from suite.workers.installation import DescribeInstallation
from suite.workers.process import run_job


@dataclass(frozen=True)
class Verification:
    """The outcome of one contender's parity check."""

    checks: list[Check]
    #: Why it failed, or None.
    problem: str | None
    device: str
    versions: dict[str, str] = field(default_factory=dict)
    reused: bool = False


_STORED = TypeAdapter(Verification)


class ParityCache:
    def __init__(self) -> None:
        self.installations: dict[tuple[str, str | None], str | None] = {}

    def load(self, plan: Plan, contender: Contender) -> Verification | None:
        path = self._path(plan, contender)
        with contextlib.suppress(OSError, ValueError):  # Absent or damaged: check again.
            stored = _STORED.validate_json(path.read_bytes()) if path else None
            if stored and stored.checks and all(check.passed for check in stored.checks):
                return replace(stored, reused=True)
        return None

    def store(self, plan: Plan, contender: Contender, outcome: Verification) -> None:
        """Remember a pass. A failure removes an earlier pass."""
        if path := self._path(plan, contender):
            with contextlib.suppress(OSError, StorageError):  # The check is then just repeated.
                if outcome.problem or outcome.device != plan.device.id:
                    path.unlink(missing_ok=True)
                else:
                    write_text(path, _STORED.dump_json(outcome).decode())

    def _path(self, plan: Plan, contender: Contender) -> Path | None:
        """Return None if others' code or other machines take part, which can change unnoticed."""
        if contender.replicas.nodes > 1:
            return None
        if isinstance(plan.workload.model, CodeModel) or contender.implementation not in BUILT_IN:
            return None
        if not (installation := self._installation(plan, contender)):
            return None
        sources = source_digest("suite"), source_digest(contender.implementation)
        facts = (plan.assignment(contender), machine_of(plan), installation, sources)
        name = hashlib.sha256(ascii(facts).encode()).hexdigest()
        return cache_folder() / "parity" / f"{name}.json"

    def _installation(self, plan: Plan, contender: Contender) -> str | None:
        key = contender.implementation, contender.python
        if key not in self.installations:
            job = DescribeInstallation(implementation(contender.implementation).requires)
            try:
                self.installations[key] = run_job(job, contender.python, min(30, plan.timeout_s))
            except WorkerFailed:
                self.installations[key] = None  # Its parity check will say why.
        return self.installations[key]


@functools.cache
def source_digest(package: str) -> str:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    files = sorted(Path(spec.origin).parent.rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()
