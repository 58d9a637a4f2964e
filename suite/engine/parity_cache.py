"""Remembers which parity checks have passed on this machine, so that they are not repeated."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from suite.contract import CodeModel
from suite.contract.registry import BUILT_IN
from suite.engine.cache_keys import CacheKeys
from suite.errors import StorageError
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.results.schema import Check
from suite.storage import write_text


@dataclass(frozen=True)
class Verification:
    """The outcome of one contender's parity check."""

    checks: list[Check]
    #: Why it failed, or None.
    problem: str | None
    device: str
    versions: dict[str, str] = field(default_factory=dict)
    reused: bool = False
    #: What the report must say of the reference.
    notice: str | None = None


_STORED = TypeAdapter(Verification)


class ParityCache:
    def __init__(self, keys: CacheKeys) -> None:
        self.keys = keys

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
        if contender.replicas.nodes > 1 or plan.workload.loss:
            return None
        if isinstance(plan.workload.model, CodeModel) or contender.implementation not in BUILT_IN:
            return None
        return self.keys.path("parity", plan, contender, plan.assignment(contender))
