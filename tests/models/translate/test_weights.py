"""Weights travel: into every contender, into a port's file, and as distributions into its code."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import suite
from suite import BadInput
from suite.contract.registry import implementation
from suite.models.code import keras_model, torch_model
from suite.models.code.freezing import frozen_names
from suite.models.translate.initializers import distribution
from suite.models.weights import initial_weights
from suite.plan.model_flags import named_model
from suite.workers.bootstrap import start
from tests.running import examining_here, plan

TORCH_NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 7, 7), nn.BatchNorm2d(8), nn.ReLU())
        self.stem[1].running_mean.normal_()
        self.rnn = nn.LSTM(8, 6, batch_first=True)
        self.wide, self.head = nn.Linear(128, 64), nn.Linear(70, 10)
        nn.init.kaiming_normal_(self.wide.weight)
        nn.init.constant_(self.head.bias, 0.25)

    def forward(self, x):
        x = self.stem(x)
        steps = self.rnn(x.flatten(2).mT)[0]
        return {"logits": self.head(torch.cat([steps[:, -1], self.wide(x.flatten(1))], 1))}
"""
KERAS_NET = """
import keras
from keras import layers

def Net():
    norm = layers.BatchNormalization(moving_mean_initializer="normal")
    stem = [layers.Conv2D(8, 7, 7, name="stem"), norm, layers.Reshape((16, 8))]
    steps = [kind(8, return_sequences=True) for kind in (layers.LSTM, layers.GRU)]
    wide = layers.Dense(64, kernel_initializer="he_normal", name="wide")
    head = layers.Dense(10, bias_initializer=keras.initializers.Constant(0.25), name="head")
    return keras.Sequential([keras.Input((28, 28, 1)), *stem, *steps, layers.Flatten(), wide, head])
"""


@pytest.fixture(autouse=True)
def in_process():
    with examining_here():
        yield


def predictions(model, x):
    import keras

    if isinstance(model, keras.Model):
        return model(x).detach().numpy()
    result = model.eval()(torch.tensor(x).permute(0, 3, 1, 2))
    return (result["logits"] if isinstance(result, dict) else result).detach().numpy()


@pytest.mark.parametrize("api", ["torch", "keras"])
def test_a_port_gives_the_originals_outputs_and_starts_like_it(api, tmp_path, sample):
    (tmp_path / "net.py").write_text(TORCH_NET if api == "torch" else KERAS_NET)
    suite.port(f"{tmp_path}/net.py:Net", tmp_path / "port.py", False)
    planned = plan(
        "pure_torch", "keras_torch", port=True, **{f"{api}_model": f"{tmp_path}/net.py:Net"}
    )
    workload, x = planned.workload, sample.read_batch([0, 1, 2]).x
    builder = torch_model if api == "torch" else keras_model
    wanted = predictions(builder.build(workload.code(api).source), x)

    build = runpy.run_path(str(tmp_path / "port.py"))["build"]
    assert np.allclose(predictions(build(str(tmp_path / "port.safetensors")), x), wanted, atol=1e-5)
    for contender in planned.contenders:
        _, trainer = start(contender.implementation, workload, "cpu", contender.options)
        trainer = trainer(workload, "cpu", contender.options)
        own = implementation(contender.implementation).api
        trainer.set_weights(initial_weights(workload.model, 0, own))
        assert np.allclose(trainer.predict(x), wanted, atol=1e-5), contender.name
    assert all(isinstance(origin.values, Path) for origin in workload.model.origins.values())

    fresh = build()
    layers = [fresh.get_layer(n) if api == "torch" else getattr(fresh, n) for n in ("wide", "head")]
    kernel = layers[0].kernel.value if api == "torch" else layers[0].weight
    assert kernel.std().item() == pytest.approx((2 / 128) ** 0.5, rel=0.05)
    assert (getattr(layers[1].bias, "value", layers[1].bias) == 0.25).all()

    (tmp_path / "port.py").unlink()
    with pytest.raises(BadInput, match=r"port\.safetensors exists"):
        suite.port(f"{tmp_path}/net.py:Net", tmp_path / "port.py", False)


