"""What NVML says of the GPUs, from a stand-in for it."""

from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest

from suite import BadInput, api
from suite.contract import CPU
from suite.engine import disturbance, verify
from suite.engine.disturbance import DisturbanceMonitor, PauseDetector
from suite.plan import devices, doctor, environments, nvml
from suite.plan.devices import DeviceChoice
from suite.report.markdown import page_markdown
from suite.report.study_page import page_of
from suite.studies.commands import as_html
from suite.workers.jobs import Inventory
from tests.running import GPU, plan


@pytest.fixture
def driver(monkeypatch):
    """`load` holds each process's percentage. With `samples` off, NVML cannot tell those."""
    state = SimpleNamespace(names=[GPU.name], exclusive=False, load={}, samples=True)
    state.cuda, state.capability = 13_000, GPU.capability

    def utilization(handle, since):
        if not (state.samples and any(state.load.values())):
            code = pynvml.NVML_ERROR_NOT_FOUND if state.samples else pynvml.NVML_ERROR_NOT_SUPPORTED
            raise pynvml.NVMLError(code)
        return [SimpleNamespace(pid=pid, smUtil=share) for pid, share in state.load.items()]

    for name, function in {
        "Init": lambda: None,
        "SystemGetCudaDriverVersion": lambda: state.cuda,
        "DeviceGetCount": lambda: len(state.names),
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetName": lambda handle: state.names[handle],
        "DeviceGetUUID": lambda handle: f"GPU-{handle}abc",
        "DeviceGetCudaComputeCapability": lambda handle: state.capability,
        "DeviceGetComputeMode": lambda handle: 3 if state.exclusive else 0,
        "DeviceGetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=p) for p in state.load],
        "DeviceGetGraphicsRunningProcesses": lambda handle: [],
        "DeviceGetProcessUtilization": utilization,
    }.items():
        assert callable(getattr(pynvml, f"nvml{name}"))
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    monkeypatch.setattr(nvml, "gpus", nvml.gpus.__wrapped__)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return state


@pytest.fixture
def blind(monkeypatch):
    """No framework finds a GPU."""
    monkeypatch.setattr(devices, "_probe", lambda asked: [Inventory({}, [CPU]) for _ in asked])


