"""Nodes let in only each other. Every socket here is the test's own, on loopback."""

import contextlib
import queue
import signal
import socket
import stat
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from suite import BadInput
from suite.engine import disturbance, nodes
from suite.engine.disturbance import DisturbanceMonitor, Disturbed, PauseDetector
from suite.errors import NodeLost
from suite.workers.events import Stage
from suite.workers.listener import Listener
from suite.workers.network import free_port
from suite.workers.nodes import follower, secret
from suite.workers.nodes.leader import leading
from suite.workers.nodes.link import Link
from suite.workers.nodes.rendezvous import NodeConfig, RendezvousServer, join
from tests.running import COMMAND, plan

HOST = "127.0.0.1"


@pytest.fixture
def meeting(monkeypatch):
    """Node 0 of three, waiting in a thread. It gives the address and node 0's outcome."""
    config = nodes._config
    monkeypatch.setattr(nodes, "_facts", lambda planned: {})
    monkeypatch.setattr(nodes, "_config", lambda own: replace(config(own), join_timeout_s=5))
    address = HOST, free_port(HOST)
    planned = plan("pure_torch", nodes=3, rendezvous=f"{HOST}:{address[1]}")

    def lead():
        with nodes.lead(planned, Listener()) as leader:
            return sorted(leader.links)

    def node(rank):
        own = SimpleNamespace(settings=planned.settings.replace(node_rank=rank), gpus=[])
        return pool.submit(nodes.follow, own, Listener())

    with ThreadPoolExecutor() as pool:
        yield SimpleNamespace(address=address, outcome=pool.submit(lead), node=node)


def test_strangers_get_nothing_and_hold_up_no_node(meeting, monkeypatch):
    with monkeypatch.context() as other:
        join(meeting.address, 5).close()  # Node 0 now listens, and has read its secret.
        other.setenv("EPOCHBENCH_SECRET", "another secret, as long as needed")
        with pytest.raises(BadInput, match="another secret"):
            join(meeting.address, 5)
    with (
        socket.create_connection(meeting.address),
        socket.create_connection(meeting.address) as odd,
    ):
        odd.sendall(b'{"kind": "hello", "rank": 1}'.ljust(64))
        assert len(odd.makefile("rb").read()) == len(b"epochbench nodes 1\n") + 32
        others = [meeting.node(1), meeting.node(2)]
        assert meeting.outcome.result() == [1, 2] and not any(node.result() for node in others)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(meeting.address)


def test_a_rank_that_is_given_twice(meeting):
    others = [meeting.node(1), meeting.node(1)]
    for each in (meeting.outcome, *others):
        with pytest.raises(BadInput, match="--node-rank 1 is given twice"):
            each.result()


def test_a_node_that_never_joins(meeting):
    with pytest.raises(NodeLost, match="Node 2 did not join"):
        meeting.node(1).result()


def broken(*arguments):
    raise RuntimeError("a planted fault")


@pytest.mark.parametrize(
    ("part", "node"), [("pack_event", 1), ("unpack_job", 1), ("unpack_event", 0), ("log", 1)]
)
def test_a_thread_that_fails_ends_both_nodes_with_its_cause(part, node, monkeypatch):
    worker = mock.Mock(events=queue.SimpleQueue())
    worker.cause_of_death.side_effect = OSError("a planted fault")
    worker.events.put(None if part == "log" else Stage("working"))
    monkeypatch.setattr(follower, "Worker", lambda job, python: worker)
    parts = {"pack_job": lambda *_: {}, "unpack_job": lambda *_: (None, None)}
    parts |= {"pack_event": nodes._pack_event, "unpack_event": nodes._unpack_event}
    parts |= {part: broken} if part in parts else {}
    config = NodeConfig((HOST, free_port(HOST)), 2, 0, 5, {}, **parts)

    def lead():
        with leading(config, Listener()) as leader:
            leader.start(1, None, None, timeout_s=5).finish()

    def follow():
        with follower.following(replace(config, rank=1), Listener()) as own:
            while own.obey(own.commands.get(timeout=10)):
                pass

    with ThreadPoolExecutor() as pool:
        errors = [each.exception() for each in [pool.submit(lead), pool.submit(follow)]]
    assert all("a planted fault" in str(error) for error in errors)
    assert isinstance(errors[1 - node], NodeLost) and f"Node {node} is" in str(errors[1 - node])


