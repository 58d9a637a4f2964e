"""What happens with GPUs, as far as a machine without one can show it."""

import sys
import zipfile
from dataclasses import replace

import pytest
import torch

from suite import BadInput, StorageError
from suite.contract import CPU, Device, Runtime, Unavailable
from suite.contract.registry import implementation
from suite.frameworks.torch import runtime
from suite.plan import doctor, environments, machine
from suite.plan.devices import DeviceChoice, Installation, choose_device
from suite.plan.planner import Planner
from suite.plan.settings import parse_settings
from suite.workers import bootstrap
from suite.workers.installation import ListVersions
from suite.workers.jobs import Probe
from suite.workers.process import run_job
from tests.running import GPU, plan

T4 = Device("cuda:0", "Tesla T4", capability=(7, 5))


def installed(**devices):
    return [Installation(name, devices=[CPU, *gpus]) for name, gpus in devices.items()]


def test_auto_is_the_best_device_that_everyone_has():
    assert choose_device("auto", installed(pure_torch=[GPU], keras_tf=[GPU])).device == GPU
    lacking = installed(pure_torch=[GPU], keras_tf=[])
    choice = choose_device("auto", lacking)
    assert choice.device == CPU and "keras_tf cannot use cuda:0" in choice.unused_gpu
    assert choose_device("cuda:0", lacking).device == GPU
    with pytest.raises(BadInput, match="--device cuda:0 or cpu"):
        choose_device("cuda:1", lacking)


def test_a_second_interpreter_that_lacks_the_gpu_is_named():
    second = Installation("pure_torch", devices=[CPU], python="/other/python")
    notice = choose_device("auto", [*installed(pure_torch=[GPU]), second]).unused_gpu
    assert "pure_torch under /other/python cannot use cuda:0" in notice


def test_the_least_free_memory_counts():
    views = {"pure_torch": [replace(GPU, free_bytes=5)], "keras_tf": [GPU]}
    views["keras_torch"] = [replace(GPU, free_bytes=None)]
    assert choose_device("auto", installed(**views)).device.free_bytes == 5


def test_nobody_is_sent_to_the_metal_plug_in():
    apple = Device("mps", "Apple GPU")
    notice = choose_device("auto", installed(pure_torch=[apple], keras_tf=[])).unused_gpu
    assert "Do not install the tensorflow-metal" in notice and "--device mps" in notice


def test_a_gpu_that_torch_has_no_kernels_for_is_not_chosen(monkeypatch):
    def no_kernel(*arguments, **keywords):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with more.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (6, 1))
    monkeypatch.setattr(torch, "ones", no_kernel)
    found = Probe("pure_torch").run(lambda event: None)
    seen = [Installation("pure_torch", devices=found.devices, unusable=found.unusable)]
    choice = choose_device("auto", seen)
    assert (
        choice.device == CPU and "(CUDA error: no kernel image is available)" in choice.unused_gpu
    )
    with pytest.raises(BadInput, match="Install a build that supports"):
        choose_device("cuda:0", seen)


@pytest.mark.parametrize("device", [CPU, T4])
def test_tf32_is_refused_in_one_place_for_every_implementation(device, monkeypatch):
    monkeypatch.setattr(bootstrap, "load_runtime", lambda *_: Runtime(lambda: [device]))
    with pytest.raises(Unavailable, match="Ampere"):
        bootstrap.start("keras_tf", plan(precision="tf32").workload, device.id, {})