@pytest.mark.parametrize("content", [safetensors.numpy.save({"a": np.ones(2)}), b"cut off"])
def test_force_never_replaces_a_checkpoint_of_the_ports_name(content, tmp_path):
    (checkpoint := tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(BadInput, match=r"model\.safetensors, which port did not write"):
        suite.port("torchvision:resnet18", tmp_path / "model.py", True)
    assert checkpoint.read_bytes() == content


@given(st.integers(0, 1000), st.floats(0.01, 10), st.integers(30, 90))
def test_a_distribution_is_recognised_from_its_values(seed, scale, side):
    torch.manual_seed(seed)
    fillers = {
        "uniform": lambda t: nn.init.uniform_(t, -scale, scale),
        "normal": lambda t: nn.init.normal_(t, 0, scale),
        "trunc_normal": lambda t: nn.init.trunc_normal_(t, 0, scale, -2 * scale, 2 * scale),
        "orthogonal": lambda t: nn.init.orthogonal_(t, scale),
        "constant": lambda t: nn.init.constant_(t, scale),
    }
    for kind, fill in fillers.items():
        found, numbers = distribution(fill(torch.empty(side, 60)).numpy())
        assert (found, numbers[-1]) == (kind, pytest.approx(scale, rel=0.06))


NAMES = ["stem.0.weight", "stem.1.weight", "stem2.weight", "head.weight"]


@pytest.mark.parametrize(
    ("patterns", "frozen"),
    [("stem", [0, 1]), ("stem*", [0, 1, 2]), ("!head", [0, 1, 2]), ("stem*, !stem.1", [0, 2])],
)
def test_patterns_name_layers_with_all_inside_them(patterns, frozen):
    assert frozen_names(NAMES, patterns) == {NAMES[number] for number in frozen}


@pytest.mark.parametrize("api", ["torch", "keras"])
def test_freezing_reaches_both_ports(api, tmp_path):
    (tmp_path / "net.py").write_text(TORCH_NET if api == "torch" else KERAS_NET)
    flags = {f"{api}_model": f"{tmp_path}/net.py:Net", "port": True}
    model = plan("pure_torch", "keras_torch", freeze="!head", **flags).workload.model
    assert not any(code.mismatch for code in model.code.values())
    in_torch = torch_model.build(model.code["torch"].source).train()
    trained = [name for name, p in in_torch.named_parameters() if p.requires_grad]
    assert trained == ["head.weight", "head.bias"]
    assert not any(m.training for m in in_torch.modules() if isinstance(m, nn.BatchNorm2d))
    in_keras = keras_model.build(model.code["keras"].source)
    assert [v.path.split("/")[-2] for v in in_keras.trainable_weights] == ["head"] * 2
    with pytest.raises(BadInput, match=r"'tail' matches no layer.*stem.*head"):
        plan("pure_torch", "keras_torch", freeze="tail", **flags)


def test_torchvisions_weights_load_without_a_head_and_never_as_code(tmp_path, monkeypatch, capsys):
    import torchvision

    from suite.models.code.catalogs import CATALOGS

    named_model("torchvision:squeezenet1_1.default")
    assert "downloads squeezenet1_1.default" in capsys.readouterr().err
    weights = torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    file = tmp_path / "hub" / "checkpoints" / weights.url.rpartition("/")[2]
    file.parent.mkdir(parents=True)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    torch.save(saved := torchvision.models.squeezenet1_1().state_dict(), file)
    own = CATALOGS["torchvision"]("squeezenet1_1.default", (1, 32, 32), 10).state_dict()
    assert torch.equal(own["features.3.squeeze.weight"], saved["features.3.squeeze.weight"])
    assert torch.allclose(own["features.0.weight"], saved["features.0.weight"].sum(1, True))
    torch.save({"object": Path("not weights")}, file)
    with pytest.raises(Exception, match="Weights only"):
        CATALOGS["torchvision"]("squeezenet1_1.default", (1, 32, 32), 10)
