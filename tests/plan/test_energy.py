"""Energy, from stand-ins for RAPL's files and for NVML."""

import math
import time
from types import SimpleNamespace

import pynvml
import pytest

from suite.engine.disturbance import DisturbanceMonitor, PauseDetector
from suite.engine.runner import TrialSpec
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


def test_packages_count_once_and_their_counters_may_wrap(zones):
    meter = energy.meter_for("cpu", [])
    before = meter.read()
    for file in zones:
        file.write_text("2000000\n")
    assert meter.joules_since(before) == 6
    zones[0].unlink()
    assert math.isnan(meter.joules_since(before))


def test_without_every_package_there_is_no_meter(zones):
    assert energy.meter_for("mps", []) is None
    zones[2].unlink()
    assert energy.meter_for("cpu", []) is None


def test_a_gpu_is_read_in_millijoules_if_it_can_be(monkeypatch):
    readings, gpus = iter([1, 5_000, 7_500]), [SimpleNamespace(handle=0)]

    def read(handle):
        if reading := next(readings, None):
            return reading
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", read)
    meter = energy.meter_for("cuda:0", gpus)
    assert meter.joules_since(meter.read()) == 2.5
    assert energy.meter_for("cuda:0", gpus) is None


@pytest.mark.parametrize(("watts", "expected"), [(40, pytest.approx(40, rel=0.1)), (0, None)])
def test_a_trial_gets_its_mean_power_unless_the_counter_stands_still(watts, expected):
    meter = energy.Meter("a clock", [energy.Counter(lambda: watts * time.perf_counter())])
    spec = TrialSpec("a", Spin(0, sleep_s=0.3), None, 60, meter=meter)
    with (pauses := PauseDetector()).ticking():
        monitor = DisturbanceMonitor(pauses, set())
        (outcome,) = take_turns([spec], CPU, monitor, slices=False, start_alone=True)
    assert outcome.watts == expected


def test_the_column_is_absent_unless_energy_was_measured():
    run = results({"a": [2] * 3}, energy_source="the CPU")
    assert "energy" not in str(run)
    for trial in run.contenders[0].trials:
        trial.watts = 30.0
    assert "60.0 J" in str(run) and "energy is that of the CPU" in str(run)
