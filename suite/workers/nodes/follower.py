"""A node other than node 0. It starts and ends workers for node 0, and forwards their events."""

import contextlib
import queue
from collections.abc import Iterator
from functools import partial

from suite.errors import BadInput, NodeLost
from suite.workers.events import Failure, Stage
from suite.workers.handle import WorkerFailed
from suite.workers.listener import Listener
from suite.workers.network import free_port, interface_of
from suite.workers.nodes.link import Link, Message, farewell
from suite.workers.nodes.rendezvous import NodeConfig, join
from suite.workers.process import Worker


@contextlib.contextmanager
def following(config: NodeConfig, progress: Listener) -> Iterator["Follower"]:
    """Join node 0. All workers and the link end with the block."""
    progress.stage(Stage("waiting for node 0"))
    link = join(config.rendezvous, config.join_timeout_s)
    follower = Follower(config, link)
    outcome: Message = {}
    try:
        link.listen(follower.commands.put)
        link.send("hello", rank=config.rank, host=link.own_host, likeness=config.facts)
        progress.stage(Stage(f"node {config.rank} works for node 0"))
        yield follower
    except BaseException as error:
        outcome = farewell(error)
        raise
    finally:
        link.send("bye", **outcome)  # First, or node 0 would blame the workers that end here.
        for worker in follower.workers.values():
            worker.close()
        link.close()


class Follower:
    def __init__(self, config: NodeConfig, link: Link) -> None:
        self.config, self.link = config, link
        self.commands: queue.SimpleQueue[Message] = queue.SimpleQueue()
        #: The workers, by the numbers that node 0 gave them.
        self.workers: dict[int, Worker] = {}

    def obey(self, command: Message) -> bool:
        """Carry out one of node 0's commands. Return False if node 0 has finished."""
        match command:
            case {"kind": "port"}:
                self.link.send("port", port=free_port(self.link.own_host))
            case {"kind": "job", "worker": number}:
                self._submit(number, command)
            case {"kind": "go_on", "worker": number} if number in self.workers:
                self.workers[number].go_on()
            case {"kind": "close", "worker": number} if number in self.workers:
                self.workers.pop(number).close()
            case {"kind": "bye", "refusal": reason}:
                raise BadInput(reason)
            case {"kind": "bye", "lost": reason}:
                raise NodeLost(f"Node 0 is gone: {reason}. Start all nodes again.")
            case {"kind": "bye", "failure": reason}:
                raise NodeLost(reason)
        return bool(command["kind"] != "bye")

    def _submit(self, number: int, command: Message) -> None:
        job, python = self.config.unpack_job(command, interface_of(self.link.own_host))
        try:
            if number in self.workers:
                self.workers[number].submit(job)
            else:
                worker = self.workers[number] = Worker(job, python)
                self.link.start_thread(partial(self._forward, number, worker))
        except WorkerFailed as failure:
            self._send_event(number, Failure(failure.status, failure.reason))

    def _forward(self, number: int, worker: Worker) -> None:
        while (event := worker.events.get()) is not None:
            self._send_event(number, event)
        try:
            self._send_event(number, worker.cause_of_death())
        except OSError:
            if number in self.workers and not self.link.said_bye.is_set():
                raise  # Only a worker that was closed may have lost its log.

    def _send_event(self, number: int, event: object) -> None:
        self.link.send("event", worker=number, **self.config.pack_event(event))
