"""Two replicas on the CPU, on each framework's own engine."""

import contextlib
import sys

import pytest

from suite.contract import CodeModel
from suite.contract.registry import BUILT_IN, implementation
from suite.contract.replicas import ProcessRank
from suite.parity import checks as parity
from suite.parity.reference.training import brief_workload, train_reference
from suite.parity.reference.user_model import train_users_model
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from suite.workers.replica_group import start_worker
from tests.implementations.probes import IteratorThreads, Several
from tests.marks import implementations
from tests.models.task_models import plan_task
from tests.running import failed, plan
from tests.workers.faults import Planted

EVERY_LAYER = "tests/fixtures/model-v1.toml"
each = pytest.mark.parametrize("name", BUILT_IN)


def two(contender, **flags):
    return plan(contender, **{"replicas": 2, "samples": 203, "batch_size": 16} | flags)


@contextlib.contextmanager
def checker():
    """Checks one plan after another in the same processes."""
    workers = []

    def check(planned, fault=None, probe=False):
        work = planned.assignment(planned.contenders[0])
        brief, api = brief_workload(work.workload), implementation(work.implementation).api
        assert brief.epoch_rows > brief.data.samples  # The last batch is odd.
        job = Planted(work, brief, probe, fault)
        if workers:
            workers[0].submit(job)
        else:
            workers.append(start_worker(job, None, 120, None))
        if isinstance(brief.model, CodeModel):
            reference = train_users_model(brief, api, lambda stage: None)
        else:
            reference = train_reference(brief, api)
        answer = workers[0].finish()
        sockets = (each for own in workers[0].processes() for each in own.net_connections())
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} <= {"127.0.0.1"}
        return parity.check_all(answer, reference, work.workload, api)

    try:
        yield check
    finally:
        for worker in workers:
            worker.close()


@implementations("keras_tf")
def test_two_replicas_do_one_replicas_work_and_faults_show(name):
    with checker() as check:
        checks = check(two(name), probe=True)
        assert not parity.explain(checks)
        assert {"replicas", "replica_weights", "randomness"} <= {each.check for each in checks}
        mlp = two(name, model="mlp", batch_size=15, augment="flip,crop")
        assert not parity.explain(check(mlp))
        if name != "keras_jax":  # It is slow to compile, and is among the slow tests.
            assert not parity.explain(check(two(name, model=EVERY_LAYER)))
            normalised = two(name, model=EVERY_LAYER, sync_batch_norm=True)
            assert not parity.explain(check(normalised))
        assert "batches" in failed(check(mlp, "same rows"))
        if name != "keras_jax":  # There, the compiler places the exchange.
            fault = "no exchange in TensorFlow" if name == "keras_tf" else "no exchange"
            assert {"replica_weights", "update_vector"} <= failed(check(mlp, fault))
        if name == "pure_torch":
            assert "running_statistics" in failed(check(normalised, "own statistics"))


@pytest.mark.slow
@each
def test_every_pipeline_and_precision_and_users_models(name, images):
    kinds = implementation(name).option("pipeline").choices[:-1]  # The last is for a loader.
    plans = [two(f"{name}:pipeline={kind}", model="mlp", augment="crop") for kind in kinds]
    plans += [two(name, precision=p, batch_size=8) for p in ("bfloat16", "float16")]
    plans.append(two(name, model=EVERY_LAYER))
    plans += [plan_task(kind, images, name, replicas=2) for kind in ("masks", "series", "tokens")]
    plans += [plan_task("void", images, name, replicas=2, sync_batch_norm=s) for s in (False, True)]
    with checker() as check:
        assert not any(parity.explain(check(planned)) for planned in plans)
    with checker() as check:
        for optimizer in ("adam", "sgd"):
            assert not parity.explain(check(two(f"{name}:tuned", optimizer=optimizer)))


@pytest.mark.slow
def test_tensorflow_says_that_it_has_one_cpu_replica_on_a_node():
    planned = two("keras_tf", nodes=2, rendezvous="127.0.0.1:1", trusted_network=True)
    job = TimeEpochs(planned.assignment(planned.contenders[0]), 1)
    with pytest.raises(WorkerFailed, match="Give --replicas 1") as failure:
        run_job(job.at(ProcessRank(0, 2, addresses=(("127.0.0.1", 1),) * 2)))
    assert failure.value.status == "unavailable"


@pytest.mark.parametrize("part", [{"clip_norm": 1.0}, {"accumulate": 2}])
def test_tensorflow_refuses_what_it_would_do_before_the_exchange(part):
    planned = two("keras_tf", **part)
    with pytest.raises(WorkerFailed, match="before its replicas exchange") as failure:
        run_job(TimeEpochs(planned.assignment(planned.contenders[0]), 1))
    assert failure.value.status == "unavailable"


@pytest.mark.skipif(sys.platform != "linux", reason="reads threads from /proc")
def test_no_device_has_the_thread_that_stalls_tf_data():
    planned = plan("keras_tf", "keras_tf:data_autotune", model="mlp", replicas=2)
    jobs = [IteratorThreads(planned.assignment(each)) for each in planned.contenders]
    stock, autotuned = run_job(Several(jobs))[0]
    assert autotuned - stock >= 2
