"""A container's limits, from stand-ins for the files of its control groups."""

import os
import sys

import pytest

from suite import api
from suite.engine import disturbance
from suite.engine.disturbance import Usage
from suite.plan import machine
from suite.workers import cgroups, limits
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from tests.running import interpreter, plan

V2, V1 = "0::/pods/job\n", "5:memory:/pods/job\n3:cpu,cpuacct:/pods/job\n0::/\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On a host with 64 cores."""

    def limit(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (path := tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    monkeypatch.setattr(cgroups, "ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "cgroup" / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    return limit


def quota_v1(group, microseconds):
    return {f"cpu/{group}cpu.cfs_quota_us": microseconds, f"cpu/{group}cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("", {}, 64),
        (V2, {"pods/job/cpu.max": "max 100000"}, 64),
        (V2, {"pods/job/cpu.max": "800000 100000", "pods/cpu.max": "250000 100000"}, 2),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1),
        (V2, {"cpu.max": "12800000 100000"}, 64),
        (V1, quota_v1("pods/job/", "400000") | quota_v1("", "-1"), 4),
        (V1, quota_v1("", "300000"), 3),
    ],
)
def test_the_tightest_quota_gives_the_cores(membership, files, cores, container):
    container(membership, files)
    assert machine.describe_machine(None).cores == cores


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            V2,
            {
                "pods/job/memory.max": "max",
                "pods/memory.max": "900",
                "pods/memory.stat": "anon 200",
            },
        ),
        (V2, {"pods/job/memory.max": "5000", "pods/job/memory.high": "700"}),
        (
            V1,
            {"memory/pods/job/memory.limit_in_bytes": "700", "memory/memory.limit_in_bytes": "800"},
        ),
    ],
)
def test_the_tightest_memory_limit_counts(membership, files, container):
    container(membership, files)
    assert limits.available_bytes() == 700


def test_a_quota_decides_the_threads(container):
    container(V2, {"pods/cpu.max": "400000 100000"})
    planned = plan("pure_torch", "keras_tf", "keras_jax:threads=1", replicas="1,2")
    assert [c.options["threads"] for c in planned.contenders] == [4, 2, 4, 4, 1, 1]


@pytest.mark.parametrize(("quota", "ceiling"), [("400000", 100), ("50000", 50)])
def test_a_quota_decides_the_turns_and_the_ceiling(quota, ceiling, container, workers, tmp_path):
    container(V2, {"pods/cpu.max": f"{quota} 100000"})
    results, _ = api.execute("run", {"device": "cpu", "rounds": 1}, tmp_path / "out", False)
    assert results.contenders[0].trials[0].turn == "epochs" and results.ceiling_gflops == ceiling


@pytest.mark.parametrize(
    ("on_host", "in_quota", "busy"), [(40, 0, False), (63, 0, True), (1, 1, True)]
)
def test_only_load_that_takes_from_the_quota_disturbs(on_host, in_quota, busy, container):
    container(V2, {"pods/cpu.max": "400000 100000"})
    assert disturbance.is_busy(Usage(1, on_host, in_quota).taken_since(Usage(0, 0, 0))) == busy


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            V2,
            {"pods/cpu.max": "400000 100000", "pods/cpu.stat": "usage_usec 7000000\nnr_periods 1"},
        ),
        (V1, quota_v1("pods/", "400000") | {"cpuacct/pods/cpuacct.usage": "7000000000"}),
    ],
)
def test_the_quotas_use_is_read_where_it_is_set(membership, files, container):
    container(membership, files)
    assert cgroups.quota_used_s() == 7


@pytest.mark.skipif(sys.platform != "linux", reason="sets the affinity")
@pytest.mark.parametrize("name", ["pure_torch", pytest.param("keras_jax", marks=pytest.mark.slow)])
@pytest.mark.fresh_workers
def test_affinity_decides_the_threads(name, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    pinned = interpreter(
        tmp_path / "python", "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    )
    planned = plan(name, model="mlp", samples=8)
    job = TimeEpochs(planned.assignment(planned.contenders[0]), 1)
    assert run_job(job, str(pinned)).readback.options["threads"] == 1
