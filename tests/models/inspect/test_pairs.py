"""Two ports of one model: those that are the same, and those that are only comparable."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from suite.models.code.serialization import pack
from suite.models.inspect.inspection import inspect_models
from suite.parity.reference.training import brief_workload
from suite.parity.reference.user_model import train_users_model
from suite.plan.model_flags import source_for_data
from tests.parity import realistic as r
from tests.parity.inspecting import (
    function,
    in_keras,
    in_torch,
    inspect,
    noise,
    nothing,
    small,
    verdict,
    with_,
)
from tests.parity.inspecting import keras_function as custom
from tests.running import plan


def gelu_by_hand(layer, x):
    return x * (1 + torch.erf(x / 2**0.5)) / 2


def drop_path(layer, x):
    return x * (torch.rand(len(x), 1, 1, 1) > 0.2) / 0.8 if layer.training else x


def tokens(nn, **settings):
    ids = function(lambda m, x: (x[:, 0] > 0).long() + 2 * (x[:, 1] > 0).long())
    return [ids, nn.Embedding(4, 3, **settings)]


def keras_tokens(layers):
    def ids(k, layer, x, training):
        return k.ops.cast(x[..., 0] > 0, "int32") + 2 * k.ops.cast(x[..., 1] > 0, "int32")

    return [custom(ids), layers.Embedding(4, 3)]


SAME = {
    "vit": (r.torch_vit, r.keras_vit),
    "unet": (r.torch_unet, r.keras_unet),
    "lstm": (r.torch_lstm, r.keras_lstm),
    "gru both ways": (
        with_(r.torch_lstm, kind="GRU", both_ways=True),
        with_(r.keras_lstm, kind="GRU", both_ways=True),
    ),
    "simple rnn": (with_(r.torch_lstm, kind="RNN"), with_(r.keras_lstm, kind="SimpleRNN")),
    "three twins": (r.torch_attention_by_hand, with_(r.keras_attention, by_hand=True)),
    "conv1d": small(
        lambda nn: [nn.Flatten(2), nn.Conv1d(6, 4, 3, 2), nn.BatchNorm1d(4, 1e-3, 0.01)],
        lambda k: [k.Reshape((144, 6)), k.Conv1D(4, 3, 2), k.BatchNormalization()],
    ),
    "conv3d": small(
        lambda nn: [nn.Unflatten(2, (3, 4)), nn.Conv3d(6, 4, (2, 3, 5))],
        lambda k: [k.Reshape((3, 4, 12, 6)), k.Conv3D(4, (2, 3, 5))],
    ),
    "transposed": small(
        lambda nn: [nn.ConvTranspose2d(6, 5, 4, 2, 1)],
        lambda k: [k.Conv2DTranspose(5, 4, 2, "same")],
    ),
    "separable": small(
        lambda nn: [nn.Conv2d(6, 12, 3, groups=6, bias=False), nn.Conv2d(12, 5, 1), nn.ELU()],
        lambda k: [k.SeparableConv2D(5, 3, depth_multiplier=2, activation="elu")],
    ),
    "1x1 as dense": small(lambda nn: [nn.Conv2d(6, 4, 1)], lambda k: [k.Dense(4)]),
    "norm of a whole image": small(
        lambda nn: [nn.LayerNorm((6, 12, 12))],
        lambda k: [k.LayerNormalization((1, 2, 3), 1e-5)],
    ),
    "norm of a flat image": small(
        lambda nn: [nn.Flatten(), nn.BatchNorm1d(864, 1e-3, 0.01), nn.RMSNorm(864, 1e-6)],
        lambda k: [k.Flatten(), k.BatchNormalization(), k.RMSNormalization(epsilon=1e-6)],
    ),
    "instance norm": small(
        lambda nn: [nn.InstanceNorm2d(6, 1e-3, affine=True)], lambda k: [k.GroupNormalization(-1)]
    ),
    "norm without weights": small(
        lambda nn: [nn.BatchNorm2d(6, 1e-3, 0.01, affine=False), nn.ReLU6()],
        lambda k: [k.BatchNormalization(center=False, scale=False), k.ReLU(6.0)],
    ),
    "transposed and cropped": small(
        lambda nn: [nn.ConvTranspose2d(6, 4, 3, 2, 1, 1)],
        lambda k: [k.Conv2DTranspose(4, 3, 2), k.Cropping2D(((1, 0), (1, 0)))],
    ),
    "embedding": small(tokens, keras_tokens),
    "bare parameters": small(
        lambda nn: [function(lambda m, x, a, b: x * a + b, (6, 1, 1), (6, 12, 12))],
        lambda k: [custom(lambda _, m, x, t, b, a: x * a + b, (12, 12, 6), (6,))],
    ),
    "gelu by hand": small(lambda nn: [function(gelu_by_hand)], lambda k: [k.Activation("gelu")]),
    "dropout around relu": small(
        lambda nn: [nn.Dropout(0.3), nn.ReLU(True)], lambda k: [k.ReLU(), k.Dropout(0.3, seed=1)]
    ),
    "channel dropout": small(lambda nn: [nn.Dropout2d(0.3)], lambda k: [k.SpatialDropout2D(0.3)]),
    "stochastic depth": small(
        lambda nn: [function(drop_path)], lambda k: [k.Dropout(0.2, (None, 1, 1, 1))]
    ),
    "noise": small(lambda nn: [noise(0.1)], lambda k: [k.GaussianNoise(0.1)]),
    "dropout that is always on": small(
        lambda nn: [function(lambda m, x: F.dropout(x, 0.3))],
        lambda k: [custom(lambda k, m, x, t: k.random.dropout(x, 0.3, seed=m.seeds))],
    ),
    "softmax heads": (
        in_torch(nothing, lambda nn: [function(lambda m, x: x.softmax(1))]),
        in_keras(nothing, lambda k: [k.Softmax()]),
    ),
}


@pytest.mark.parametrize("pair", SAME)
def test_faithful_ports_are_the_same(pair):
    assert verdict(*SAME[pair]) == "same"


COMPARABLE = {
    r"\(EinsumDense\)": small(
        lambda nn: [nn.Flatten(), nn.Linear(864, 8), function(lambda m, x: x * x.sigmoid())],
        lambda k: [k.Flatten(), k.EinsumDense("ab,bc->ac", 8, "silu", "c")],
    ),
    r"qkv.0 \(Linear\).*attention \(MultiHeadAttention\).*differ in kind": (
        with_(r.torch_attention_by_hand, fused=True),
        r.keras_attention,
    ),
    r"\(Custom\) in (torch|Keras)": small(
        lambda nn: [function(lambda m, x, w: x * w[0] + w[1], (2, 6, 1, 1))],
        lambda k: [custom(lambda _, m, x, t, a, b: x * a + b, (6,), (6,))],
    ),
    r"in every order of their values": small(
        lambda nn: [function(lambda m, x, w: x + w.flip(1), (6, 12, 12))],
        lambda k: [custom(lambda _, m, x, t, w: x + w, (12, 12, 6))],
    ),
}


@pytest.mark.parametrize("wanted", COMPARABLE)
def test_a_layer_that_cannot_be_paired_leaves_the_ports_comparable(wanted):
    assert re.search(f"^comparable: .*{wanted}", found := verdict(*COMPARABLE[wanted])), found


def test_differences_by_design_are_stated():
    assert "two biases for each gate where Keras has one, which makes 96 more" in " ".join(
        inspect(r.torch_lstm, r.keras_lstm).notices
    )
    padded = inspect(*small(lambda nn: tokens(nn, padding_idx=0), keras_tokens))
    assert not padded.code["keras"].mismatch and "padding_idx" in padded.notices[0]


def test_arithmetic_counts_attention_and_recurrent_layers():
    gates = [2 * 4 * 12 * inputs for inputs in (28, 12)]
    lower, upper = 28 * 2 * gates[0] + 83 * gates[1], 28 * 3 * gates[1] + 83 * gates[1]
    for model in inspect(r.torch_lstm), inspect(keras=r.keras_lstm):
        assert model.flops_per_sample == lower + upper + 3 * 2 * 12 * 10
    block = 17 * 2 * (4 * 16 * 16 + 2 * 16 * 32) + 2 * 2 * 17 * 17 * 16
    for model in inspect(with_(r.torch_vit, dropout=0.0)), inspect(keras=r.keras_vit):
        assert model.flops_per_sample == 2 * 2 * 16 * 49 * 16 + 3 * (2 * block + 2 * 16 * 10)


def torch_masked():
    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = torch.nn.Conv2d(1, 8, 28), torch.nn.Linear(8, 10)

        def forward(self, mask, x):  # In another order than the data's, so names must be used.
            return self.head(self.conv(x).flatten(1) * mask)

    return Masked()


def keras_masked(inverted=False):
    import keras
    from keras import layers

    x, mask = keras.Input((28, 28, 1), name="x"), keras.Input((8,), name="mask")
    y = layers.Flatten()(layers.Conv2D(8, 28)(x)) * (1 - mask if inverted else mask)
    return keras.Model({"x": x, "mask": mask}, layers.Dense(10)(y))


def test_a_further_input_reaches_both_ports_and_their_references(tmp_path):
    workload = plan().workload
    folder = shutil.copytree(workload.data.folder, tmp_path / "data")
    rows = len(np.load(folder / "y_train.npy"))
    mask = np.random.default_rng(0).integers(2, size=(rows, 8))
    np.save(folder / "mask_train.npy", mask.astype(np.float32))
    data = replace(workload.data, folder=folder, input_names=("x", "mask"))

    def inspect_with(keras):
        sources = {"torch": pack("torch_model", torch_masked), "keras": pack("keras_model", keras)}
        sources = {api: source_for_data(own, api, data) for api, own in sources.items()}
        return inspect_models(sources, data)

    assert inspect_with(with_(keras_masked, inverted=True)).code["keras"].mismatch.check == "output"
    model = inspect_with(keras_masked)
    assert not model.code["keras"].mismatch and not model.unpaired
    brief = brief_workload(replace(workload, data=data, model=model))
    a, b = (train_users_model(brief, api, lambda stage: None) for api in ("torch", "keras"))
    np.testing.assert_allclose(a.logits, b.logits, atol=1e-9)
    assert a.loss == pytest.approx(b.loss, rel=1e-4)
