"""Energy, from stand-ins for RAPL's files and for NVML."""

import time
from types import SimpleNamespace
from unittest import mock

import pynvml
import pytest

from suite.engine.disturbance import DisturbanceMonitor, PauseDetector
from suite.engine.runner import Runner, TrialSpec
from suite.engine.turns import take_turns
from suite.plan import energy
from suite.plan.devices import CPU
from tests.engine.jobs import Spin
from tests.fake_results import results


@pytest.fixture
def zones(tmp_path, monkeypatch):
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    names = {"0": "package-0", "0:0": "core", "1": "package-1", "2": "psys"}
    for number, name in names.items():
        (zone := tmp_path / f"intel-rapl:{number}").mkdir()
        for file, text in {"name": name, "energy_uj": 9e6, "max_energy_range_uj": 1e7}.items():
            (zone / file).write_text(f"{text if file == 'name' else int(text)}\n")
    return [tmp_path / f"intel-rapl:{number}" / "energy_uj" for number in names]


def test_packages_count_once_and_their_counters_may_wrap(zones, monkeypatch):
    monkeypatch.setattr(energy, "_SHORTEST_METERING_S", 0)
    tally = energy.Tally(energy.meter_for("cpu", []))
    with tally.counting():
        for file in zones:
            file.write_text("2000000\n")
    assert tally.joules == [3, 3] and tally.watts
    with tally.counting():
        zones[0].unlink()
    assert tally.watts is None


def test_without_every_package_there_is_no_meter(zones):
    assert energy.meter_for("mps", []) is None
    zones[2].unlink()
    assert energy.meter_for("cpu", []) is None


def test_a_gpu_is_read_in_millijoules_if_it_can_be(monkeypatch):
    readings, gpus = iter([1, 2_500]), [SimpleNamespace(handle=0)]

    def read(handle):
        if reading := next(readings, None):
            return reading
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", read)
    meter = energy.meter_for("cuda:0", gpus)
    assert meter.counters[0].read()[1] == 2.5
    assert energy.meter_for("cuda:0", gpus) is None


@pytest.mark.parametrize(("watts", "expected"), [(40, pytest.approx(40, rel=0.1)), (0, None)])
def test_a_trial_gets_its_mean_power_unless_the_counter_stands_still(watts, expected):
    meter = energy.Meter("a clock", [energy.Counter(lambda: watts * time.perf_counter(), lag_s=0)])
    spec = TrialSpec("a", Spin(0, sleep_s=0.3), None, 60, meter=meter)
    with (pauses := PauseDetector()).ticking():
        monitor = DisturbanceMonitor(pauses, set())
        (outcome,) = take_turns([spec], CPU, monitor, slices=False, start_alone=True)
    assert outcome.watts == expected


@pytest.mark.parametrize(("turn_s", "expected"), [(0.1, None), (1, pytest.approx(100, rel=0.3))])
def test_a_turn_on_a_gpu_is_not_charged_for_the_one_before(turn_s, expected, monkeypatch):
    """The counter moves ten times a second, and still lacks most of the predecessor's last step."""

    def millijoules(handle):
        since_s = (time.perf_counter() - began + 0.09) // 0.1 * 0.1 - 0.09
        return 1e6 + 1e3 * since_s * (100 if since_s > 0 else 3000)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", millijoules)
    began = time.perf_counter()
    meter = energy.meter_for("cuda:0", [SimpleNamespace(handle=0)])
    spec = TrialSpec("a", Spin(0, all_epochs=1 + round(1 / turn_s)), None, 60, meter=meter)
    worker = mock.Mock(epochs=[], wait=lambda: time.sleep(turn_s))
    monkeypatch.setattr("suite.engine.runner.start_worker", lambda *_: worker)
    runner = Runner(spec, shares_machine=False)
    for _ in range(spec.job.epochs):
        worker.epochs.append(None)
        began = time.perf_counter()
        with runner._metering():
            worker.wait()
    assert runner.watts == expected


def test_the_column_is_absent_unless_energy_was_measured():
    run = results({"a": [2] * 3}, energy_source="the CPU")
    assert "energy" not in str(run)
    for trial in run.contenders[0].trials:
        trial.watts = 30.0
    assert "60.0 J" in str(run) and "energy is that of the CPU" in str(run)
