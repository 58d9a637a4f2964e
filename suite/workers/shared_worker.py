"""A worker that runs several jobs. After a failure, a fresh one tries again."""

import contextlib
from typing import Any

from suite.workers.handle import OnStage, WorkerFailed, WorkerHandle
from suite.workers.replica_group import OtherNodes, ReplicaJob, start_worker


class SharedWorker:
    def __init__(
        self, first: ReplicaJob, python: str | None, timeout_s: float, nodes: OtherNodes | None
    ) -> None:
        """Start on the first job, which must also be the first given to `run`."""
        self.python, self.timeout_s, self.nodes = python, timeout_s, nodes
        self.worker: WorkerHandle | None = None
        self.has_job = False
        with contextlib.suppress(WorkerFailed):  # `run` tries again, and says why.
            self._submit(first)

    def _submit(self, job: ReplicaJob) -> WorkerHandle:
        if self.worker is None:
            self.worker = start_worker(job, self.python, self.timeout_s, self.nodes)
        elif not self.has_job:
            self.worker.submit(job)
        self.has_job = True
        return self.worker

    def await_start(self, beside: int) -> None:
        try:
            if self.worker:
                self.worker.wait(beside=beside)
        except WorkerFailed:
            self.close()

    def run(self, job: ReplicaJob, on_stage: OnStage) -> Any:
        while True:
            last_try = self.worker is None
            try:
                evidence = self._submit(job).finish(on_stage)
                self.has_job = False
                return evidence
            except WorkerFailed:
                self.close()
                if last_try:
                    raise

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.worker = None
