"""Models by name, `--port` and `epochbench port`."""

import json
import sys
from dataclasses import replace

import pytest

from suite import BadInput, api
from suite.contract.code_model import ModelSource
from suite.contract.registry import BUILT_IN
from suite.engine.engine import Engine
from suite.models.code.loading import call
from suite.plan.model_flags import parse_function
from suite.report.study_page import page_of
from suite.studies import commands
from tests.models.translate.translating import (
    assert_ruff_passes,
    checked_port,
    noise,
    port_pair,
    saved,
)
from tests.parity import realistic
from tests.running import epochbench, examining_here, plan

DATA = "synthetic:32x32x3:10"
NET = """
from torch import nn

def build(input_shape, num_classes):
    first = nn.Conv2d(input_shape[0], 4, 3, 2, 1)
    return nn.Sequential(first, nn.BatchNorm2d(4), nn.{}, nn.Flatten(), nn.LazyLinear(num_classes))
"""
TORCHVISION = (
    *("resnet18", "resnet50", "vgg11_bn", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0"),
    *("regnet_y_400mf", "densenet121", "squeezenet1_1", "convnext_tiny"),
)
KERAS = ("ResNet50", "MobileNetV2", "EfficientNetB0", "DenseNet121")


@pytest.fixture
def in_process():
    """Makes the planner inspect models in this process, and not in a worker."""
    with examining_here():
        yield


def net(tmp_path, activation="ReLU()"):
    (tmp_path / "net.py").write_text(NET.format(activation))
    return f"{tmp_path / 'net.py'}:build"


@pytest.mark.parametrize(
    "model",
    ["torchvision:squeezenet1_1", "torchvision:mobilenet_v3_small", realistic.torchvision_vit],
)
def test_a_standard_model_is_the_same_as_its_port(model, tmp_path):
    saved(checked_port("torch", model, noise("32x32x3")), tmp_path / "port.py")
    assert_ruff_passes(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [*(f"torchvision:{n}" for n in TORCHVISION), *(f"keras:{n}" for n in KERAS), "vit"]
)
def test_a_standard_model_is_the_same_in_every_implementation(model, tmp_path):
    given = {"model": model}
    if model == "vit":
        given = {"torch_model": f"{realistic.__file__}:torchvision_vit", "port": True}
    planned = plan(*BUILT_IN, data=DATA, batch_size=16, samples=64, **given)
    results = Engine().check(planned)
    assert [(c.status, c.reason) for c in results.contenders] == [("ok", None)] * len(BUILT_IN)
    assert results.work == "same"
    code = planned.workload.model.code[planned.workload.model.generated]
    saved(code.source.text, tmp_path / "port.py")
    assert_ruff_passes(tmp_path)


def test_a_model_by_name_is_built_for_the_data():
    pair = port_pair("torch", "torchvision:SqueezeNet1_1", noise("20x24x1"))
    shapes = [tensor.shape for tensor in pair.code["torch"].tensors]
    assert (shapes[0], shapes[-1], pair.generated) == ((64, 1, 3, 3), (10,), "keras")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "torchvision:resnet19"}, "Did you mean resnet18"),
        ({"model": "keras:MobileNetV2"}, "at least 32x32.*--image-size"),
        ({"model": "keras:ResNet50", "data": "synthetic:8:2"}, "is for images"),
        ({"model": "timm:hf-hub:a/b"}, "timm is not installed|no such classifier"),
        ({"model": "absent.keras"}, "does not exist"),
        ({"port": True}, "--torch-model or --keras-model alone"),
        ({"torch_model": "no_such_package.models:build"}, "neither a file nor a module"),
    ],
)
def test_bad_names(flags, message, in_process):
    with pytest.raises(BadInput, match=message):
        plan(**flags)


def test_a_saved_keras_model_runs_in_safe_mode_and_at_the_runs_precision(tmp_path, in_process):
    import keras
    from keras import layers

    def save(name, middle):
        ends = [keras.Input((28, 28, 1)), middle, layers.Flatten(), layers.Dense(10, "softmax")]
        keras.Sequential(ends).save(tmp_path / name)
        return tmp_path / name

    plain = save("plain.keras", layers.Conv2D(2, 3))
    model = plan(model=plain).workload.model
    assert (model.name, model.generated, model.code["torch"].mismatch) == (
        "plain.keras",
        "torch",
        None,
    )
    assert not model.code["torch"].layer_with_fixed_dtype
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        built = call(model.code["keras"].source, keras.Model, "")
    finally:
        keras.config.set_dtype_policy("float32")
    assert built.layers[0].compute_dtype == "bfloat16"
    (tmp_path / "cut.keras").write_bytes(plain.read_bytes()[:500])
    with pytest.raises(BadInput, match=r"cut\.keras cannot be loaded"):
        plan(model=tmp_path / "cut.keras")
    with pytest.raises(BadInput, match="safe mode"):
        plan(model=save("code.keras", layers.Lambda(lambda x: x * 2)))


