"""Node 0: it admits the other nodes, and has them start their part of each team."""

import contextlib
import itertools
import json
import queue
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import psutil

from suite.backends.addresses import spell_address
from suite.contract.replicas import Place
from suite.engine.listener import Listener
from suite.engine.network import address_towards, free_port, interface_of
from suite.engine.nodes import messages
from suite.engine.nodes.likeness import differences, likeness
from suite.engine.nodes.link import Link, Message, joining_s, stores
from suite.engine.peer import Peer
from suite.engine.process import family_of
from suite.engine.team import SharedJob
from suite.errors import BadInput, NodeLost
from suite.plan.plan import Plan
from suite.plan.replicas import rendezvous
from suite.worker.events import Failure, Stage, Waiting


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
        for link in leader.links.values():
            link.close(**parting)


class Leader:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.address = plan, rendezvous(plan.settings)
        self.links: dict[int, Link] = {}
        self.hosts, self.lost = {0: self.address[0]}, dict[int, str]()
        self.ports: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()
        self.workers: dict[int, _Remote] = {}
        self.numbers = itertools.count()
        try:
            self.store = stores().host_store(*self.address)
        except (OSError, RuntimeError) as error:
            raise BadInput(
                f"Node 0 cannot listen at {spell_address(*self.address)}: "
                f"{getattr(error, 'strerror', None) or error}. Give --rendezvous a name or address "
                "of node 0 and a free port, and give --node-rank 0 only once."
            ) from None

    def admit(self, progress: Listener) -> None:
        ours, problems = likeness(self.plan), []
        wait_s = joining_s(self.plan.settings.timeout)
        deadline = time.monotonic() + wait_s
        progress.stage(Stage("waiting for the other nodes"))
        while absent := sorted(set(range(1, self.plan.settings.nodes)) - self.links.keys()):
            for node in (node for node in absent if self.store.check([f"hello/{node}"])):
                hello = json.loads(self.store.get(f"hello/{node}"))
                self.links[node] = Link(self.address, 0, node, partial(self._receive, node))
                self.hosts[node] = hello["host"]
                if found := differences(ours, hello["likeness"]):
                    problems.append(f"Node {node} differs from node 0 in {'; '.join(found[:6])}.")
            self.require_all()
            if time.monotonic() > deadline:
                raise NodeLost(
                    f"Node {absent[0]} did not join within {wait_s:.0f} s. Start the same command "
                    f"there with --node-rank {absent[0]}, or raise --timeout."
                )
            time.sleep(0.1)
        if problems:
            raise BadInput(f"{' '.join(problems)} Give all the same flags, files and packages.")

    def require_all(self) -> None:
        for node, why in list(self.lost.items()):
            raise NodeLost(
                f"Node {node} is gone: {why}. Start all nodes again. With --resume, a run keeps "
                "the rounds that it has."
            )

    def meeting_place(self) -> Place:
        for link in self.links.values():
            link.send("port")
        own = address_towards(self.hosts[1])
        ports = {0: free_port(own)}
        while len(ports) < len(self.hosts):
            self.require_all()
            with contextlib.suppress(queue.Empty):
                ports.update([self.ports.get(timeout=0.1)])
        addresses = tuple((self.hosts[node], ports[node]) for node in sorted(ports))
        return Place(addresses=addresses, interface=interface_of(own))

    def start(self, node: int, job: SharedJob, python: str | None, patience_s: float) -> Peer:
        worker = _Remote(self, node, python, patience_s)
        self.workers[worker.number] = worker
        worker.resources.callback(self.workers.pop, worker.number)
        worker.resources.callback(worker.command, "close")
        worker.submit(job)
        return worker

    def _receive(self, node: int, message: Message) -> None:
        if message["kind"] == "port":
            self.ports.put((node, int(message["port"])))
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
        here = self.own_pid and interface_of(self.leader.hosts[self.node])
        return family_of(self.own_pid) if here else []

    def go_on(self) -> None:
        self.command("go_on")

    def last_words(self) -> Failure:
        self.leader.require_all()
        return super().last_words()
