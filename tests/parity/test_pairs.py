"""Two ports of one model: the same, comparable or different, and where."""

import re

import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.parity import realistic as r
from tests.parity.inspecting import function, in_keras, in_torch, inspect, verdict, with_
from tests.parity.inspecting import keras_function as custom


def nothing(layers):
    return []


def small(ours, theirs):
    return in_torch(ours), in_keras(theirs)


def gelu_by_hand(layer, x):
    return x * (1 + torch.erf(x / 2**0.5)) / 2


def drop_path(layer, x):
    return x * (torch.rand(len(x), 1, 1, 1) > 0.2) / 0.8 if layer.training else x


def noise(deviation):
    return function(lambda m, x: x + deviation * torch.randn_like(x) if m.training else x)


def checkpointed(nn):
    layer = function(lambda m, x, *_: checkpoint(m.inner, x, use_reentrant=False))
    layer.inner = nn.Sequential(nn.Conv2d(6, 6, 3), nn.Tanh())
    return [layer]


def shortcut(nn):
    layer = function(lambda m, x, *_: x + m.inner(x))
    layer.inner = nn.Conv2d(6, 6, 3, padding=1)
    return [layer]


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


def conv(k, **settings):
    return [k.Conv2D(6, 3, name="it", **settings)]


def plain_conv(nn):
    return [nn.Conv2d(6, 6, 3)]


