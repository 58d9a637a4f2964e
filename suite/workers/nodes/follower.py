"""A node after the first: it starts and ends workers for node 0, and passes on their events."""

import contextlib
import queue
import threading

from suite.engine.disturbance import WINDOW_S, Disturbed, Pauses, Watch
from suite.errors import BadInput, NodeLost
from suite.plan.plan import Plan
from suite.plan.replicas import rendezvous
from suite.workers.events import Failure, Stage
from suite.workers.listener import Listener
from suite.workers.network import free_port, interface_of
from suite.workers.nodes import messages
from suite.workers.nodes.compatibility import likeness
from suite.workers.nodes.link import Link, Message, joining_s
from suite.workers.nodes.rendezvous import join
from suite.workers.peer import WorkerFailed
from suite.workers.process import Worker


def follow(plan: Plan, progress: Listener) -> None:
    """Until node 0 has finished."""
    address, rank, ours = rendezvous(plan.settings), plan.settings.node_rank, likeness(plan)
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    progress.stage(Stage("waiting for node 0"))
    link, workers = join(address, joining_s(plan.settings.timeout)), dict[int, Worker]()
    try:
        link.listen(inbox.put)
        link.send("hello", rank=rank, host=link.own_host, likeness=ours)
        progress.stage(Stage(f"node {rank} works for node 0"))
        with (pauses := Pauses()).ticking():
            watch = Watch(pauses, {"busy"}, plan.gpus)
            while (message := _next(inbox, watch, link, workers))["kind"] != "bye":
                _obey(message, plan, link, workers)
                if not workers:
                    watch = Watch(pauses, {"busy"}, plan.gpus)
                elif message["kind"] != "go_on":
                    watch.skip(list(workers.values()))
    finally:
        for worker in workers.values():
            worker.close()
        link.close(lost="it was stopped")
    if "refusal" in message:
        raise BadInput(message["refusal"])
    if "lost" in message:
        raise NodeLost(f"Node 0 is gone: {message['lost']}. Start all nodes again.")
    if "failure" in message:
        raise NodeLost(message["failure"])


def _next(
    inbox: queue.SimpleQueue[Message], watch: Watch, link: Link, workers: dict[int, Worker]
) -> Message:
    """Meanwhile, node 0 is told of other programs here. It watches its own machine itself."""
    while True:
        try:
            if workers and not link.is_local:
                watch.check(list(workers.values()))
        except Disturbed:
            link.send("busy")
        with contextlib.suppress(queue.Empty):
            return inbox.get(timeout=WINDOW_S)


def _obey(message: Message, plan: Plan, link: Link, workers: dict[int, Worker]) -> None:
    kind, number = message["kind"], message.get("worker", -1)
    if kind == "port":
        link.send("port", port=free_port(link.own_host))
    elif kind == "job":
        job, python = messages.unpack_job(plan, message, interface_of(link.own_host))
        try:
            if number in workers:
                return workers[number].submit(job)
            workers[number] = Worker(job, python)
        except WorkerFailed as failure:
            event = messages.pack_event(Failure(failure.status, failure.reason))
            return link.send("event", worker=number, **event)
        threading.Thread(target=_pass_on, args=(workers[number], number, link), daemon=True).start()
    elif kind == "go_on" and number in workers:
        workers[number].go_on()
    elif kind == "close" and number in workers:
        workers.pop(number).close()
    return None


def _pass_on(worker: Worker, number: int, link: Link) -> None:
    while (event := worker.events.get()) is not None:
        link.send("event", worker=number, **messages.pack_event(event))
    with contextlib.suppress(OSError):  # It was closed, and its log is gone.
        link.send("event", worker=number, **messages.pack_event(worker.last_words()))
