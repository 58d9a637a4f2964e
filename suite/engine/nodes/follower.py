"""A node after the first: it starts and ends workers for node 0, and passes on their events."""

import contextlib
import json
import queue
import socket
import threading
import time

from suite.backends.addresses import spell_address
from suite.engine.listener import Listener
from suite.engine.network import address_towards, free_port, interface_of
from suite.engine.nodes import messages
from suite.engine.nodes.likeness import likeness
from suite.engine.nodes.link import Link, Message, joining_s, stores
from suite.engine.peer import WorkerFailed
from suite.engine.process import Worker
from suite.errors import BadInput, NodeLost
from suite.plan.plan import Plan
from suite.plan.replicas import rendezvous
from suite.worker.events import Failure, Stage


def follow(plan: Plan, progress: Listener) -> None:
    """Until node 0 has finished."""
    address, rank, ours = rendezvous(plan.settings), plan.settings.node_rank, likeness(plan)
    inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
    progress.stage(Stage("waiting for node 0"))
    wait_s = joining_s(plan.settings.timeout)
    _await_listener(address, wait_s)
    host = address_towards(address[0])
    try:
        store = stores().visit_store(*address, wait_s)
        if store.add(f"claims/{rank}", 1) > 1:
            raise BadInput(f"Another node has --node-rank {rank}. Give each its own.")
        store.set(f"hello/{rank}", json.dumps({"host": host, "likeness": ours}))
        store.wait([f"0/{rank}/0"])
        link = Link(address, rank, 0, inbox.put)
    except RuntimeError:
        raise NodeLost(
            f"Node 0 did not admit node {rank}. Check that it still runs, with the same --nodes."
        ) from None
    progress.stage(Stage(f"node {rank} works for node 0"))
    workers: dict[int, Worker] = {}
    try:
        while (message := inbox.get())["kind"] != "bye":
            _obey(message, plan, host, link, workers)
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


def _await_listener(address: tuple[str, int], wait_s: float) -> None:
    deadline = time.monotonic() + wait_s
    while True:
        try:
            return socket.create_connection(address, 5).close()
        except OSError as error:
            unknown = isinstance(error, socket.gaierror)
            if unknown or time.monotonic() > deadline:
                raise (BadInput if unknown else NodeLost)(
                    f"Node 0 does not answer at {spell_address(*address)}: "
                    f"{error.strerror or error}. Check --rendezvous, and start the same command "
                    "there with --node-rank 0."
                ) from None
        time.sleep(0.25)


def _obey(message: Message, plan: Plan, host: str, link: Link, workers: dict[int, Worker]) -> None:
    kind, number = message["kind"], message.get("worker", -1)
    if kind == "port":
        link.send("port", port=free_port(host))
    elif kind == "job":
        job, python = messages.unpack_job(plan, message, interface_of(host))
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
