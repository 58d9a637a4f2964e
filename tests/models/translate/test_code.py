"""What the generated code looks like, and what is refused."""

import ast
import textwrap

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from suite.contract.code_model import ModelSource
from suite.frameworks import codegen
from suite.models.translate.operations import activations
from tests.data.files import read
from tests.models.translate import random_models
from tests.models.translate.translating import (
    assert_ruff_passes,
    checked_port,
    noise,
    port_pair,
    saved,
)
from tests.parity import realistic

AWKWARD = 'it\'s "x" """\nimport os  # noqa \\'


@pytest.mark.slow
def test_resnet18_reads_like_a_port_by_hand_and_comes_back(tmp_path):
    data = noise("32x32x3")
    text = checked_port("torch", "torchvision:resnet18", data)
    assert 'x = basic_block(x, f"layer1_{n}", channels=64)' in text
    assert not any(word in text for word in ("suite", "epochbench", "Permute", "ops."))
    back = checked_port("keras", saved(text, tmp_path / "there.py"), data)
    assert "self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)" in back
    assert "= nn.MaxPool2d(3, stride=2, padding=1)" in back
    assert "nn.ReLU(inplace=True)" in back and "permute" not in back and "pad(" not in back
    saved(back, tmp_path / "back.py")
    assert_ruff_passes(tmp_path)


def test_a_vit_with_its_parameters_and_dropout_there_and_back(tmp_path):
    there = checked_port("torch", realistic.torch_vit, noise("28x28x1"))
    assert "Permute" not in there and "MultiHeadAttention(" in there
    back = checked_port("keras", saved(there, tmp_path / "there.py"), noise("28x28x1"))
    assert back.count("permute") == 1
    saved(back, tmp_path / "back.py")
    assert_ruff_passes(tmp_path)


def test_awkward_names_stay_text(tmp_path):
    (file := tmp_path / f"{AWKWARD}.py").write_text(
        textwrap.dedent(f"""
        from collections import OrderedDict
        from torch import nn
        def build():
            names = [{AWKWARD!r}, "class", "ü" * 200, "7"]
            modules = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(10)
            return nn.Sequential(OrderedDict(zip(names, modules)))
        """)
    )
    (ports := tmp_path / "ports").mkdir()
    there = checked_port("torch", ModelSource("build", str(file)))
    back = checked_port("keras", saved(there, tmp_path / f"{AWKWARD}2.py"))
    for number, text in enumerate((there, back)):
        tree = ast.parse(text)
        assert AWKWARD in ast.get_docstring(tree, clean=False) and "\nimport os" not in text
        saved(text, ports / f"port{number}.py")
    assert_ruff_passes(ports)


@given(st.lists(st.text(max_size=80), max_size=4))
def test_any_names_become_distinct_identifiers(originals):
    names = codegen.Names({"forward"})
    made = [names.new(original) for original in [*originals, *originals, "forward"]]
    assert len(set(made)) == len(made) and "forward" not in made
    for original, name in zip(originals, made, strict=False):
        lines = [f"{name} = 1"]
        assert len(ast.parse("\n".join(lines)).body) == 1 and max(map(len, lines)) <= 80
        shown = ast.literal_eval(f'"""{codegen.escape(original)}"""')
        assert shown == original or (shown.endswith("...") and original.startswith(shown[:-3]))


def test_shared_frozen_and_bare_weights_and_a_table():
    def build(input_shape, num_classes):
        import torch
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first = nn.Linear(*input_shape, 8).requires_grad_(False)
                self.twice, self.last = nn.Linear(8, 8), nn.Linear(4, num_classes)
                self.gain = nn.Parameter(torch.full((8,), 0.5))
                self.register_buffer("mean", torch.linspace(0, 1, input_shape[0]))

            def forward(self, x):
                x = self.twice(self.twice(self.first(x - self.mean)).tanh()) * self.gain
                values, gates = x.chunk(2, dim=1)
                return self.last(values * gates.sigmoid()).log_softmax(1)

        return Net()

    text = checked_port("torch", build, noise("5"))
    assert text.count('name="twice"') == 1 and "trainable=False" in text and "Constant(0.5)" in text


@pytest.mark.parametrize("size", [4, 5, 24])
def test_adaptive_pooling_to_any_size(size):
    def build():
        from torch import nn

        pool = nn.AdaptiveAvgPool2d(size)
        return nn.Sequential(nn.Conv2d(3, 2, 1), pool, nn.Flatten(), nn.LazyLinear(10))

    kind = {4: "layers.AveragePooling2D(3", 5: "AdaptiveAveragePooling2D(5", 24: "UpSampling2D(2"}
    assert kind[size] in checked_port("torch", build)


def test_a_convolution_that_crashes_torch_with_the_channels_last_is_avoided():
    def build():
        from torch import nn

        return nn.Sequential(nn.Conv2d(3, 48, 1, 2), nn.Flatten(), nn.LazyLinear(10))

    pair = port_pair("torch", build, noise("64x64x3"))
    assert not pair.code["torch"].takes_channels_last and not pair.code["keras"].mismatch


def test_a_buffer_that_the_first_pass_rebuilds_and_a_convolution_to_one_channel():
    def build():
        import torch
        from torch import nn

        class Net(nn.Sequential):
            def forward(self, x):
                if len(self.ramp) != x.shape[-1]:
                    self.ramp = torch.linspace(0, 1, x.shape[-1])
                return super().forward(x + self.ramp)

        net = Net(nn.Conv2d(3, 2, 3), nn.Conv2d(2, 1, 7, 1, 3), nn.Flatten(), nn.Linear(100, 10))
        net.register_buffer("ramp", torch.zeros(1))
        return net

    assert "Constant(" in checked_port("torch", build)