def test_a_function_in_a_module_gets_the_arguments_that_it_names(tmp_path, monkeypatch):
    (package := tmp_path / "my_nets").mkdir()
    (package / "widths.py").write_text("WIDE = 7")
    (package / "small.py").write_text(
        "from .widths import WIDE\n"
        "def build(num_classes=3, depth=2): return [num_classes, depth, WIDE]"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    source = parse_function("my_nets.small:build", "--torch-model")
    assert source == ModelSource("build", module="my_nets.small", folder=str(tmp_path))
    assert call(replace(source, classes=5, input_shape=(4,)), list, "") == [5, 2, 7]


def test_port_makes_a_three_way_run_and_keeps_its_file(tmp_path, workers, in_process):
    given = {
        "torch_model": net(tmp_path),
        "data": DATA,
        "device": "cpu",
        "rounds": 2,
        "samples": 64,
    }
    alone, _ = api.execute("run", given, tmp_path / "alone", False)
    assert {c.implementation for c in alone.contenders} == {"pure_torch"}
    results, folder = api.execute("run", given | {"port": True}, tmp_path / "out", False)
    assert [c.name for c in results.ranking()] and len(results.comparisons) == 9
    assert results.workload.model.sha256 == alone.workload.model.sha256
    assert "The Keras port was generated from the torch model." in str(page_of(results).sections)
    assert "keras.Model(inputs, x)" in (folder / "keras_port.py").read_text()


def test_without_a_translation_the_original_still_runs(tmp_path, workers, in_process):
    given = {
        "torch_model": net(tmp_path, "InstanceNorm2d(4, track_running_stats=True)"),
        "port": True,
        "device": "cpu",
        "rounds": 1,
    }
    results, folder = api.execute("run", given, tmp_path / "out", False)
    assert [c.status for c in results.contenders] == ["ok", "unavailable", "unavailable"] * 2
    assert (
        "running statistics" in results.contenders[1].reason
        and "line 6" in results.contenders[1].reason
    )
    assert commands.succeeded(results) and not list(folder.glob("*port.py"))


def test_models_by_name_in_a_sweep(tmp_path, workers, in_process):
    given = {"model": "mlp,torchvision:squeezenet1_1", "data": DATA, "device": "cpu", "rounds": 1}
    study, _ = api.execute(
        "run", given | {"contenders": ["pure_torch"], "max_minutes": 0.2}, tmp_path, False
    )
    assert list(study.runs) == ["model-mlp", "model-torchvision-squeezenet1_1"]
    sizes = [run.workload.data.samples for run in study.runs.values()]
    resumed, _ = api.execute("run", {"max_minutes": 60}, tmp_path, True)
    assert sizes[0] > sizes[1] and [r.workload.data.samples for r in resumed.runs.values()] == sizes


@pytest.mark.slow
def test_the_command_writes_a_port_that_passes_as_a_users_own(tmp_path):
    model, out = net(tmp_path), tmp_path / "port.py"
    done = epochbench("port", model, "--data", DATA, "--out", out)
    assert done.returncode == 0 and "does the same work" in " ".join(done.stderr.split())
    flags = ["--data", DATA, "--samples", 40, "--device", "cpu", "--json"]
    checked = epochbench(
        "check", "keras_jax", "--torch-model", model, "--keras-model", f"{out}:build", *flags
    )
    assert json.loads(checked.stdout)["work"] == "same"
    out.write_text("mine")
    again = epochbench("port", model, "--out", out)
    assert (again.returncode, out.read_text()) == (2, "mine") and "--force" in again.stderr
    refused = epochbench(
        "port",
        net(tmp_path, "InstanceNorm2d(4, track_running_stats=True)"),
        "--out",
        out,
        "--force",
    )
    assert (refused.returncode, out.read_text()) == (
        1,
        "mine",
    ) and "running statistics" in refused.stderr


@pytest.mark.parametrize("victim", ["link.py", "settings.py", "a.csv", "a.h5"])
def test_force_replaces_no_file_that_was_read(victim, tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets" / "small.py").write_text(
        "from torch import nn\nexec(open('settings.py').read())\n"
        "def build():\n    return nn.Linear(2, WIDTH)\n"
    )
    (tmp_path / "link.py").symlink_to("nets/small.py")
    (tmp_path / "settings.py").write_text("WIDTH = 2")
    (tmp_path / "a.h5").write_text("weights")
    (tmp_path / "a.csv").write_text("a,b,label\n" + "0.5,1.5,0\n1.5,0.2,1\n" * 8)
    before = (tmp_path / victim).read_text()
    flags = ["--data", "a.csv", "--out", victim, "--force"]
    done = epochbench("port", "nets.small:build", *flags, cwd=tmp_path)
    assert (done.returncode, (tmp_path / victim).read_text()) == (2, before)
    assert ("no Python file" if victim == "a.h5" else "being read") in done.stderr


def test_a_check_without_a_port_does_not_pass(tmp_path):
    flags = ["--port", "--data", DATA, "--samples", 40, "--device", "cpu"]
    done = epochbench(
        "check",
        "--torch-model",
        net(tmp_path, "InstanceNorm2d(4, track_running_stats=True)"),
        *flags,
    )
    assert done.returncode == 1 and "no port could be written" in done.stderr


def test_channel_dropout_becomes_one_product_and_translates_back(tmp_path):
    model = port_pair("torch", parse_function(net(tmp_path, "Dropout2d(0.3)"), "The model"))
    port = model.code["keras"]
    assert not port.mismatch and "SharedDropout(0.3, (None, 1, 1, None)" in port.source.text
    assert not port.host_work, "Keras' slow path draws a seed on the host"
    assert "nn.Dropout2d(0.3)" in checked_port(
        "keras", saved(port.source.text, tmp_path / "port.py")
    )
    (tmp_path / "net.py").unlink()
    assert_ruff_passes(tmp_path)
