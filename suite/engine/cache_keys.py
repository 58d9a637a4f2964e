"""Names the cache files of what holds only for one machine and one set of installed packages."""

import functools
import hashlib
import importlib.util
from pathlib import Path

from suite.cache import cache_folder
from suite.contract.registry import implementation, package_of
from suite.engine.record import machine_of
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.workers.handle import WorkerFailed
from suite.workers.installation import DescribeInstallation
from suite.workers.process import run_job


class CacheKeys:
    def __init__(self) -> None:
        self.installations: dict[tuple[str, str | None], str | None] = {}

    def path(self, folder: str, plan: Plan, contender: Contender, facts: object) -> Path | None:
        """Return None if the contender's interpreter cannot describe itself."""
        if not (installation := self._installation(plan, contender)):
            return None
        sources = source_digest("suite"), source_digest(package_of(contender.implementation))
        text = ascii((facts, machine_of(plan), installation, sources))
        return cache_folder() / folder / f"{hashlib.sha256(text.encode()).hexdigest()}.json"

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
