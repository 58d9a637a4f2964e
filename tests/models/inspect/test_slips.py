"""Two ports that differ, each in one way."""

import re

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.parity import realistic as r
from tests.parity.inspecting import (
    function,
    in_keras,
    in_torch,
    noise,
    nothing,
    small,
    verdict,
    with_,
)
from tests.parity.inspecting import keras_function as custom


def checkpointed(nn):
    layer = function(lambda m, x, *_: checkpoint(m.inner, x, use_reentrant=False))
    layer.inner = nn.Sequential(nn.Conv2d(6, 6, 3), nn.Tanh())
    return [layer]


def shortcut(nn):
    layer = function(lambda m, x, *_: x + m.inner(x))
    layer.inner = nn.Conv2d(6, 6, 3, padding=1)
    return [layer]


def conv(k, **settings):
    return [k.Conv2D(6, 3, name="it", **settings)]


def plain_conv(nn):
    return [nn.Conv2d(6, 6, 3)]


DIFFERENT = {
    r"torch runs layer 1 \(GELU\).*Keras it \(MaxPooling2D\)": small(
        lambda nn: [nn.GELU()],
        lambda k: [k.MaxPooling2D(3, 1, "same", name="it"), k.Activation("gelu")],
    ),
    r"\(ReLU6\).* it \(ReLU\).*relu6 and relu": small(
        lambda nn: [nn.ReLU6()], lambda k: [k.ReLU(name="it")]
    ),
    r"torch runs layer 1 \(AlphaDropout\).*\(Dropout\)": small(
        lambda nn: [nn.AlphaDropout(0.2)], lambda k: [k.Dropout(0.2)]
    ),
    r"\(ConvTranspose2d\).*padding is \(1, 1\) in torch and same": small(
        lambda nn: [nn.ConvTranspose2d(6, 4, 3, 2, 1, 1)],
        lambda k: [k.Conv2DTranspose(4, 3, 2, "same")],
    ),
    r"after layer 1.inner.*add in layer 1 \(Custom\).*Keras nothing": small(
        shortcut, lambda k: conv(k, padding="same")
    ),
    r"layer 1 \(GELU\).*tanh.* it \(Activation\)": small(
        lambda nn: [nn.GELU("tanh")], lambda k: [k.Activation("gelu", name="it")]
    ),
    r"\(LeakyReLU\).*0\.01.* it \(LeakyReLU\).*0\.3": small(
        lambda nn: [nn.LeakyReLU()], lambda k: [k.LeakyReLU(name="it")]
    ),
    r"layer 2 \(SiLU\).* it \(Conv2D's activation\) \[relu": small(
        lambda nn: [*plain_conv(nn), nn.SiLU()], lambda k: conv(k, activation="relu")
    ),
    r"after layer 0 \(Conv2d\), torch runs layer 1 \(Tanh\)": small(
        lambda nn: [nn.Tanh(), nn.AvgPool2d(2)], lambda k: [k.AveragePooling2D(2)]
    ),
    r"\(AvgPool2d\).*Keras it \(MaxPooling2D\)": small(
        lambda nn: [nn.AvgPool2d(2)], lambda k: [k.MaxPooling2D(name="it")]
    ),
    r"kernel_size=2.* it \(MaxPooling2D\) \[pool_size=\(3, 3\)": small(
        lambda nn: [nn.MaxPool2d(2)], lambda k: [k.MaxPooling2D(3, name="it")]
    ),
    r"\(AvgPool2d\).*\(ReLU\).*Keras .*\(ReLU\).*\(AveragePooling2D\)": small(
        lambda nn: [nn.AvgPool2d(2), nn.ReLU()], lambda k: [k.ReLU(), k.AveragePooling2D(2)]
    ),
    r"torch runs nothing, and Keras it \(Rescaling\)": small(
        nothing, lambda k: [k.Rescaling(0.5, name="it")]
    ),
    r"after last.*nothing, and Keras it \(ReLU\)": (
        in_torch(nothing, lambda nn: [nn.LogSoftmax(1)]),
        in_keras(nothing, lambda k: [k.ReLU(name="it")]),
    ),
    r"^layer 1 \(BatchNorm2d\) in torch.*no counterpart": small(
        lambda nn: [nn.BatchNorm2d(6), *plain_conv(nn)], conv
    ),
    r"^extra \(Conv2D\) in Keras.*no counterpart": small(
        plain_conv, lambda k: [k.Conv2D(6, 1, name="extra"), *conv(k)]
    ),
    r"it \(Conv2D\).*3x3x6x5 in torch and 3x3x6x6": small(lambda nn: [nn.Conv2d(6, 5, 3)], conv),
    r"it \(Conv2D\).*dilation": small(plain_conv, lambda k: conv(k, dilation_rate=2)),
    r"it \(Conv2D\).*padding.*reflect": small(
        lambda nn: [nn.Conv2d(6, 6, 3, padding=1, padding_mode="reflect")],
        lambda k: conv(k, padding="same"),
    ),
    r"\(GroupNorm\).*\(BatchNormalization\).*differ in kind": small(
        lambda nn: [nn.GroupNorm(2, 6)], lambda k: [k.BatchNormalization()]
    ),
    r"\(LayerNorm\).*epsilon is 1e-05 in torch and 0.001": small(
        lambda nn: [nn.Flatten(), nn.LayerNorm(864)],
        lambda k: [k.Flatten(), k.LayerNormalization()],
    ),
    r"\(BatchNorm2d\).*mode is True in torch": small(
        lambda nn: [nn.BatchNorm2d(6, 1e-3, 0.01).requires_grad_(False)],
        lambda k: [k.BatchNormalization(trainable=False)],
    ),
    r"it \(Conv2D\) in Keras has a regulariser on its bias \(L1\)": small(
        plain_conv, lambda k: conv(k, bias_regularizer="l1")
    ),
    r"it \(Conv2D\).*activity regulariser": small(
        plain_conv, lambda k: conv(k, activity_regularizer="l2")
    ),
    r"it \(Conv2D\).*constraint on its kernel \(MaxNorm\)": small(
        plain_conv, lambda k: conv(k, kernel_constraint="max_norm")
    ),
    r"custom \(Custom\).*add_loss": small(
        nothing, lambda k: [custom(lambda k, m, x, t: m.add_loss(k.ops.mean(x) * 1e-9) or x)]
    ),
    r"^layer 1 .* in torch has a weight that is computed": small(
        lambda nn: [nn.utils.parametrizations.spectral_norm(*plain_conv(nn))], conv
    ),
    r"it \(ReLU\) in Keras computes in float64, and layer 1 \(ReLU\) in torch": small(
        lambda nn: [nn.ReLU()], lambda k: [k.ReLU(name="it", dtype="float64")]
    ),
    r"it \(Conv2D\) in Keras computes in bfloat16": small(
        plain_conv, lambda k: conv(k, dtype="mixed_bfloat16")
    ),
    r"layer 1 \(Custom\) in torch computes in float64": small(
        lambda nn: [function(lambda m, x: x.double().tanh().float())],
        lambda k: [k.Activation("tanh")],
    ),
    r"1.inner.* runs again in the backward pass, in torch alone": small(
        checkpointed, lambda k: conv(k, activation="tanh")
    ),
    r"forward passes do different amounts of arithmetic": small(
        lambda nn: [function(lambda m, x: x + 0 * (x @ x))], nothing
    ),
    r"first/bias in Keras get different gradients": small(
        lambda nn: [function(lambda m, x: x.detach())], nothing
    ),
    r"96 .*\(Dropout2d\).* 13,824 .* it \(Dropout\)": small(
        lambda nn: [nn.Dropout2d(0.3)], lambda k: [k.Dropout(0.3, name="it")]
    ),
    r"13,824 .*layer 1 \(Dropout\).* 3,456 .* it \(Dropout\)": small(
        lambda nn: [nn.Dropout(0.3), nn.MaxPool2d(2)],
        lambda k: [k.MaxPooling2D(), k.Dropout(0.3, name="it")],
    ),
    r"\(Dropout\).*\(GELU\).*Keras .*\(Activation\).* it \(Dropout\)": small(
        lambda nn: [nn.Dropout(0.3), nn.GELU()],
        lambda k: [k.Activation("gelu"), k.Dropout(0.3, name="it")],
    ),
    r"after layer 0 \(Conv2d\), torch runs layer 1 \(Dropout\).*nothing": small(
        lambda nn: [nn.Dropout(0.3), *plain_conv(nn)], lambda k: [*conv(k), k.Dropout(0.3)]
    ),
    r"torch runs nothing, and Keras it \(Dropout\)": small(
        lambda nn: [function(lambda m, x: F.dropout(x, 0.3, training=False))],
        lambda k: [k.Dropout(0.3, name="it")],
    ),
    r"it \(RandomFlip\)": small(nothing, lambda k: [k.RandomFlip("horizontal", name="it")]),
    r"layer 1 \(Custom\).*\(GaussianNoise\)": small(
        lambda nn: [noise(0.1)], lambda k: [k.GaussianNoise(0.2)]
    ),
    r"layer 1 \(Dropout\).*\(GaussianDropout\)": small(
        lambda nn: [nn.Dropout(0.3)], lambda k: [k.GaussianDropout(0.3)]
    ),
    r"self_attn \(MultiheadAttention\).*dropout": (
        r.torch_vit,
        with_(r.keras_vit, attention_dropout=0.2),
    ),
    r"attention0.*heads is 4 in torch and 2": (r.torch_vit, with_(r.keras_vit, heads=2)),
    r"attention0.*256 in torch and 1024": (r.torch_vit, with_(r.keras_vit, key_dim=16)),
    r"attention0.*masks": (r.torch_vit, with_(r.keras_vit, causal=True)),
    r"embedding.*\(Embedding\) in Keras.* has no counterpart.*parameters number": (
        with_(r.torch_vit, positions=False),
        r.keras_vit,
    ),
    r"cat in the model \(Unet\).*join \(Concatenate\)": (
        r.torch_unet,
        with_(r.keras_unet, swapped=True),
    ),
    r"\(PReLU\).*shape is 4 in torch and 3136": (
        r.torch_unet,
        with_(r.keras_unet, shared_axes=None),
    ),
    r"\(GroupNorm\).*groups is 2 in torch and 4": (r.torch_unet, with_(r.keras_unet, groups=4)),
    r"other random numbers.*upper \(LSTM\) in Keras": (
        r.torch_lstm,
        with_(r.keras_lstm, between=0.0, dropout=0.2),
    ),
    r"upper \(GRU\).*reset_after": (
        with_(r.torch_lstm, kind="GRU"),
        with_(r.keras_lstm, kind="GRU", reset_after=False),
    ),
    r"lower \(LSTM\).*axes": (with_(r.torch_lstm, batch_first=False), r.keras_lstm),
    r"torch runs indexing in the model \(Reader\)": (with_(r.torch_lstm, step=0), r.keras_lstm),
    # A layer that cannot be paired does not hide what can still be seen.
    r"after the input, torch runs layer 0 \(Tanh\)": (
        lambda: torch.nn.Sequential(torch.nn.Tanh(), r.torch_attention_by_hand(fused=True)),
        r.keras_attention,
    ),
    r"hidden \(Dense's activation\).*elu and relu": (
        with_(r.torch_attention_by_hand, fused=True, activation="elu"),
        r.keras_attention,
    ),
    r"differ in kind, and the parameters number": (
        with_(r.torch_attention_by_hand, fused=True, hidden=29),
        r.keras_attention,
    ),
}


@pytest.mark.parametrize("wanted", DIFFERENT)
def test_a_slip_is_refused_and_named_at_its_own_layer(wanted):
    found = verdict(*DIFFERENT[wanted])
    assert re.search(wanted, found) and not found.startswith("comparable"), found