@pytest.mark.parametrize(
    ("device", "flags", "precision", "emulated"),
    [
        (T4, "", "bfloat16", True),
        (T4, "", "float16", False),
        (GPU, "", "bfloat16", False),
        (CPU, "flags : avx2 f16c", "float16", True),
        (CPU, "flags : avx2 f16c", "float32", False),
        (CPU, "flags : avx2 amx_bf16", "bfloat16", False),
        (CPU, "", "bfloat16", False),
    ],
)
def test_an_emulated_precision_gets_a_notice(
    device, flags, precision, emulated, monkeypatch, tmp_path
):
    (tmp_path / "cpuinfo").write_text(flags)
    monkeypatch.setattr(machine, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr("suite.plan.planner.find_device", lambda *_: DeviceChoice(device))
    notices = plan("keras_tf", data="sample", precision=precision).notices
    assert any("emulate" in notice for notice in notices) == emulated


@pytest.mark.parametrize("name", ["keras_tf", "keras_jax"])
def test_autotune_off_reaches_xla_beside_the_users_own_flags(name, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_dump_hlo_as_text")
    described = implementation(name)
    assert "XLA_FLAGS" not in described.environment(described.defaults(), "cuda:0")
    variables = described.environment(described.defaults() | {"autotune": False}, "cuda:0")
    assert variables["XLA_FLAGS"] == "--xla_dump_hlo_as_text --xla_gpu_autotune_level=0"


def test_on_mps_a_fused_optimizer_is_not_trusted_with_loss_scaling(monkeypatch):
    monkeypatch.setattr(
        "suite.plan.planner.find_device", lambda *_: DeviceChoice(Device("mps", "M1"))
    )
    full, half = (
        plan("pure_torch:tuned", data="sample", precision=p) for p in ("float32", "float16")
    )
    assert full.contenders[0].options["fused"] and not half.contenders[0].options["fused"]


def test_mps_reports_no_peak():
    assert runtime.peak_device_bytes("mps") is None


def test_on_a_gpu_the_preset_is_for_cuda_and_the_sample_is_repeated(monkeypatch):
    monkeypatch.setattr("suite.plan.planner.find_device", lambda *_: DeviceChoice(GPU))
    planned = Planner().plan(parse_settings({"contenders": ["pure_torch:tuned"]}))
    assert planned.workload.data.samples == 60_000
    assert planned.contenders[0].options["autotune"]
    assert "repeated to 60,000" in " ".join(planned.notices)


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """An NVIDIA driver that no framework can use, and no network."""
    monkeypatch.setenv("EPOCHBENCH_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(machine, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(doctor, "_examine", lambda name: Installation(name, devices=[CPU]))


def empty_wheel(folder):
    with zipfile.ZipFile(path := folder / "empty-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            "empty-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: empty\nVersion: 1"
        )
        wheel.writestr("empty-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("empty-1.dist-info/RECORD", "")
    return str(path)


def test_doctor_builds_an_environment_once_and_plans_use_it(driver, tmp_path, monkeypatch):
    assert environments.requirements("keras_tf")[0].startswith("tensorflow[and-cuda]==2.")
    wanted = {"keras_tf": [str(tmp_path / "absent")]}
    monkeypatch.setattr(environments, "requirements", lambda name: wanted.get(name, []))
    with pytest.raises(StorageError, match=r"Could not build.*network"):
        doctor.fix()
    assert environments.interpreter("keras_tf") is None
    wanted["keras_tf"] = [empty_wheel(tmp_path)]
    assert [built.name for built in doctor.fix()] == ["keras_tf"] and not doctor.fix()
    ours, theirs = plan("pure_torch", "keras_tf").contenders
    assert ours.python is None and theirs.python.startswith(str(tmp_path))
    packages = [path.name for path in tmp_path.glob("environments/*/lib/*/site-packages/*-info")]
    assert packages == ["empty-1.dist-info"], "it must not need ensurepip, which Colab lacks"
    versions = run_job(ListVersions(("empty", "pandas")), theirs.python)
    assert versions["empty"] == "1" and versions["pandas"] != "missing"

    wanted["keras_tf"] *= 2  # As after an upgrade.
    assert plan("keras_tf").contenders[0].python is None
    monkeypatch.setattr(doctor, "_examine", lambda name: Installation(name, error="it crashed"))
    assert doctor.fix()[0].error and not list(tmp_path.glob("environments/*/ready"))


def test_a_python_without_venv_is_not_blamed_on_the_network(driver, tmp_path, monkeypatch):
    (tmp_path / "venv.py").write_text("raise SystemExit('No module named venv')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(StorageError, match="python3-venv") as raised:
        doctor.fix()
    assert "network" not in str(raised.value).replace(str(tmp_path), "")