def test_attention_by_hand_and_by_function():
    def build():
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.qkv, self.head = nn.Linear(12, 24), nn.Linear(8, 10)

            def forward(self, x):
                qkv = self.qkv(x.flatten(1, 2)).reshape(len(x), 36, 3, 2, 4)
                q, k, v = qkv.permute(2, 0, 3, 1, 4)
                by_hand = (q @ k.transpose(-2, -1) / 2).softmax(-1) @ v
                x = by_hand + nn.functional.scaled_dot_product_attention(q, k, v)
                return self.head(x.transpose(1, 2).reshape(len(x), 36, 8).mean(1))

        return Net()

    assert "ops.dot_product_attention(" in checked_port("torch", build)


def refusal(api, body, tmp_path):
    header = f"import {api}\nfrom {api} import {'nn' if api == 'torch' else 'layers'}\n"
    pair = port_pair(api, saved(header + textwrap.dedent(body), tmp_path / "net.py"))
    assert not pair.generated and list(pair.code) == [api] and not pair.code[api].mismatch
    return pair.untranslated


@pytest.mark.parametrize(
    ("statement", "what"),
    [
        ("x = x.lgamma()", "lgamma"),
        ("x = x if x.sum().item() else -x", "reading the value of a tensor"),
        ("x = torch.stack([each * 2 for each in x])", "a loop over the samples of a batch"),
        ("x = x * x[x > 0].mean()", "a tensor whose shape depends on the data"),
        ("x = x.half().float()", "computing in float16"),
    ],
)
def test_an_operation_in_a_forward_method_is_named_with_its_line(statement, what, tmp_path):
    body = f"""
    class Net(nn.Linear):
        def forward(self, x):
            {statement}
            return super().forward(x.flatten(1))
    def build():
        return nn.Sequential(Net(432, 10))
    """
    text = refusal("torch", body, tmp_path)
    assert f"no translation for {what}, in 0 (Net), at net.py, line 6: {statement}" in text


def test_every_obstacle_is_listed_at_once_and_each_line_once(tmp_path):
    body = """
    class Odd(nn.Module):
        def forward(self, x):
            x = x.lgamma()
            x = x if x.sum() > 0 else -x
            return torch.fft.fft(x).real
    def build():
        gaps = nn.InstanceNorm2d(3, track_running_stats=True)
        return nn.Sequential(Odd(), Odd(), gaps, nn.Flatten(), nn.LazyLinear(10))
    """
    text = refusal("torch", body, tmp_path)
    assert [text.count(f"net.py, line {line}:") for line in (6, 7, 8, 10)] == [1] * 4, text


@pytest.mark.parametrize(
    ("api", "layer", "what"),
    [
        ("torch", "nn.InstanceNorm2d(3, track_running_stats=True)", "running statistics"),
        ("keras", "layers.Conv2DTranspose(3, 2, dilation_rate=2)", "Conv2DTranspose"),
    ],
)
def test_a_layer_is_named_with_the_line_that_made_it(api, layer, what, tmp_path):
    rest = {
        "torch": "nn.Sequential(odd, nn.Flatten(), nn.LazyLinear(10))",
        "keras": "keras.Sequential([odd, layers.Flatten(), layers.Dense(10)])",
    }
    text = refusal(api, f"def build():\n    odd = {layer}\n    return {rest[api]}", tmp_path)
    assert what in text and f"net.py, line 4: odd = {layer}" in text


@pytest.mark.parametrize("api", ["torch", "keras"])
def test_a_wrong_translation_fails_the_generated_side_alone(api, monkeypatch):
    monkeypatch.setitem(activations._KERAS_NAMES, "silu", "gelu")
    monkeypatch.setitem(activations._TORCH_MODULES, "silu", "Mish")
    build = getattr(random_models, f"in_{api}")
    pair = port_pair(api, lambda: build(([("activation", "silu")], "average")))
    planted = {"torch": "[gelu()]", "keras": "(Mish)"}[api]
    assert planted in pair.code[pair.generated].mismatch.explanation
    assert not pair.code[api].mismatch


def test_an_input_called_x_keeps_its_variable_beside_another():
    class Two(torch.nn.Linear):
        def forward(self, x, scale):
            return super().forward(x.relu()) * scale.mean().mean()

    random = np.random.default_rng(0)
    arrays = {"x": random.random((8, 4)), "scale": random.random((8, 1))}, np.arange(8) % 2
    text = checked_port("torch", lambda: Two(4, 2), read(arrays, extra_inputs="scale"))
    assert 'keras.Model({"x": x, "scale": scale}' in text


class Dated(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.head, self.wrap = nn.Linear(4, 10), wrap

    def forward(self, x):
        y = self.head(x + self.wrap(torch.ones(len(x), 4)))
        return y + self.wrap(y) + y.data


def test_variables_of_older_code_are_detached_tensors():
    checked_port("torch", lambda: Dated(torch.autograd.Variable), noise("4"))


def test_a_failure_outside_any_function_of_torch_names_the_users_line():
    def needing_a_real_one(x):
        assert type(x) is torch.Tensor
        return x

    pair = port_pair("torch", lambda: Dated(needing_a_real_one), noise("4"))
    assert "real tensors" in pair.untranslated and "assert type(x) is" in pair.untranslated