DIFFERENT = {
    r"\(ReLU6\).* it \(ReLU\).*different activations": small(
        lambda nn: [nn.ReLU6()], lambda k: [k.ReLU(name="it")]
    ),
    r"\(AlphaDropout\).*\(Dropout\).*drop differently": small(
        lambda nn: [nn.AlphaDropout(0.2)], lambda k: [k.Dropout(0.2)]
    ),
    r"\(ConvTranspose2d\).*padding.*Cropping2D": small(
        lambda nn: [nn.ConvTranspose2d(6, 4, 3, 2, 1, 1)],
        lambda k: [k.Conv2DTranspose(4, 3, 2, "same")],
    ),
    r"^add in layer 1 \(Custom\) in torch, after layer 1.inner.*no counterpart": small(
        shortcut, lambda k: conv(k, padding="same")
    ),
    r"layer 1 \(GELU\).* it \(Activation\).*variants.*tanh": small(
        lambda nn: [nn.GELU("tanh")], lambda k: [k.Activation("gelu", name="it")]
    ),
    r"\(LeakyReLU\).* it \(LeakyReLU\).*0\.01.*0\.3": small(
        lambda nn: [nn.LeakyReLU()], lambda k: [k.LeakyReLU(name="it")]
    ),
    r"layer 2 \(SiLU\).* it \(Conv2D's activation\).*different activations": small(
        lambda nn: [*plain_conv(nn), nn.SiLU()], lambda k: conv(k, activation="relu")
    ),
    r"^layer 1 \(Tanh\) in torch, after layer 0 \(Conv2d\), has no counterpart": small(
        lambda nn: [nn.Tanh(), nn.AvgPool2d(2)], lambda k: [k.AveragePooling2D(2)]
    ),
    r"\(AvgPool2d\).* it \(MaxPooling2D\).*the average, and one the maximum": small(
        lambda nn: [nn.AvgPool2d(2)], lambda k: [k.MaxPooling2D(name="it")]
    ),
    r"\(MaxPool2d\).* it \(MaxPooling2D\).*window, stride or padding": small(
        lambda nn: [nn.MaxPool2d(2)], lambda k: [k.MaxPooling2D(3, name="it")]
    ),
    r"\(AvgPool2d\).*\(ReLU\).*another order": small(
        lambda nn: [nn.AvgPool2d(2), nn.ReLU()], lambda k: [k.ReLU(), k.AveragePooling2D(2)]
    ),
    r"^it \(Rescaling\) in Keras.*no counterpart": small(
        nothing, lambda k: [k.Rescaling(0.5, name="it")]
    ),
    r"^it \(ReLU\) in Keras, after last.*no counterpart": (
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
    r"\(LayerNorm\).*epsilon: 1e-05 in torch and 0.001": small(
        lambda nn: [nn.Flatten(), nn.LayerNorm(864)],
        lambda k: [k.Flatten(), k.LayerNormalization()],
    ),
    r"\(BatchNorm2d\).*only in torch does it normalise by the batch": small(
        lambda nn: [nn.BatchNorm2d(6, 1e-3, 0.01).requires_grad_(False)],
        lambda k: [k.BatchNormalization(trainable=False)],
    ),
    r"it \(Conv2D\) in Keras has a regulariser on its bias \(L1\), which layer 1": small(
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
    r"first \(Conv2D\).*gradients.*layer 1 \(Custom\) stops them in torch": small(
        lambda nn: [function(lambda m, x: x.detach())], nothing
    ),
    r"\(Dropout2d\).* it \(Dropout\).*6 and 864.*whole channel": small(
        lambda nn: [nn.Dropout2d(0.3)], lambda k: [k.Dropout(0.3, name="it")]
    ),
    r"layer 1 \(Dropout\).* it \(Dropout\).*864 and 216.*changes the size": small(
        lambda nn: [nn.Dropout(0.3), nn.MaxPool2d(2)],
        lambda k: [k.MaxPooling2D(), k.Dropout(0.3, name="it")],
    ),
    r"it \(Dropout\).*only in torch does it come before the activation": small(
        lambda nn: [nn.Dropout(0.3), nn.GELU()],
        lambda k: [k.Activation("gelu"), k.Dropout(0.3, name="it")],
    ),
    r"different places: after layer 0 \(Conv2d\) in torch and after it \(Conv2D\)": small(
        lambda nn: [nn.Dropout(0.3), *plain_conv(nn)], lambda k: [*conv(k), k.Dropout(0.3)]
    ),
    r"it \(Dropout\).*dropout of layer 1 \(Custom\) in torch is never on": small(
        lambda nn: [function(lambda m, x: F.dropout(x, 0.3, training=False))],
        lambda k: [k.Dropout(0.3, name="it")],
    ),
    r"it \(RandomFlip\).*nothing in torch does": small(
        nothing, lambda k: [k.RandomFlip("horizontal", name="it")]
    ),
    r"\(GaussianNoise\).*differ in strength": small(
        lambda nn: [noise(0.1)], lambda k: [k.GaussianNoise(0.2)]
    ),
    r"\(GaussianDropout\).*only Keras draws from a normal": small(
        lambda nn: [nn.Dropout(0.3)], lambda k: [k.GaussianDropout(0.3)]
    ),
    r"self_attn \(MultiheadAttention\).*dropout rate: 0.1 in torch and 0.2": (
        r.torch_vit,
        with_(r.keras_vit, attention_dropout=0.2),
    ),
    r"attention0.*heads: 4 in torch and 2": (r.torch_vit, with_(r.keras_vit, heads=2)),
    r"attention0.*key_dim must be": (r.torch_vit, with_(r.keras_vit, key_dim=16)),
    r"attention0.*a mask": (r.torch_vit, with_(r.keras_vit, causal=True)),
    r"embeddings of .*\(Embedding\) in Keras has no counterpart.*parameters number": (
        with_(r.torch_vit, positions=False),
        r.keras_vit,
    ),
    r"cat in the model \(Unet\).*join \(Concatenate\).*different orders": (
        r.torch_unet,
        with_(r.keras_unet, swapped=True),
    ),
    r"\(PReLU\).*shared_axes": (r.torch_unet, with_(r.keras_unet, shared_axes=None)),
    r"\(GroupNorm\).*groups: 2 in torch and 4": (r.torch_unet, with_(r.keras_unet, groups=4)),
    r"upper \(LSTM\) in Keras has dropout, which torch cannot match": (
        r.torch_lstm,
        with_(r.keras_lstm, between=0.0, dropout=0.2),
    ),
    r"upper \(GRU\).*reset_after": (
        with_(r.torch_lstm, kind="GRU"),
        with_(r.keras_lstm, kind="GRU", reset_after=False),
    ),
    r"lower \(LSTM\).*batch_first": (with_(r.torch_lstm, batch_first=False), r.keras_lstm),
    r"^indexing in the model \(Reader\)": (with_(r.torch_lstm, step=0), r.keras_lstm),
    # A layer that cannot be paired does not hide what can still be seen.
    r"hidden \(Dense's activation\).*elu\(alpha=1.0\) and relu": (
        with_(r.torch_attention_by_hand, fused=True, activation="elu"),
        r.keras_attention,
    ),
    r"divide their weights differently, and the parameters number": (
        with_(r.torch_attention_by_hand, fused=True, hidden=29),
        r.keras_attention,
    ),
}


@pytest.mark.parametrize("wanted", DIFFERENT)
def test_a_slip_is_named_at_its_own_layer_with_its_cause(wanted):
    found = verdict(*DIFFERENT[wanted])
    assert re.search(wanted, found) and not found.startswith("comparable"), found


COMPARABLE = {
    r"\(EinsumDense\), whose meaning is not known": small(
        lambda nn: [nn.Flatten(), nn.Linear(864, 8), function(lambda m, x: x * x.sigmoid())],
        lambda k: [k.Flatten(), k.EinsumDense("ab,bc->ac", 8, "silu", "c")],
    ),
    r"qkv.0 \(Linear\).*attention \(MultiHeadAttention\).*divide their weights": (
        with_(r.torch_attention_by_hand, fused=True),
        r.keras_attention,
    ),
    r"the parameter 1.w0 of layer 1 \(Custom\) in torch has no counterpart": small(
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