@pytest.mark.parametrize(
    ("command", "flags", "visible", "remedy"),
    [
        ("run", {}, "0", "doctor --fix"),
        ("run", {}, "", "Unset that variable"),
        ("run", {"device": "cpu", "skip_parity": True}, "0", "Leave that flag out"),
        ("pipelines", {"contenders": ["keras_tf"], "samples": 64}, "0", "doctor --fix"),
    ],
)
def test_a_gpu_that_is_not_used_comes_first(
    command, flags, visible, remedy, driver, blind, workers, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    document, _ = api.execute(command, flags | {"rounds": 1}, tmp_path, False)
    body = as_html(document).partition('<p class="alert">')[2]
    for text in (str(document), page_markdown(page_of(document)).removeprefix("> "), body):
        assert text.startswith("GPU UNUSED: The CPU is used and not the GPU (A GPU)")
    assert remedy in page_of(document).alerts[0]


@pytest.mark.parametrize(
    ("before", "during", "samples", "disturbed"),
    [
        ({}, {10: 99}, True, False),
        ({7: 0}, {7: 0, 10: 99}, True, False),
        ({7: 0}, {7: 40, 10: 60}, True, True),
        ({}, {10: 50, 11: 50}, True, True),
        ({7: 0}, {7: 0, 10: 99}, False, True),
        ({}, {5010: 99}, True, False),
        ({7: 0}, {7: 40, 5010: 60}, True, True),
        ({}, {5010: 50, 5011: 50}, True, True),
    ],
)
def test_other_programs_on_the_gpu_disturb(before, during, samples, disturbed, driver, monkeypatch):
    """Our worker is process 10, which from inside a container NVML knows as 5010."""
    monkeypatch.setattr(disturbance, "busy_cpu_s", lambda: 0.0)
    worker = SimpleNamespace(cpu_s=lambda: 0.0, processes=lambda: [SimpleNamespace(pid=10)])
    driver.load, driver.samples = before, samples
    monitor = DisturbanceMonitor(PauseDetector(), set(), nvml.gpus_for(GPU))
    driver.load = during
    monitor.check([worker], last=True)
    assert monitor.disturbance == ("busy" if disturbed else None)


@pytest.fixture
def on_gpu(monkeypatch, workers):
    monkeypatch.setattr("suite.plan.planner.find_device", lambda *_: DeviceChoice(GPU))
    workers.changes = {name: {"device": GPU.id} for name in ("pure_torch", "keras_tf")}
    return {"contenders": ["pure_torch", "keras_tf"], "data": "sample", "rounds": 2}


def test_a_busy_gpu_costs_rounds_and_is_reported(driver, on_gpu, tmp_path):
    driver.load = {7: 80}
    results, _ = api.execute("run", on_gpu, tmp_path, False)
    assert results.redone == ["busy"] * 3
    assert str(results).startswith("DISTURBED: other programs kept the machine or its GPU busy")


def test_an_exclusive_gpu_gets_one_process_at_a_time(driver, on_gpu, workers, tmp_path):
    driver.exclusive = True
    results, _ = api.execute("run", on_gpu, tmp_path, False)
    assert workers.together == 1 and "exclusive-process mode" in " ".join(results.warnings)


def test_parity_on_an_exclusive_gpu_starts_one_worker_at_a_time(driver, monkeypatch):
    driver.exclusive, together = True, []
    monkeypatch.setattr("suite.plan.planner.find_device", lambda *_: DeviceChoice(GPU))
    monkeypatch.setattr(verify.Verifier, "_side_by_side", lambda *a: together.append(a[2]) or ())
    planned = plan(data="sample")
    list(verify.Verifier(None, None).verify(planned, planned.contenders, reuse=False))
    assert list(map(len, together)) == [1, 1, 1]


def test_an_exclusive_gpu_that_is_held_is_not_blamed_on_the_installation(driver, blind):
    driver.exclusive, driver.load = True, {7: 0}
    assert "Another program holds cuda:0" in plan(device="auto").unused_gpu
    with pytest.raises(BadInput, match="exclusive-process mode"):
        plan(device="cuda")


@pytest.mark.parametrize(
    ("visible", "device", "count", "handles"),
    [("2,0", "cuda:0", 2, [2, 0]), ("GPU-2a", "cuda:0", 1, [2]), ("1,0,2", "cuda:0", 1, [0, 2])],
)
def test_which_gpus_a_run_uses(visible, device, count, handles, driver, monkeypatch):
    driver.names = [GPU.name, "A slower GPU", GPU.name]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.handle for gpu in nvml.gpus_for(replace(GPU, id=device), count)] == handles
    assert not nvml.gpus_for(CPU)


@pytest.mark.parametrize(
    ("cuda", "capability", "extra"),
    [(13_010, (9, 0), "cuda13"), (12_080, (9, 0), "cuda12"), (13_000, (7, 0), "cuda12")],
)
def test_jax_gets_the_cuda_that_the_driver_and_the_gpu_support(cuda, capability, extra, driver):
    driver.cuda, driver.capability = cuda, capability
    assert environments.requirements("keras_jax")[0].startswith(f"jax[{extra}]==")


@pytest.mark.parametrize(
    ("cuda", "capability", "cause", "build"),
    [
        (12_040, (8, 0), "needs CUDA 13, and the driver has only CUDA 12", "auto"),
        (13_000, (7, 0), "needs CUDA 13, which has dropped the A GPU", "cu126"),
    ],
)
def test_a_torch_that_is_too_new_gets_its_cause_and_a_command(
    cuda, capability, cause, build, driver, monkeypatch
):
    driver.cuda, driver.capability = cuda, capability
    found = Inventory({"torch": "2.11.0+cu130"}, [CPU])
    monkeypatch.setattr(devices, "_probe", lambda asked: [found for _ in asked])
    installed = devices.examine([("pure_torch", None), ("keras_torch", None)])
    with pytest.raises(BadInput) as refusal:
        devices.choose_device("cuda:0", installed)
    (problem,) = doctor.diagnose(["pure_torch"]).problems
    for text in (devices.choose_device("auto", installed).unused_gpu, str(refusal.value), problem):
        assert text.count(cause) == 1 and f"pip install --torch-backend={build} " in text
    driver.cuda, driver.capability = 13_000, (8, 0)
    assert "needs CUDA" not in devices.choose_device("auto", installed).unused_gpu
