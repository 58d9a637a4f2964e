"""Who gets which rows, what is refused, and what a scaling run says."""

import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite import BadInput, api
from suite.contract import CPU, Runtime, Unavailable
from suite.contract.registry import BUILT_IN, implementation
from suite.contract.replicas import ProcessRank, Replicas
from suite.engine import nodes
from suite.engine.record import new_results, resumed_results
from suite.plan.candidates import with_choice
from suite.plan.devices import DeviceChoice, Installation, choose_device
from suite.plan.replicas import rendezvous
from suite.plan.settings import Settings
from suite.report import replicas
from suite.results import scaling
from suite.studies.commands import as_html
from suite.workers import bootstrap
from suite.workers.events import Epoch
from suite.workers.jobs import TimeEpochs
from suite.workers.replica_group import _slowest
from tests.running import GPU, plan

NODES = {"nodes": 2, "rendezvous": "a-private-host:29500", "trusted_network": True}


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr("suite.workers.limits.cores", lambda: 4)


@pytest.fixture(scope="module")
def workload():
    return plan("pure_torch", augment="flip,crop").workload


@given(st.integers(2, 200), st.integers(1, 70), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_the_processes_shares_make_up_each_batch(workload, samples, size, per_node, nodes, by_node):
    one = replace(workload, data=workload.data.subsampled(samples), batch_size=size)
    whole = replace(one, replicas=Replicas(per_node, nodes))
    count = nodes if by_node else whole.replicas.count
    parts = [replace(whole, place=ProcessRank(rank, count)) for rank in range(count)]

    def batches(each):
        rows = np.column_stack([each.order(1), each.moves(1)])
        assert len(rows) == each.epoch_rows
        return [rows[s : s + each.step_rows] for s in range(0, len(rows), each.step_rows)]

    for plain, filled, *shares in zip(*map(batches, (one, whole, *parts)), strict=True):
        assert (
            len(filled) % whole.replicas.count
            == 0
            <= len(filled) - len(plain)
            < whole.replicas.count
        )
        assert np.array_equal(filled, np.resize(plain, filled.shape))
        assert np.array_equal(np.concatenate(np.stack(shares)), filled)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"replicas": 5}, "needs 5 cores, and this machine has 4. Give at most --replicas 4"),
        ({"replicas": 4, "batch_size": 3}, "Raise --batch-size to 4"),
        ({"replicas": 2, "samples": 3, **NODES}, "4 replicas .* Raise --samples"),
        ({"replicas": "1,x"}, "such as 1,2,4"),
        ({"replicas": 0}, "from 1 up"),
        ({"nodes": 2}, "--rendezvous HOST:PORT"),
        ({"nodes": 2, "rendezvous": "host:70000"}, "--rendezvous HOST:PORT"),
        ({"node_rank": 2, **NODES}, "counts from 0"),
        ({"rendezvous": "host:1"}, "two nodes or more"),
    ],
)
def test_what_cannot_run_is_refused(flags, message):
    with pytest.raises(BadInput, match=message):
        plan("pure_torch", **flags)


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [("tune", {"replicas": "1,2"}, "use run"), ("run", {"batch_size": "8,16", **NODES}, "sweep")],
)
def test_studies_that_cannot_scale_are_refused(command, flags, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        api.execute(command, flags, tmp_path, False)


@given(st.ip_addresses(), st.integers(1, 65535))
def test_any_address_can_be_the_rendezvous(address, port):
    host = f"[{address}]" if address.version == 6 else address
    assert rendezvous(Settings(rendezvous=f"{host}:{port}")) == (str(address), port)


def test_gpus_follow_the_chosen_one(monkeypatch):
    gpus = [replace(GPU, id=f"cuda:{n}") for n in range(4)]
    seen = [
        Installation("pure_torch", devices=[CPU, *gpus]),
        Installation("keras_tf", devices=[CPU, *gpus[:3]]),
    ]
    assert [choose_device(wanted, seen).gpus for wanted in ("auto", "cuda:1")] == [3, 2]
    monkeypatch.setattr("suite.plan.planner.find_device", lambda *_: DeviceChoice(gpus[1], gpus=2))
    planned = plan("pure_torch:tuned", "keras_tf:xla=on", data="sample", replicas=2, **NODES)
    work = planned.assignment(planned.contenders[0])
    assert [work.at(ProcessRank(rank, 4)).device for rank in range(4)] == ["cuda:1", "cuda:2"] * 2
    assert not work.options["graph"] and "xla=on" in planned.contenders[1].unavailable
    with pytest.raises(BadInput, match="3 GPUs from cuda:1 on"):
        plan("pure_torch", data="sample", replicas=3)


def test_the_run_says_what_replicas_change(monkeypatch):
    planned = plan("pure_torch", replicas="2,3", samples=203, model="resnet20")
    notices = " ".join(planned.notices)
    assert "A batch of 11 does not divide among 2" in notices and "adds 7 to" in notices
    assert "share the cores" in notices and "each replica's own rows" in notices
    assert not any("replica" in text for text in plan("pure_torch", replicas=1).notices)
    assert "steps_per_execution fails" in " ".join(plan("keras_tf:tuned", replicas=2).notices)
    alone = replace(implementation("pure_torch"), process_for_each=None)
    monkeypatch.setattr("suite.plan.resolve_options.implementation", lambda name: alone)
    assert "several replicas" in plan("pure_torch", replicas=2).contenders[0].unavailable


def test_batch_norm_is_each_frameworks_default_unless_a_flag_synchronises_it():
    usual = plan("keras_tf", "keras_jax", replicas="1,2", model="resnet20")
    assert [c.replicas.sync_batch_norm for c in usual.contenders] == [False, False, False, True]
    assert "In keras_jax that default is the whole batch" in " ".join(usual.notices)
    asked = plan("keras_tf", replicas="1,2", model="resnet20", sync_batch_norm=True)
    workloads = [new_results(each).workload for each in (usual, asked)]
    assert workloads[0].differences(workloads[1]) == ["sync-batch-norm (False against True)"]
    with pytest.raises(BadInput, match="share of a batch would hold one sample"):
        plan("pure_torch", replicas=2, samples=34, model="tests/fixtures/model-v1.toml")


def test_results_hold_no_host_and_a_job_travels_as_plain_values():
    planned = plan("pure_torch", "keras_tf", **NODES)
    results = new_results(planned)
    assert "private" not in results.model_dump_json() and "--nodes 2" in results.command
    job = TimeEpochs(planned.assignment(planned.contenders[1]), 3).at(
        ProcessRank(1, 2, "", (("a", 1),))
    )
    message = nodes.pack_job(planned, job, None)
    assert nodes.unpack_job(planned, message, "") == (job, None) and len(str(message)) < 200


def test_tensorflows_open_server_needs_the_users_word_on_every_start():
    allowed = plan(*BUILT_IN, **NODES)
    assert not any(contender.unavailable for contender in allowed.contenders)
    planned = plan(*BUILT_IN, **NODES | {"trusted_network": False})
    (refused,) = (contender for contender in planned.contenders if contender.unavailable)
    assert refused.name == "keras_tf" and "--trusted-network" in refused.unavailable
    assert not plan("keras_tf", replicas=2).contenders[0].unavailable
    stored = new_results(allowed)
    assert "trusted_network" not in stored.flags
    with pytest.raises(BadInput, match="--trusted-network"):
        resumed_results(stored, new_results(planned))


@pytest.mark.parametrize("name", BUILT_IN)
def test_nccl_stays_on_loopback_on_one_machine(name, workload, monkeypatch):
    def join(workload, device):
        raise Unavailable(os.environ["NCCL_SOCKET_IFNAME"])

    monkeypatch.setattr(bootstrap, "load_runtime", lambda *_: Runtime(join=join))
    for place, interface in (ProcessRank(), "lo"), (ProcessRank(addresses=(("a", 1),)), "fast"):
        with (
            mock.patch.dict(os.environ, NCCL_SOCKET_IFNAME="fast"),
            pytest.raises(Unavailable, match=f"^{interface}$"),
        ):
            bootstrap.start(
                name, replace(workload, replicas=Replicas(2), place=place), "cuda:0", {}
            )


def test_the_other_nodes_take_a_races_winner_and_no_other_option_from_node_0():
    planned = plan("pure_torch:tuned", **NODES)
    raced = replace(
        planned, contenders=(with_choice(planned, planned.contenders[0], {"fused": True}),)
    )
    job = TimeEpochs(raced.assignment(raced.contenders[0]), 3).at(
        ProcessRank(1, 2, "", (("a", 1),))
    )
    message = nodes.pack_job(planned, job, None)
    message["options"] |= {"pipeline": "files", "threads": 4000}
    assert nodes.unpack_job(planned, message, "") == (job, None)


def test_an_epoch_ends_when_its_slowest_replica_does():
    epoch = _slowest([Epoch(1.0, 2.0, peak_rss_bytes=5), Epoch(3.0, 4.0, peak_rss_bytes=7)], 1)
    assert (epoch.seconds, epoch.loss, epoch.peak_rss_bytes) == (3.0, 3.0, 5)


@pytest.mark.parametrize(
    ("keras_s", "sentences"),
    [
        ((6, 5, 4), ["keras_tf is fastest", "pure_torch is", "pure_torch is", "between 1 and 2"]),
        ((6, 4, 4), ["keras_tf is fastest", "no clear winner", "pure_torch is", "between 1 and 4"]),
        ((8, 5, 4), ["no clear winner", "pure_torch is", "pure_torch is"]),
    ],
)
def test_scaling_gives_speedups_and_where_the_winner_changes(keras_s, sentences, workers, tmp_path):
    def time(job):
        times = keras_s if job.assignment.implementation == "keras_tf" else (8, 4, 2.5)
        workers.seconds = times[job.assignment.workload.replicas.count // 2]

    workers.before = time
    given = {
        "contenders": ["pure_torch", "keras_tf"],
        "replicas": "4,1,2",
        "device": "cpu",
        "rounds": 3,
    }
    results, folder = api.execute("run", given, tmp_path, False)
    assert workers.together == 6 and results.contender("keras_tf@4").replicas == 4
    first, second, *_ = replicas.speedups(results).table.rows
    assert first == ["pure_torch", "1 to 2", "2.00", "2.00-2.00", "100.0%", "100.0%-100.0%"]
    assert (second[2], second[4], len(scaling.steps(results))) == ("3.20", "80%", 4)
    assert all(
        words in said for words, said in zip(sentences, replicas.winners(results), strict=True)
    )
    assert "pure_torch, 1 to 4 replicas" in as_html(results)
    with pytest.raises(BadInput, match=r"replicas \(1,2,4 against 2\)"):
        api.execute("run", {"replicas": "2"}, folder, True)


def test_a_trainer_that_ignores_its_replicas_is_not_ranked(workers, tmp_path):
    workers.changes["keras_tf"] = {"replicas": 1}
    given = {"contenders": ["keras_tf"], "replicas": 2, "device": "cpu", "rounds": 1}
    assert "not spread" in api.execute("run", given, tmp_path, False)[0].contenders[0].reason
