"""Replicas and nodes that die or hang, as real processes on loopback."""

import contextlib
import json
import signal
import subprocess
import time

import psutil
import pytest

from suite.contract.registry import BUILT_IN
from suite.report.replicas import memory
from suite.results import store
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import TimeEpochs
from suite.workers.network import free_port
from suite.workers.replica_group import ReplicaGroup
from tests.running import COMMAND, plan

SMALL = ["--device", "cpu", "--model", "mlp", "--samples", "75", "--batch-size", "16"]


def assert_gone(processes):
    alive = psutil.wait_procs(processes, timeout=5)[1]
    assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("signal_number", "cause"),
    [(signal.SIGSEGV, "^replica 1: crashed with signal 11"), (signal.SIGSTOP, "^a replica: hung")],
)
def test_a_replica_that_dies_or_hangs_ends_the_trial(signal_number, cause):
    planned = plan("pure_torch", replicas=2, model="mlp")
    with contextlib.closing(
        ReplicaGroup(TimeEpochs(planned.assignment(planned.contenders[0]), 3))
    ) as group:
        group.wait()
        group.go_on()
        group.wait()
        processes = group.processes()
        sockets = [each.laddr.ip for process in processes for each in process.net_connections()]
        assert len(processes) == 2 and set(sockets) == {"127.0.0.1"}
        for member in group.members:
            member.timeout_s = 1
        processes[1].send_signal(signal_number)
        with pytest.raises(WorkerFailed, match=cause):
            group.finish()
    assert_gone(processes)


@pytest.fixture
def nodes(tmp_path):
    """Starts a node for each list of further arguments."""
    started = []

    def start(*further):
        meeting = f"127.0.0.1:{free_port('127.0.0.1')}"
        for rank, own in enumerate(further):
            flags = f"--nodes {len(further)} --node-rank {rank} --rendezvous {meeting}".split()
            command = [*COMMAND, "run", *SMALL, *flags, "--out", tmp_path / "out", *own]
            pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
            started.append(subprocess.Popen(command, text=True, **pipes))
        return started

    yield start
    for node in started:
        node.kill()
        node.communicate()


def one_results_file(nodes, folder, contenders, *flags):
    outputs = [
        n.communicate(timeout=900) for n in nodes(*[[*contenders, "--rounds", "1", *flags]] * 2)
    ]
    assert [path.name for path in folder.rglob("*.json")] == ["results.json"], outputs
    assert "Node 0 has the results" in outputs[1][1] and not outputs[1][0]
    results = store.load(folder / "out")
    assert results.work == "same" and len(results.ranking()) == len(contenders), outputs[0][0]
    assert "on each of 2 nodes" in " ".join(outputs[0][0].split())
    return results


def test_two_nodes_give_one_results_file(nodes, tmp_path):
    results = one_results_file(nodes, tmp_path, ["pure_torch"])
    assert [row[1] for row in memory(results).table.rows] == ["0", "1"]
    assert "127.0.0.1" not in json.dumps(results.model_dump())


@pytest.mark.slow
@pytest.mark.parametrize("replicas", ["1", "2"])
def test_every_engine_spans_two_nodes(replicas, nodes, tmp_path):
    able = [name for name in BUILT_IN if name != "keras_tf" or replicas == "1"]
    results = one_results_file(nodes, tmp_path, able, "--replicas", replicas, "--trusted-network")
    assert {contender.replicas for contender in results.contenders} == {2 * int(replicas)}


def test_nodes_that_differ_are_refused(nodes, tmp_path):
    for node in nodes(["pure_torch"], ["pure_torch", "--normalize", "unit"]):
        assert "Node 1 differs from node 0 in data (" in node.communicate(timeout=120)[1]
        assert node.returncode == 2
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.fresh_workers
@pytest.mark.parametrize("victim", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_killing_one_node_ends_the_other(victim, nodes):
    both = nodes(*[["pure_torch", "--epochs", "100000", "--skip-parity"]] * 2)
    workers = []
    while len(workers) < 2:  # Until they have met each other.
        time.sleep(0.2)
        assert all(node.poll() is None for node in both)
        children = (child for node in both for child in psutil.Process(node.pid).children())
        with contextlib.suppress(psutil.Error):
            workers = [child for child in children if len(child.net_connections()) > 2]
    both[victim].kill()
    message = both[1 - victim].communicate(timeout=60)[1]
    assert f"Error: Node {victim} is gone: it died" in message and "Traceback" not in message
    assert both[1 - victim].returncode == 1
    assert_gone(workers)
