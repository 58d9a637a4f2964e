"""The processes of one contender's replicas, which the parent treats as a single worker."""

import contextlib
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import psutil

from suite.contract.replicas import Place
from suite.parity.jobs import TrainBriefly
from suite.workers.events import Epoch, Finished, Waiting
from suite.workers.jobs import TimeEpochs
from suite.workers.network import interface_of
from suite.workers.peer import PATIENCE_S, Peer, WorkerFailed
from suite.workers.process import Worker
from suite.workers.scratch import scratch_folder

SharedJob = TimeEpochs | TrainBriefly
_STEP_S, _GLANCE_S = 0.25, 1e-3
#: When one dies, the others fail for that reason. So a failure waits this long for a death.
_GRACE_S = 0.5


class OtherNodes(Protocol):
    #: How often they have reported other programs at work.
    disturbances: int

    def meeting_place(self) -> Place:
        """With this node's interface, and a free port on every node."""

    def start(self, node: int, job: SharedJob, python: str | None, patience_s: float) -> Peer: ...


def hire(job: SharedJob, python: str | None, patience_s: float, nodes: OtherNodes | None) -> Peer:
    if job.assignment.processes == 1:
        return Worker(job, python, patience_s)
    return Team(job, python, patience_s, nodes)


class Team(Peer):
    def __init__(
        self,
        job: SharedJob,
        python: str | None = None,
        patience_s: float = PATIENCE_S,
        nodes: OtherNodes | None = None,
    ) -> None:
        super().__init__(patience_s)
        self.job, self.members, count = job, list[Peer](), job.assignment.processes
        self.on_each_node = count // job.assignment.workload.replicas.nodes
        with contextlib.ExitStack() as stack:
            if nodes:
                place = nodes.meeting_place()
            else:
                folder = stack.enter_context(scratch_folder())
                place = Place(file=f"{folder}/meeting", interface=interface_of("127.0.0.1"))
            self.places = [replace(place, rank=rank, processes=count) for rank in range(count)]
            for place in self.places:
                own, node = job.at(place), place.rank // self.on_each_node
                if nodes and node:
                    self.members.append(nodes.start(node, own, python, patience_s))
                else:
                    self.members.append(Worker(own, python, patience_s))
                stack.callback(self.members[-1].close)
            self.members[0].on_stage = lambda stage: self.on_stage(stage)
            self.resources = stack.pop_all()

    def submit(self, job: SharedJob) -> None:
        self.job, self.state = job, None
        for member, place in zip(self.members, self.places, strict=True):
            member.submit(job.at(place))

    def go_on(self) -> None:
        self.state = None
        for member in reversed(self.members):  # Those that are furthest away come first.
            member.go_on()

    def wait(self, limit_s: float = float("inf"), beside: int = 0) -> bool:
        deadline = time.perf_counter() + limit_s
        while (busy := [each for each in self.members if each.state is None]) and (
            (left_s := deadline - time.perf_counter()) > 0
        ):
            for member in busy:
                step_s = min(_STEP_S, left_s) if member is busy[0] else _GLANCE_S
                try:
                    member.wait(step_s, beside)
                except WorkerFailed as failure:
                    raise self._cause(member, failure) from None
        each_epoch = zip(*(member.epochs for member in self.members), strict=False)
        self.epochs = [_slowest(epochs, self.on_each_node) for epochs in each_epoch]
        if not busy and self.state is None:
            self.state = self._standing()
        return self.state is not None

    def _standing(self) -> Waiting | Finished:
        states = [member.state for member in self.members]
        answers: list[Any] = [state.answer for state in states if isinstance(state, Finished)]
        if answers and len(answers) < len(states):
            raise WorkerFailed("failed", "its replicas did not take the same number of turns")
        return Finished(self.job.combined(answers[0], answers[1:])) if answers else Waiting()

    def _cause(self, first: Peer, failure: WorkerFailed) -> WorkerFailed:
        found, others = {first: failure}, [each for each in self.members if each is not first]
        for member in others if not failure.died else ():
            try:
                member.state = None
                member.wait(_GRACE_S / len(others))
            except WorkerFailed as further:
                found[member] = further
        member = next((each for each in found if found[each].died), first)
        failure, rank = found[member], self.members.index(member)
        reason = failure.reason
        for node, (host, _) in enumerate(self.places[0].addresses):
            reason = reason.replace(host, f"node {node}")  # Results get shared.
        if failure.status == "failed":
            reason = f"{self._name(rank, reason)}: {reason}"
        return WorkerFailed(failure.status, reason, failure.out_of_memory, failure.died)

    def _name(self, rank: int, reason: str) -> str:
        if reason.startswith("hung"):
            return "a replica"  # The others wait for it, and are as silent.
        node = f"node {rank // self.on_each_node}"
        if len(self.members) < self.job.assignment.workload.replicas.count:
            return node
        return f"replica {rank}" + f" on {node}" * bool(self.places[0].addresses)

    def family(self) -> list[psutil.Process]:
        return [process for member in self.members for process in member.family()]


def _slowest(epochs: Sequence[Epoch], local: int) -> Epoch:
    """They begin together. Only the first `local` of them use this machine."""
    losses = [epoch.loss for epoch in epochs if epoch.loss is not None]
    return Epoch(
        max(epoch.seconds for epoch in epochs),
        statistics.fmean(losses) if losses else None,
        epochs[0].began,
        sum(epoch.cpu_s for epoch in epochs[:local]),
        sum(epoch.peak_rss_bytes or 0 for epoch in epochs[:local]) or None,
        epochs[0].peak_device_bytes,
    )
