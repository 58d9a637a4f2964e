"""Any two faithful ports are the same, and any one slip in them is named at its layer."""

from collections import OrderedDict
from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.parity.inspecting import inspect

#: Each kind of layer has variants, as (in torch, in Keras). All keep 4 maps of the same size.
LAYERS = {
    "conv": [
        (
            lambda nn, size=size, bias=bias, step=step: nn.Conv2d(
                4, 4, size, padding="same", bias=bias, dilation=step
            ),
            lambda k, name, size=size, bias=bias, step=step: k.Conv2D(
                4, size, padding="same", use_bias=bias, dilation_rate=step, name=name
            ),
        )
        for size, bias, step in ((3, True, 1), (3, False, 1), (3, True, 2), (5, True, 1))
    ],
    "norm": [
        (
            lambda nn, e=epsilon, m=momentum: nn.BatchNorm2d(4, e, m),
            lambda k, name, e=epsilon, m=momentum: k.BatchNormalization(-1, 1 - m, e, name=name),
        )
        for epsilon, momentum in ((1e-5, 0.1), (1e-3, 0.1), (1e-5, 0.01))
    ]
    + [(lambda nn: nn.GroupNorm(2, 4, 1e-3), lambda k, name: k.GroupNormalization(2, name=name))],
    "activation": [
        (lambda nn: nn.GELU(), lambda k, name: k.Activation("gelu", name=name)),
        (lambda nn: nn.SiLU(), lambda k, name: k.Activation("silu", name=name)),
        (lambda nn: nn.Tanh(), lambda k, name: k.Activation("tanh", name=name)),
        (lambda nn: nn.LeakyReLU(0.3), lambda k, name: k.LeakyReLU(name=name)),
    ],
    "pool": [
        (
            lambda nn, size=size: nn.MaxPool2d(size, 1, size // 2),
            lambda k, name, size=size: k.MaxPooling2D(size, 1, "same", name=name),
        )
        for size in (3, 5)
    ],
    "dropout": [
        (lambda nn: nn.Dropout(0.1), lambda k, name: k.Dropout(0.1, name=name)),
        (lambda nn: nn.Dropout(0.2), lambda k, name: k.Dropout(0.2, name=name)),
        (lambda nn: nn.Dropout2d(0.1), lambda k, name: k.SpatialDropout2D(0.1, name=name)),
    ],
}


def torch_model(blocks):
    from torch import nn

    class Block(nn.Sequential):
        def forward(self, x):
            return super().forward(x) + x if self.shortcut else super().forward(x)

    model = nn.Sequential(nn.Conv2d(1, 4, 4, 4))
    for shortcut, layers in blocks:
        model.append(Block(OrderedDict((name, LAYERS[k][n][0](nn)) for name, k, n in layers)))
        model[-1].shortcut = shortcut
    return model.extend([nn.Flatten(), nn.Linear(196, 10)])


def keras_model(blocks):
    import keras

    inputs = keras.Input((28, 28, 1))
    x = keras.layers.Conv2D(4, 4, 4)(inputs)
    for shortcut, layers in blocks:
        y = x
        for name, kind, number in layers:
            y = LAYERS[kind][number][1](keras.layers, name)(y)
        x = keras.layers.Add()([y, x]) if shortcut else y
    return keras.Model(inputs, keras.layers.Dense(10)(keras.layers.Flatten()(x)))


@st.composite
def networks(draw):
    """Blocks that open with a convolution. Each is a shortcut's flag and (name, kind, variant)s."""
    blocks = []
    for block in range(draw(st.integers(1, 3))):
        kinds = ["conv", *draw(st.lists(st.sampled_from(list(LAYERS)[1:]), unique=True))]
        variants = [draw(st.integers(0, len(LAYERS[kind]) - 1)) for kind in kinds]
        layers = [(f"{kind}_{block}x", kind, n) for kind, n in zip(kinds, variants, strict=True)]
        blocks.append((draw(st.booleans()), layers))
    return blocks


def mismatch(ours, theirs):
    model = inspect(partial(torch_model, ours), partial(keras_model, theirs))
    assert not model.unpaired
    return model.code["keras"].mismatch


@given(networks())
@settings(max_examples=15)
def test_faithful_ports_are_the_same(blocks):
    assert mismatch(blocks, blocks) is None


def test_a_layer_too_many_before_a_shortcut_is_named():
    layers = [("conv_0x", "conv", 0), ("norm_0x", "norm", 0)]
    assert mismatch([(True, layers[:1])], [(True, layers)]).layer == "norm_0x"


def test_another_window_is_not_taken_for_a_layer_too_many():
    ours, theirs = ([(False, [("a_x", "conv", n), ("b_x", "conv", 0)])] for n in (0, 3))
    assert "differ: the shape is" in mismatch(ours, theirs).explanation


@given(networks(), st.data())
def test_one_slip_is_named(blocks, data):
    name, kind, right = data.draw(st.sampled_from([each for _, ls in blocks for each in ls]))
    others = [n for n in range(len(LAYERS[kind])) if n != right]
    wrong = data.draw(st.sampled_from(others if kind == "conv" else [*others, None]))
    slipped = [
        (
            shortcut,
            [(n, k, wrong if n == name else v) for n, k, v in ls if n != name or wrong is not None],
        )
        for shortcut, ls in blocks
    ]
    in_torch = data.draw(st.booleans())
    found = mismatch(*((slipped, blocks) if in_torch else (blocks, slipped)))
    assert found.explanation.count(name) == (1 if wrong is None else 2), found.explanation
    assert found.layer.endswith(name)
