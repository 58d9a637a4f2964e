"""Models that are loaded from a file by name, as on the command line."""

from pathlib import Path

import pytest

from suite import BadInput, run
from suite.contract.code_model import ModelSource
from suite.engine.engine import Engine
from suite.models.inspect.inspection import inspect_models
from tests.data.files import read
from tests.parity import ports
from tests.parity.inspecting import COLOUR
from tests.running import epochbench, plan

PORTS = str(Path(ports.__file__))


def inspect(torch=None, keras=None, **flags):
    code = {
        api: ModelSource(name, PORTS) for api, name in (("torch", torch), ("keras", keras)) if name
    }
    return inspect_models(code, read("sample", samples=200, **flags))


def statuses(*contenders, torch=None, keras=None, **flags):
    models = {
        f"{api}_model": f"{PORTS}:{n}" for api, n in (("torch", torch), ("keras", keras)) if n
    }
    results = Engine().check(plan(*contenders, **models, **flags))
    return {c.name: c.reason or c.status for c in results.contenders}, results


def test_resnet18_and_a_faithful_port_are_the_same():
    model = inspect("torch_resnet18", "keras_resnet18", **COLOUR)
    assert not model.code["keras"].mismatch and not model.unpaired
    assert model.parameters == 11_181_642


@pytest.mark.slow
def test_resnet18_and_a_faithful_port_train_alike():
    found, results = statuses(torch="torch_resnet18", keras="keras_resnet18", **COLOUR)
    assert found == {"pure_torch": "ok", "keras_torch": "ok", "keras_tf": "ok"}
    assert results.work == "same"


@pytest.mark.slow
def test_a_very_deep_network_is_not_failed_for_its_drift():
    assert statuses("pure_torch", torch="torch_resnet50", **COLOUR)[0] == {"pure_torch": "ok"}


@pytest.mark.parametrize(
    ("port", "layer", "cause"),
    [
        ("resnet_same", "layer3.0.conv1", "padding"),
        ("resnet_valid", "layer3.0.conv1", "padding"),
        ("resnet_bias", "layer3.0.conv1", "bias is 0 in torch"),
        ("resnet_epsilon", "layer3.0.bn1", "epsilon"),
        ("resnet_momentum", "layer3.0.bn1", "momentum"),
        ("keras_dropout", "", "rate=0.5"),
        ("keras_no_bias", "hidden", "and 0 in Keras"),
        ("keras_gelu", "", "gelu"),
        ("keras_frozen", "depthwise", "frozen is False in torch"),
        ("keras_normed", "norm", "no counterpart"),
    ],
)
def test_a_slip_is_found_at_its_layer(port, layer, cause):
    resnet = port.startswith("resnet")
    network = inspect(
        "torch_resnet18" if resnet else "torch_small", port, **(COLOUR if resnet else {})
    )
    mismatch = network.code["keras"].mismatch
    assert mismatch.layer == layer and cause in mismatch.explanation


@pytest.mark.parametrize(("port", "permuted"), [("torch_small", True), ("torch_permuting", False)])
def test_twin_branches_and_either_flatten_order_pair(port, permuted):
    code = inspect(port, "keras_small").code
    assert code["keras"].mismatch is None
    (hidden,) = (tensor for tensor in code["keras"].tensors if tensor.shape == (288, 16))
    assert (len(hidden.pieces[0].moves) > 1) == permuted


def test_two_ports_train_alike_and_tuned_drops_what_the_code_cannot_take():
    found, results = statuses(
        "pure_torch:tuned",
        "keras_tf:tuned",
        "keras_tf:layout=channels_first",
        torch="torch_small",
        keras="keras_small",
    )
    assert list(found.values()) == ["ok", "ok", "layout would change layers that your code builds"]
    assert "fails on channels_last" in " ".join(results.warnings)


def test_a_model_that_fixes_its_own_type_runs(tmp_path):
    flags = {"samples": 64, "epochs": 1, "rounds": 1, "device": "cpu", "optimizer": "sgd"}
    (found,) = run(
        "pure_torch", torch_model=f"{PORTS}:torch_normed", out=tmp_path, **flags
    ).contenders
    assert (found.status, found.reason, len(found.trials)) == ("ok", None, 1)


def test_unchecked_times_a_port_that_failed(tmp_path):
    models = ["--torch-model", f"{PORTS}:torch_small", "--keras-model", f"{PORTS}:keras_dropout"]
    flags = ["--samples", 64, "--epochs", 1, "--rounds", 1, "--device", "cpu", "--out", tmp_path]
    done = epochbench("run", "keras_torch", *models, *flags, "--unchecked")
    text = " ".join(done.stdout.split())
    assert text.startswith("UNCHECKED") and "[rate=0.5]" in text
    assert (
        "keras_torch takes" in text and "not proven equal" in (tmp_path / "report.html").read_text()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"torch": "broken"}, r"ZeroDivisionError.*ports.py, line \d+: return 1 / 0"),
        ({"torch": "nothing"}, "returned NoneType"),
        ({"torch": "absent"}, "no function absent"),
        ({"torch": "torch_resnet18"}, "Add --channels 3"),
        ({"keras": "keras_small", "image_size": 40}, "Add --image-size 28"),
        ({"torch": "torch_three_classes"}, "gives 3 values.*10 classes"),
    ],
)
def test_a_model_that_cannot_be_used(arguments, message):
    with pytest.raises(BadInput, match=message):
        inspect(**arguments)


def test_a_contender_needs_its_model():
    with pytest.raises(BadInput, match="Add --keras-model"):
        plan("keras_tf", torch_model=f"{PORTS}:torch_small")
    with pytest.raises(BadInput, match="cannot be this int"):
        run(torch_model=5)
