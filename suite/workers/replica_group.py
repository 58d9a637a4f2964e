"""Makes the processes of one contender's replicas look like a single worker."""

import contextlib
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import psutil

from suite.contract.replicas import ProcessRank
from suite.workers.events import Epoch, Finished, Waiting
from suite.workers.handle import TIMEOUT_S, WorkerFailed, WorkerHandle, WorkerHung
from suite.workers.jobs import Assignment, Job
from suite.workers.network import interface_of
from suite.workers.process import Worker
from suite.workers.scratch import scratch_folder

#: The group waits this long for its first busy member, and then polls each of the others.
_STEP_S, _POLL_S = 0.25, 1e-3
#: One member's death makes the others fail, so after a failure we look this long for a death.
_GRACE_S = 0.5


class ReplicaJob(Job[Any], Protocol):
    """A job that several processes can share."""

    @property
    def assignment(self) -> Assignment: ...

    def at(self, place: ProcessRank) -> "ReplicaJob":
        """Return one process's part of the job."""

    def combined(self, first: Any, others: Sequence[Any]) -> Any:
        """Merge the processes' answers."""


class OtherNodes(Protocol):
    """The other machines of a run, as node 0 sees them."""

    #: How often they have reported load from other programs.
    disturbances: int

    def meeting_place(self) -> ProcessRank:
        """Return where replicas meet: a free port on every node, and this node's interface."""

    def start(
        self, node: int, job: ReplicaJob, python: str | None, timeout_s: float
    ) -> WorkerHandle: ...


def start_worker(
    job: ReplicaJob, python: str | None, timeout_s: float, nodes: OtherNodes | None
) -> WorkerHandle:
    if job.assignment.processes == 1:
        return Worker(job, python, timeout_s)
    return ReplicaGroup(job, python, timeout_s, nodes)


class ReplicaGroup(WorkerHandle):
    def __init__(
        self,
        job: ReplicaJob,
        python: str | None = None,
        timeout_s: float = TIMEOUT_S,
        nodes: OtherNodes | None = None,
    ) -> None:
        super().__init__(timeout_s)
        self.job = job
        self.members: list[WorkerHandle] = []
        count = job.assignment.processes
        self.per_node = count // job.assignment.workload.replicas.nodes
        with contextlib.ExitStack() as stack:
            if nodes:
                place = nodes.meeting_place()
            else:
                folder = stack.enter_context(scratch_folder())
                place = ProcessRank(file=f"{folder}/meeting", interface=interface_of("127.0.0.1"))
            self.places = [replace(place, rank=rank, processes=count) for rank in range(count)]
            for place in self.places:
                node = place.rank // self.per_node
                if nodes and node:
                    member = nodes.start(node, job.at(place), python, timeout_s)
                else:
                    member = Worker(job.at(place), python, timeout_s)
                self.members.append(stack.enter_context(contextlib.closing(member)))
            self.members[0].on_stage = lambda stage: self.on_stage(stage)
            self.resources = stack.pop_all()

    def submit(self, job: ReplicaJob) -> None:
        self.job = job
        self.mark_working()
        for member, place in zip(self.members, self.places, strict=True):
            member.submit(job.at(place))

    def go_on(self) -> None:
        self.mark_working()
        for member in reversed(self.members):  # Those on other nodes need the longest to hear it.
            member.go_on()

    def wait(self, limit_s: float = float("inf"), beside: int = 0) -> bool:
        deadline = time.perf_counter() + limit_s
        while (busy := [each for each in self.members if each.state is None]) and (
            (left_s := deadline - time.perf_counter()) > 0
        ):
            for member in busy:
                step_s = min(_STEP_S, left_s) if member is busy[0] else _POLL_S
                try:
                    member.wait(step_s, beside)
                except WorkerFailed as failure:
                    raise self._root_cause(member, failure) from None
        each_epoch = zip(*(member.epochs for member in self.members), strict=False)
        self.epochs = [_slowest(epochs, self.per_node) for epochs in each_epoch]
        if not busy and self.state is None:
            self.state = self._combined_state()
        return self.state is not None

    def _combined_state(self) -> Waiting | Finished:
        states = [member.state for member in self.members]
        answers: list[Any] = [state.answer for state in states if isinstance(state, Finished)]
        if answers and len(answers) < len(states):
            raise WorkerFailed("failed", "its replicas did not take the same number of turns")
        return Finished(self.job.combined(answers[0], answers[1:])) if answers else Waiting()

    def _root_cause(self, first: WorkerHandle, failure: WorkerFailed) -> WorkerFailed:
        """Blame a member that died if there is one, and otherwise the first that failed."""
        culprit = first
        others = [] if failure.died else [each for each in self.members if each is not first]
        for member in others:
            try:
                member.state = None
                member.wait(_GRACE_S / len(others))
            except WorkerFailed as further:
                if further.died and not failure.died:
                    culprit, failure = member, further
        name = self._name(self.members.index(culprit), failure)

        def placed(text: str) -> str:
            for node, (host, _) in enumerate(self.places[0].addresses):
                text = text.replace(host, f"node {node}")  # Shared results must name no host.
            return f"{name}: {text}" if failure.status == "failed" else text

        reason, summary = placed(failure.reason), placed(failure.summary)
        return WorkerFailed(failure.status, reason, failure.out_of_memory, failure.died, summary)

    def _name(self, rank: int, failure: WorkerFailed) -> str:
        if isinstance(failure, WorkerHung):
            return "a replica"  # The others wait for it, so all are equally silent.
        node = f"node {rank // self.per_node}"
        if len(self.members) < self.job.assignment.workload.replicas.count:
            return node
        return f"replica {rank} on {node}" if self.places[0].addresses else f"replica {rank}"

    def processes(self) -> list[psutil.Process]:
        return [process for member in self.members for process in member.processes()]


def _slowest(epochs: Sequence[Epoch], local: int) -> Epoch:
    """Merge the replicas' epochs, which began together. The first `local` ran on this machine."""
    losses = [epoch.loss for epoch in epochs if epoch.loss is not None]
    return Epoch(
        max(epoch.seconds for epoch in epochs),
        statistics.fmean(losses) if losses else None,
        epochs[0].began,
        sum(epoch.cpu_s for epoch in epochs[:local]),
        sum(epoch.peak_rss_bytes or 0 for epoch in epochs[:local]) or None,
        epochs[0].peak_device_bytes,
    )