def test_the_server_is_at_one_address_and_needs_its_port():
    with contextlib.closing(RendezvousServer((HOST, 0))) as server:
        assert server.host == HOST
        with pytest.raises(BadInput, match="free port"):
            RendezvousServer(server.listener.getsockname())
    with pytest.raises(BadInput, match="every interface"):
        RendezvousServer(("0.0.0.0", 1))


def test_a_node_takes_no_job_from_a_program_that_only_greets_like_node_0():
    with socket.create_server((HOST, 0)) as server:

        def pretend():
            with server.accept()[0] as connection:
                connection.sendall(b"epochbench nodes 1\n" + bytes(64))
                connection.makefile("rb").read()

        threading.Thread(target=pretend, daemon=True).start()
        with pytest.raises(BadInput, match="another program"):
            join(server.getsockname(), 5)


def test_a_message_without_its_signature_ends_the_link():
    with (
        socket.create_server((HOST, 0)) as server,
        socket.create_connection(server.getsockname()) as ours,
    ):
        sender, receiver = Link(ours, (b"a", b"b")), Link(server.accept()[0], (b"b", b"a"))
        receiver.listen((inbox := queue.SimpleQueue()).put)
        sender.send("port")
        ours.sendall(b'00 {"kind": "job"}\n')
        assert inbox.get(timeout=5) == {"kind": "port"}
        assert "epochbench does not" in inbox.get(timeout=5)["lost"]
        sender.close()
        receiver.close()


def test_the_default_secret_is_made_once_for_its_owner_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(secret, "_file", lambda: tmp_path / "new" / "secret")
    monkeypatch.setenv("EPOCHBENCH_SECRET", "short")
    with pytest.raises(BadInput, match="too short"):
        secret.shared_secret()
    monkeypatch.delenv("EPOCHBENCH_SECRET")
    assert secret.shared_secret() == secret.shared_secret()
    (file,) = (tmp_path / "new").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("rank", [0, 1])
def test_a_waiting_node_ends_on_sigterm(rank, tmp_path):
    """For node 1, a silent program holds the port."""
    with socket.create_server((HOST, 0)) as silent:
        port = silent.getsockname()[1] if rank else free_port(HOST)
        flags = ["--nodes", "2", "--node-rank", str(rank), "--rendezvous", f"{HOST}:{port}"]
        command = [*COMMAND, "check", "pure_torch", "--device", "cpu", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
            next(line for line in node.stderr if line.startswith("waiting"))
            with silent.accept()[0] if rank else contextlib.nullcontext():
                node.send_signal(signal.SIGTERM)
                assert node.wait(5) == 130


def test_other_programs_on_another_node_disturb_the_round(monkeypatch):
    monkeypatch.setattr(disturbance, "WINDOW_S", 1e-9)
    monkeypatch.setattr(disturbance, "busy_cpu_s", iter(range(0, 1000, 100)).__next__)
    worker, leader = SimpleNamespace(cpu_s=lambda: 0.0), SimpleNamespace(disturbances=0)
    link = SimpleNamespace(is_local=False, send=(inbox := queue.SimpleQueue()).put)
    follower = SimpleNamespace(commands=inbox, link=link, workers={0: worker})
    assert nodes._next_command(follower, DisturbanceMonitor(PauseDetector(), {"busy"})) == "busy"
    monkeypatch.setattr(disturbance, "busy_cpu_s", lambda: 0.0)
    (watch := DisturbanceMonitor(PauseDetector(), {"busy"}, nodes=leader)).check([])
    leader.disturbances += 1
    with pytest.raises(Disturbed):
        watch.check([])
