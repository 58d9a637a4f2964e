"""Node 0. It admits the other nodes, and has them start the workers of their replicas."""

import contextlib
import ipaddress
import itertools
import queue
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import psutil

from suite.contract.replicas import ProcessRank
from suite.errors import BadInput, NodeLost
from suite.workers.events import Failure, Stage, Waiting
from suite.workers.handle import WorkerHandle
from suite.workers.listener import Listener
from suite.workers.network import free_port, interface_of
from suite.workers.nodes import secret
from suite.workers.nodes.link import Link, Message, farewell
from suite.workers.nodes.rendezvous import NodeConfig, RendezvousServer
from suite.workers.process import process_tree
from suite.workers.replica_group import ReplicaJob


@contextlib.contextmanager
def leading(config: NodeConfig, progress: Listener) -> Iterator["Leader"]:
    """Admit the other nodes. They end with the block, and with the same outcome as this node."""
    leader = Leader(config)
    outcome: Message = {}
    try:
        leader.admit(progress)
        yield leader
        leader.raise_if_lost()
    except (BadInput, NodeLost) as error:
        outcome = {"refusal" if isinstance(error, BadInput) else "failure": str(error)}
        raise
    except BaseException as error:
        outcome = farewell(error)
        raise
    finally:
        for link in leader.connected:
            link.close(**outcome)


class Leader:
    def __init__(self, config: NodeConfig) -> None:
        self.config = config
        #: Every link that passed the handshake, whether or not its node was then admitted.
        self.connected: list[Link] = []
        self.ranks: dict[Link, int] = {}
        #: By rank: each admitted node's link and address, and the "bye" of one that was lost.
        self.links: dict[int, Link] = {}
        self.hosts: dict[int, str] = {}
        self.lost: dict[int, Message] = {}
        self.hellos: queue.SimpleQueue[tuple[Link, Message]] = queue.SimpleQueue()
        self.ports: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()
        self.workers: dict[int, _RemoteWorker] = {}
        self.worker_numbers = itertools.count()
        self.disturbances = 0

    def admit(self, progress: Listener) -> None:
        """Wait until all nodes have joined, and refuse them if any differs from this one."""
        name, timeout_s = self.config.rendezvous[0], self.config.join_timeout_s
        deadline = time.monotonic() + timeout_s
        problems = []
        with contextlib.closing(RendezvousServer(self.config.rendezvous)) as server:
            self.hosts[0] = server.host
            if ipaddress.ip_address(server.host).is_loopback and name != server.host:
                progress.warn(
                    f"On node 0, {name} stands for loopback, which no other machine reaches. "
                    "If the nodes are on several, give --rendezvous node 0's address."
                )
            progress.stage(Stage("waiting for the other nodes"))
            while absent := sorted(set(range(1, self.config.nodes)) - self.links.keys()):
                for link in server.accept(0.1):
                    self.connected.append(link)
                    link.listen(partial(self._receive, link))
                while not self.hellos.empty():
                    problems += self._register(*self.hellos.get())
                self.raise_if_lost()
                if time.monotonic() > deadline:
                    raise NodeLost(
                        f"Node {absent[0]} did not join within {timeout_s:.0f} s. Start the same "
                        f"command there with --node-rank {absent[0]}, or raise --timeout."
                    )
                if server.refused:
                    progress.warn(f"A connection without the secret was refused. {secret.remedy()}")
        if problems:
            raise BadInput(f"{' '.join(problems)} Give all the same flags, files and packages.")

    def _register(self, link: Link, hello: Message) -> list[str]:
        """Note a node that has introduced itself. Return a sentence on how it differs, if so."""
        node = hello["rank"]
        if node in self.links or node >= self.config.nodes:
            raise BadInput(
                f"--node-rank {node} is given twice, or is beyond node 0's --nodes. Give each node "
                "its own, counting from 0."
            )
        self.links[node], self.hosts[node] = link, hello["host"]
        ours, theirs = self.config.facts, hello["likeness"]
        keys = [key for key in ours if key in theirs and ours[key] != theirs[key]]
        details = "; ".join(f"{key} ({theirs[key]} against {ours[key]})" for key in keys[:6])
        return [f"Node {node} differs from node 0 in {details}."] if keys else []

    def raise_if_lost(self) -> None:
        for node, bye in list(self.lost.items()):
            why = f"Node {node} is gone: {bye.get('lost', 'it has ended')}. Start all nodes again."
            raise NodeLost(
                f"{bye.get('failure', why)} With --resume, a run keeps the rounds that it has."
            )

    def meeting_place(self) -> ProcessRank:
        for link in self.links.values():
            link.send("port")
        ports = {0: free_port(self.hosts[0])}
        while len(ports) < len(self.hosts):
            self.raise_if_lost()
            with contextlib.suppress(queue.Empty):
                ports.update([self.ports.get(timeout=0.1)])
        addresses = tuple((self.hosts[node], ports[node]) for node in sorted(ports))
        return ProcessRank(addresses=addresses, interface=interface_of(self.hosts[0]))

    def start(
        self, node: int, job: ReplicaJob, python: str | None, timeout_s: float
    ) -> WorkerHandle:
        worker = _RemoteWorker(self, self.links[node], python, timeout_s)
        worker.submit(job)
        return worker

    def _receive(self, link: Link, message: Message) -> None:
        """Handle a message, in the thread that reads its link."""
        if message["kind"] == "hello":
            self.ranks[link] = message["rank"]
            self.hellos.put((link, message))
        elif (node := self.ranks.get(link)) is None:
            return  # The link ended before its node had introduced itself.
        elif message["kind"] == "port":
            self.ports.put((node, int(message["port"])))
        elif message["kind"] == "busy":
            self.disturbances += 1
        elif message["kind"] == "bye":
            self.lost[node] = message
            for worker in list(self.workers.values()):
                worker.events.put(None)
        elif sender := self.workers.get(message["worker"]):
            sender.events.put(self.config.unpack_event(message))


class _RemoteWorker(WorkerHandle):
    def __init__(self, leader: Leader, link: Link, python: str | None, timeout_s: float) -> None:
        super().__init__(timeout_s)
        self.leader, self.link, self.python = leader, link, python
        self.remote_pid = 0
        self.number = next(leader.worker_numbers)
        leader.workers[self.number] = self
        self.resources.callback(leader.workers.pop, self.number)
        self.resources.callback(self._command, "close")

    def _command(self, kind: str, **content: Any) -> None:
        self.mark_working()
        self.link.send(kind, worker=self.number, **content)

    def submit(self, job: ReplicaJob) -> None:
        self.leader.raise_if_lost()
        self._command("job", **self.leader.config.pack_job(job, self.python))

    def go_on(self) -> None:
        self._command("go_on")

    def processes(self) -> list[psutil.Process]:
        """If the node is this very machine, its worker must not count as another program."""
        if isinstance(self.state, Waiting):
            self.remote_pid = self.state.pid
        return process_tree(self.remote_pid) if self.remote_pid and self.link.is_local else []

    def cause_of_death(self) -> Failure:
        self.leader.raise_if_lost()
        return super().cause_of_death()
