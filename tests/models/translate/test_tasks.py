"""U-Nets, recurrent layers and embeddings, there and back."""

import pytest

from suite.models.translate.translating import OTHER_API
from tests.data.files import read
from tests.data.tasks import arrays
from tests.models.task_models import PAIRS
from tests.models.translate.translating import assert_ruff_passes, checked_port, port_pair, saved
from tests.parity.inspecting import function

FLAGS = {"tokens": {"inputs": "tokens"}, "tagged": {"inputs": "tokens", "task": "segmentation"}}


def there_and_back(api, build, data, folder):
    there = checked_port(api, build, data)
    back = checked_port(OTHER_API[api], saved(there, folder / f"from_{api}.py"), data)
    saved(back, folder / f"back_to_{api}.py")
    return there + back


@pytest.mark.parametrize("kind", PAIRS)
def test_each_tasks_model(kind, images, tmp_path):
    data = read(arrays(kind, images), **FLAGS.get(kind, {}))
    there_and_back("torch", PAIRS[kind][0], data, tmp_path)
    text = there_and_back("keras", PAIRS[kind][1], data, tmp_path)
    assert not any(word in text for word in ("ermute", "return_sequences"))
    assert_ruff_passes(tmp_path)


def in_torch(make):
    def build():
        from torch import nn

        return nn.Sequential(make(nn), nn.Flatten(), nn.LazyLinear(10))

    return build


def in_keras(make):
    def build(input_shape):
        from keras import Input, Sequential, layers

        return Sequential([Input(input_shape), make(layers), layers.Flatten(), layers.Dense(10)])

    return build


def recurrent(layer, take):
    def call(self, x, *parameters):
        return take(*self.inner(x if layer.batch_first else x.transpose(0, 1)))

    module = function(call)
    module.inner = layer
    return module


def both_ways(states):
    import torch

    return torch.cat([states[-2], states[-1]], 1)


@pytest.mark.parametrize(
    ("shape", "make"),
    [
        ("5x6x3", lambda nn: nn.ConvTranspose2d(3, 2, 3, 2, 1, output_padding=1)),
        ("5x6x3", lambda nn: nn.ConvTranspose2d(3, 2, (4, 3), (2, 1), 1, bias=False)),
        ("5x6x3", lambda nn: nn.Upsample(scale_factor=2, mode="bilinear")),
        ("5x6x3", lambda nn: nn.UpsamplingBilinear2d(scale_factor=2)),
        ("7x3", lambda nn: recurrent(nn.LSTM(3, 4, 2, dropout=0.3), lambda y, s: s[0][-1])),
        ("7x3", lambda nn: recurrent(nn.GRU(3, 4), lambda y, s: s.squeeze(0) + y.mean(0))),
        (
            "7x3",
            lambda nn: recurrent(nn.GRU(3, 4, 2, bidirectional=True), lambda y, s: both_ways(s)),
        ),
    ],
)
def test_torchs_variants(shape, make, tmp_path):
    data = read(f"synthetic:{shape}:10", samples=8, inputs="sequence" if shape == "7x3" else None)
    there_and_back("torch", in_torch(make), data, tmp_path)


@pytest.mark.parametrize(
    ("shape", "make"),
    [
        ("5x6x3", lambda layers: layers.Conv2DTranspose(2, 3, 2, "same", activation="relu")),
        ("5x6x3", lambda layers: layers.Conv2DTranspose(2, 5, 2, "same")),
        ("7x3", lambda layers: layers.Bidirectional(layers.LSTM(4))),
        ("7x3", lambda layers: layers.Bidirectional(layers.GRU(4, use_bias=False))),
    ],
)
def test_keras_variants(shape, make, tmp_path):
    data = read(f"synthetic:{shape}:10", samples=8, inputs="sequence" if shape == "7x3" else None)
    there_and_back("keras", in_keras(make), data, tmp_path)


@pytest.mark.parametrize(
    ("build", "what"),
    [
        (
            in_torch(lambda nn: recurrent(nn.LSTM(3, 4, proj_size=2), lambda y, s: y[0])),
            "projection",
        ),
        (in_keras(lambda layers: layers.LSTM(4, dropout=0.2)), "LSTM with these settings"),
        (in_keras(lambda layers: layers.GRU(4, go_backwards=True)), "GRU with these settings"),
    ],
)
def test_other_recurrent_layers_are_named(build, what):
    api = "torch" if "in_torch" in build.__qualname__ else "keras"
    data = read("synthetic:7x3:10", samples=8, inputs="sequence")
    assert what in port_pair(api, build, data).untranslated
