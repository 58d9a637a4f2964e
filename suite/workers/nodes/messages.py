"""Jobs and events as JSON. A node has its own plan, so a job only points into that."""

from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from suite.contract.replicas import Place
from suite.parity.jobs import Testimony, TrainBriefly
from suite.parity.reference.training import brief_workload
from suite.plan.plan import Plan
from suite.workers.events import Epoch, Failure, Finished, Stage, Waiting
from suite.workers.jobs import Measurement, TimeEpochs
from suite.workers.nodes.link import Message
from suite.workers.team import SharedJob

_EVENTS = {
    kind.__name__: TypeAdapter[Any](kind)
    for kind in (Waiting, Epoch, Stage, Failure, Measurement, Testimony)
}
_PLACE = TypeAdapter(Place)


def pack_event(event: object) -> Message:
    value = event.answer if isinstance(event, Finished) else event
    name = type(value).__name__
    return {"type": name, "value": _EVENTS[name].dump_python(value)}


def unpack_event(message: Message) -> object:
    value = _EVENTS[message["type"]].validate_python(message["value"])
    return Finished(value) if isinstance(value, Measurement | Testimony) else value


def pack_job(plan: Plan, job: SharedJob, python: str | None) -> Message:
    place = job.assignment.workload.place
    number = next(
        number
        for number, each in enumerate(plan.contenders)
        if each.python == python and plan.assignment(each).at(place) == job.assignment
    )
    found = {"contender": number, "place": _PLACE.dump_python(place)}
    if isinstance(job, TimeEpochs):
        return found | {"trial": [job.epochs, job.train, job.also_load]}
    return found | {"rate": job.brief.optimizer.learning_rate, "probe": job.probe}


def unpack_job(plan: Plan, message: Message, interface: str) -> tuple[SharedJob, str | None]:
    """With this node's interpreter for it."""
    contender = plan.contenders[message["contender"]]
    assignment = plan.assignment(contender)
    place = replace(_PLACE.validate_python(message["place"]), interface=interface)
    if "trial" in message:
        return TimeEpochs(assignment, *message["trial"]).at(place), contender.python
    brief = brief_workload(assignment.workload)
    brief = replace(brief, optimizer=replace(brief.optimizer, learning_rate=message["rate"]))
    return TrainBriefly(assignment, brief, message["probe"]).at(place), contender.python
