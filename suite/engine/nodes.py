"""Connects a plan to the leader and the followers in `suite.workers.nodes`.

Every node makes its own plan. So the nodes first compare their plans, and a job then crosses the
network as a few numbers that point into the plan.
"""

import contextlib
import queue
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from suite.contract.options import Options, device_kind
from suite.contract.registry import BUILT_IN, implementation
from suite.contract.replicas import ProcessRank
from suite.engine.cache_keys import source_digest
from suite.engine.disturbance import WINDOW_S, DisturbanceMonitor, Disturbed, PauseDetector
from suite.engine.record import workload_facts
from suite.parity.jobs import ReplicaResult, TrainBriefly
from suite.parity.reference.training import brief_workload
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.plan.replicas import rendezvous
from suite.workers.events import Epoch, Failure, Finished, Stage, Waiting
from suite.workers.handle import TIMEOUT_S, WorkerFailed
from suite.workers.installation import ListVersions
from suite.workers.jobs import Assignment, Measurement, TimeEpochs
from suite.workers.listener import Listener
from suite.workers.nodes.follower import Follower, following
from suite.workers.nodes.leader import Leader, leading
from suite.workers.nodes.link import Message
from suite.workers.nodes.rendezvous import NodeConfig
from suite.workers.process import run_job

#: The only types that a message from another node can become.
_EVENTS = {
    kind.__name__: TypeAdapter[Any](kind)
    for kind in (Waiting, Epoch, Stage, Failure, Measurement, ReplicaResult)
}
_PLACE = TypeAdapter(ProcessRank)


def lead(plan: Plan, progress: Listener) -> contextlib.AbstractContextManager[Leader | None]:
    """Admit the other nodes, if the plan has any, and keep them for the length of the block."""
    return leading(_config(plan), progress) if plan.settings.nodes > 1 else contextlib.nullcontext()


def follow(plan: Plan, progress: Listener) -> None:
    """Run workers for node 0 until it has finished."""
    with following(_config(plan), progress) as follower, (pauses := PauseDetector()).ticking():
        monitor = DisturbanceMonitor(pauses, {"busy"}, plan.gpus)
        while follower.obey(command := _next_command(follower, monitor)):
            if not follower.workers:
                monitor = DisturbanceMonitor(pauses, {"busy"}, plan.gpus)
            elif command["kind"] != "go_on":
                monitor.skip(follower.workers.values())


def _next_command(follower: Follower, monitor: DisturbanceMonitor) -> Message:
    """Wait for a command, and meanwhile tell node 0 of other programs on this machine."""
    while True:
        try:
            if follower.workers and not follower.link.is_local:  # Node 0 watches its own machine.
                monitor.check(follower.workers.values())
        except Disturbed:
            follower.link.send("busy")
        with contextlib.suppress(queue.Empty):
            return follower.commands.get(timeout=WINDOW_S)


def _config(plan: Plan) -> NodeConfig:
    return NodeConfig(
        rendezvous=rendezvous(plan.settings),
        nodes=plan.settings.nodes,
        rank=plan.settings.node_rank,
        join_timeout_s=max(plan.settings.timeout or TIMEOUT_S, 60),
        facts=_facts(plan),
        pack_job=partial(pack_job, plan),
        unpack_job=partial(unpack_job, plan),
        pack_event=_pack_event,
        unpack_event=_unpack_event,
    )


def _facts(plan: Plan) -> dict[str, str]:
    """Return what all nodes must have in common, under the names that a refusal shows."""
    workload = workload_facts(plan)
    facts = workload.aspects() | {
        "data": f"{workload.data.samples:,} samples, {workload.data.sha256[:8]}",
        "model": f"{workload.model.parameters:,} parameters, {workload.model.sha256[:8]}",
        "the model's operations or imports": (workload.model.fingerprint or "")[:8],
        "device": device_kind(plan.device.id),
        "contenders": " ".join(contender.name for contender in plan.contenders),
        "epochbench's code": "".join(source_digest(name)[:4] for name in ("suite", *BUILT_IN)),
    }
    for contender in plan.contenders:
        job = ListVersions(implementation(contender.implementation).requires)
        try:
            versions = run_job(job, contender.python)
        except WorkerFailed as failure:
            versions = {"Python": failure.reason}
        own = {**versions, **contender.options, "availability": contender.unavailable or "fine"}
        facts |= {f"{contender.name}'s {key}": value for key, value in own.items()}
    return {key: str(value) for key, value in facts.items()}


def _assignment(plan: Plan, contender: Contender, sent: Options) -> Assignment:
    """Only node 0 races, so a tuned contender takes the raced options' values from it."""
    options = dict(contender.options)
    for option in implementation(contender.implementation).options if contender.tuned else ():
        if sent.get(option.name) in (option.default, *option.search) and option.search:
            options[option.name] = sent[option.name]
    return plan.assignment(replace(contender, options=options))


def pack_job(plan: Plan, job: TimeEpochs | TrainBriefly, python: str | None) -> Message:
    place = job.assignment.workload.place
    index = next(
        index
        for index, each in enumerate(plan.contenders)
        if each.python == python
        and each.implementation == job.assignment.implementation
        and _assignment(plan, each, job.assignment.options).at(place) == job.assignment
    )
    message = {"contender": index, "place": _PLACE.dump_python(place)}
    message["options"] = dict(job.assignment.options) if plan.contenders[index].tuned else {}
    if isinstance(job, TimeEpochs):
        return message | {"trial": [job.epochs, job.train, job.also_time_loading]}
    return message | {"rate": job.brief.optimizer.learning_rate, "probe": job.probe}


def unpack_job(
    plan: Plan, message: Message, interface: str
) -> tuple[TimeEpochs | TrainBriefly, str | None]:
    """Return the job, and the interpreter that runs it on this node."""
    contender = plan.contenders[message["contender"]]
    assignment = _assignment(plan, contender, message["options"])
    place = replace(_PLACE.validate_python(message["place"]), interface=interface)
    if "trial" in message:
        return TimeEpochs(assignment, *message["trial"]).at(place), contender.python
    brief = brief_workload(assignment.workload)
    brief = replace(brief, optimizer=replace(brief.optimizer, learning_rate=message["rate"]))
    return TrainBriefly(assignment, brief, message["probe"]).at(place), contender.python


def _pack_event(event: object) -> Message:
    value = event.answer if isinstance(event, Finished) else event
    name = type(value).__name__
    return {"type": name, "value": _EVENTS[name].dump_python(value)}


def _unpack_event(message: Message) -> object:
    value = _EVENTS[message["type"]].validate_python(message["value"])
    return Finished(value) if isinstance(value, Measurement | ReplicaResult) else value
