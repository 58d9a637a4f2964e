"""Node 0: it admits the other nodes, and has them start their part of each team."""

import contextlib
import ipaddress
import itertools
import queue
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import psutil

from suite.contract.replicas import Place
from suite.errors import BadInput, NodeLost
from suite.plan.plan import Plan
from suite.plan.replicas import rendezvous
from suite.workers.events import Failure, Stage, Waiting
from suite.workers.listener import Listener
from suite.workers.network import free_port, interface_of
from suite.workers.nodes import messages, secret
from suite.workers.nodes.compatibility import differences, likeness
from suite.workers.nodes.link import Link, Message, joining_s
from suite.workers.nodes.rendezvous import Door
from suite.workers.peer import Peer
from suite.workers.process import family_of
from suite.workers.team import SharedJob


@contextlib.contextmanager
def leading(plan: Plan, progress: Listener) -> Iterator["Leader"]:
    """The others end with the same outcome."""
    leader = Leader(plan)
    parting: Message = {"lost": "it was stopped"}
    try:
        leader.admit(progress)
        yield leader
        leader.require_all()
        parting = {}
    except (BadInput, NodeLost) as error:
        parting = {"refusal" if isinstance(error, BadInput) else "failure": str(error)}
        raise
    finally:
        for link in leader.joined:
            link.close(**parting)


class Leader:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.joined = plan, list[Link]()
        self.links, self.ranks = dict[int, Link](), dict[Link, int]()
        self.hosts, self.lost = dict[int, str](), dict[int, str]()
        self.hellos: queue.SimpleQueue[tuple[Link, Message]] = queue.SimpleQueue()
        self.ports: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()
        self.workers: dict[int, _Remote] = {}
        self.numbers, self.disturbances = itertools.count(), 0

    def admit(self, progress: Listener) -> None:
        ours, problems, address = likeness(self.plan), [], rendezvous(self.plan.settings)
        wait_s = joining_s(self.plan.settings.timeout)
        deadline = time.monotonic() + wait_s
        with contextlib.closing(Door(address)) as door:
            self.hosts[0] = door.host
            if ipaddress.ip_address(door.host).is_loopback and address[0] != door.host:
                progress.warn(
                    f"On node 0, {address[0]} stands for loopback, which no other machine reaches. "
                    "If the nodes are on several, give --rendezvous node 0's address."
                )
            progress.stage(Stage("waiting for the other nodes"))
            while absent := sorted(set(range(1, self.plan.settings.nodes)) - self.links.keys()):
                for link in door.arrivals(0.1):
                    self.joined.append(link)
                    link.listen(partial(self._receive, link))
                while not self.hellos.empty():
                    problems += self._enrol(*self.hellos.get(), ours)
                self.require_all()
                if time.monotonic() > deadline:
                    raise NodeLost(
                        f"Node {absent[0]} did not join within {wait_s:.0f} s. Start the same "
                        f"command there with --node-rank {absent[0]}, or raise --timeout."
                    )
                if door.strangers:
                    progress.warn(f"A connection without the secret was refused. {secret.remedy()}")
        if problems:
            raise BadInput(f"{' '.join(problems)} Give all the same flags, files and packages.")

    def _enrol(self, link: Link, hello: Message, ours: dict[str, str]) -> list[str]:
        node = hello["rank"]
        if node in self.links or node >= self.plan.settings.nodes:
            raise BadInput(
                f"--node-rank {node} is given twice, or is beyond node 0's --nodes. Give each node "
                "its own, counting from 0."
            )
        self.links[node], self.hosts[node] = link, hello["host"]
        found = differences(ours, hello["likeness"])
        return [f"Node {node} differs from node 0 in {'; '.join(found[:6])}."] if found else []

    def require_all(self) -> None:
        for node, why in list(self.lost.items()):
            raise NodeLost(
                f"Node {node} is gone: {why}. Start all nodes again. With --resume, a run keeps "
                "the rounds that it has."
            )

    def meeting_place(self) -> Place:
        for link in self.links.values():
            link.send("port")
        ports = {0: free_port(self.hosts[0])}
        while len(ports) < len(self.hosts):
            self.require_all()
            with contextlib.suppress(queue.Empty):
                ports.update([self.ports.get(timeout=0.1)])
        addresses = tuple((self.hosts[node], ports[node]) for node in sorted(ports))
        return Place(addresses=addresses, interface=interface_of(self.hosts[0]))

    def start(self, node: int, job: SharedJob, python: str | None, patience_s: float) -> Peer:
        worker = _Remote(self, node, python, patience_s)
        self.workers[worker.number] = worker
        worker.resources.callback(self.workers.pop, worker.number)
        worker.resources.callback(worker.command, "close")
        worker.submit(job)
        return worker

    def _receive(self, link: Link, message: Message) -> None:
        if message["kind"] == "hello":
            self.ranks[link] = message["rank"]
            self.hellos.put((link, message))
        elif (node := self.ranks.get(link)) is None:
            return  # It ended before it had said who it is.
        elif message["kind"] == "port":
            self.ports.put((node, int(message["port"])))
        elif message["kind"] == "busy":
            self.disturbances += 1
        elif message["kind"] == "bye":
            self.lost[node] = message.get("lost", "it has ended")
            for worker in list(self.workers.values()):
                worker.events.put(None)
        elif found := self.workers.get(message["worker"]):
            found.events.put(messages.unpack_event(message))


class _Remote(Peer):
    def __init__(self, leader: Leader, node: int, python: str | None, patience_s: float) -> None:
        super().__init__(patience_s)
        self.leader, self.node, self.python = leader, node, python
        self.number, self.own_pid = next(leader.numbers), 0

    def command(self, kind: str, **content: Any) -> None:
        self.state, self.silent_s = None, 0.0
        self.leader.links[self.node].send(kind, worker=self.number, **content)

    def submit(self, job: SharedJob) -> None:
        self.leader.require_all()
        self.command("job", **messages.pack_job(self.leader.plan, job, self.python))

    def family(self) -> list[psutil.Process]:
        """A node that is this very machine is no other program that disturbs the run."""
        self.own_pid = self.state.pid if isinstance(self.state, Waiting) else self.own_pid
        here = self.own_pid and self.leader.links[self.node].is_local
        return family_of(self.own_pid) if here else []

    def go_on(self) -> None:
        self.command("go_on")

    def last_words(self) -> Failure:
        self.leader.require_all()
        return super().last_words()
