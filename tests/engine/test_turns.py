"""Real processes taking turns. Nothing here depends on how fast the machine is."""

import itertools
import signal
import statistics
import subprocess
import sys
import time

import pytest

from suite.contract import Device
from suite.engine import disturbance
from suite.engine.disturbance import DisturbanceMonitor, Disturbed, PauseDetector
from suite.engine.runner import TrialSpec
from suite.engine.turns import MostlyWaiting, NotEnoughMemory, take_turns
from suite.plan.devices import CPU
from suite.workers import limits
from tests.engine.jobs import Spin

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux suspends workers"),
    pytest.mark.alone,
]


@pytest.fixture
def quiet(monkeypatch):
    monkeypatch.setattr(disturbance, "is_busy", lambda load: False)


def turns(*jobs, slices=True, start_alone=False, python=None, device=CPU, redoable=()):
    specs = [TrialSpec(str(number), job, python, 60) for number, job in enumerate(jobs)]
    with (pauses := PauseDetector()).ticking():
        monitor = DisturbanceMonitor(pauses, set(redoable))
        return take_turns(specs, device, monitor, slices=slices, start_alone=start_alone)


def stretches(outcomes):
    """For each time that a worker ran without another one running, how many moments it noted."""
    moments = sorted(
        (t, n) for n, outcome in enumerate(outcomes) for t in outcome.measurement.readback
    )
    return [len(list(run)) for _, run in itertools.groupby(n for _, n in moments)]


def test_slices_interleave_epochs_and_charge_each_worker_its_own_time(quiet):
    began = time.perf_counter()
    outcomes = turns(Spin(0.4), Spin(0.8))
    wall_s, epochs = time.perf_counter() - began, [e for o in outcomes for e in o.epochs]
    assert all(outcome.sliced and outcome.startup_s is None for outcome in outcomes)
    assert len(stretches(outcomes)) > len(epochs) and statistics.median(stretches(outcomes)) > 10
    assert all(epoch.seconds > 0.95 * epoch.cpu_s for epoch in epochs)
    assert sum(e.seconds for e in epochs) < sum(o.wall_s for o in outcomes) < wall_s


def test_whole_epochs_alternate_and_start_up_is_measured_alone():
    outcomes = turns(Spin(0.2), Spin(0.2), slices=False, start_alone=True)
    assert len(stretches(outcomes)) == 6
    assert all(outcome.startup_s > 0 and not outcome.sliced for outcome in outcomes)


def test_short_epochs_share_a_turn_and_are_not_sliced():
    outcomes = turns(Spin(0.001), Spin(0.001))
    assert len(stretches(outcomes)) < 6 and not any(outcome.sliced for outcome in outcomes)


def test_a_sleep_does_not_pass_for_free(monkeypatch):
    monkeypatch.setattr("suite.engine.turns._COMPUTING_SHARE", 0)
    sleeper, _ = turns(Spin(0.05, sleep_s=0.45), Spin(0.5))
    assert sleeper.sliced and all(epoch.seconds >= 0.45 for epoch in sleeper.epochs)


def test_a_worker_that_mostly_waits_is_found(quiet):
    with pytest.raises(MostlyWaiting, match="0"):
        turns(Spin(0.05, sleep_s=0.3, all_epochs=2), Spin(0.3, all_epochs=2))


def test_a_worker_behind_a_wrapper_is_not_sliced(tmp_path):
    """Suspending the wrapper would leave the worker running beside the others."""
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit\n')
    wrapper.chmod(0o755)
    outcomes = turns(Spin(0.3, all_epochs=2), Spin(0.3, all_epochs=2), python=str(wrapper))
    assert len(stretches(outcomes)) == 4 and not any(outcome.sliced for outcome in outcomes)


@pytest.mark.parametrize("peak_bytes", [(10**15, None), (None, 3 * 10**9)], ids=["host", "device"])
def test_workers_that_do_not_fit_together_are_not_started(peak_bytes):
    gpu, large = Device("cuda:0", "GPU", 10**10), Spin(0, peak_bytes=peak_bytes)
    with pytest.raises(NotEnoughMemory):
        turns(large, large, start_alone=True, device=gpu)
    assert len(turns(large, start_alone=True, device=gpu)) == 1


def test_memory_that_the_last_worker_needs_only_within_an_epoch_counts():
    with pytest.raises(NotEnoughMemory):
        turns(Spin(0), Spin(0, peak_bytes=(10**15, None)), start_alone=True)


def test_another_program_at_work_is_noticed(monkeypatch):
    monkeypatch.setattr(limits, "cores", lambda: 2)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            with pytest.raises(Disturbed, match="busy"):
                turns(Spin(0.5), Spin(0.5), redoable=["busy"])
        finally:
            other.kill()


def test_a_burst_is_noticed_before_a_long_epoch_ends_and_dilutes_it(monkeypatch):
    checks = []
    monkeypatch.setattr(
        DisturbanceMonitor, "check", lambda *arguments, **keywords: checks.append(True)
    )
    turns(Spin(0.6, all_epochs=2), Spin(0.6, all_epochs=2))
    assert len(checks) > 5, "once after each first epoch, once at the end, and between slices"


def test_a_pause_longer_than_the_time_limit_ends_no_worker():
    script = """if True:
        from suite.engine.disturbance import PauseDetector
        from suite.workers.process import Worker
        from tests.engine.jobs import Spin
        with (pauses := PauseDetector()).ticking():
            worker = Worker(Spin(0, sleep_s=4, all_epochs=1))
            worker.wait()
            worker.timeout_s = 3
            print(flush=True)
            worker.finish()
            print(pauses.tick(), pauses.paused_s > 3)
        worker.close()
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        time.sleep(0.2)
        parent.send_signal(signal.SIGSTOP)
        time.sleep(3.5)
        parent.send_signal(signal.SIGCONT)
        assert parent.stdout.read().split() == [b"1", b"True"]
