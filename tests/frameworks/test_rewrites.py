"""Rewrites of users' own models: they find what they should, and leave the result as it was."""

import copy
import itertools
import random
from functools import partial

import keras
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from keras import layers
from torch import nn
from torch.nn import functional

from keras_jax.products import flat_matmul
from keras_jax.resizing import sliced_resize
from keras_torch import rewrites as in_keras
from pure_torch import rewrites as in_torch
from suite.contract.registry import implementation
from suite.engine.engine import Engine
from suite.frameworks.keras.convolutions import split_groups
from suite.frameworks.keras.planar import planar_conv
from suite.frameworks.keras.rewrites import dropout_from
from suite.frameworks.torch import kernels
from suite.frameworks.torch.rewrites import PLANS
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from tests.implementations.probes import SlicedDepthwise
from tests.marks import implementations
from tests.running import plan


def outputs_and_gradients(call, x, weights):
    x = x.clone().requires_grad_()
    y = call(x * 1)
    weighted = y * torch.linspace(-1, 2, y.numel()).reshape(y.shape)
    return [y, *torch.autograd.grad(weighted.sum(), [x, *weights])]


def of_the_model(rewrites):
    return [each for each in rewrites if each.__module__ != kernels.__name__]


IN_TORCH, IN_KERAS = of_the_model(in_torch.REWRITES), of_the_model(in_keras.REWRITES)


def acting_in_torch(model, x, rewrites=IN_TORCH):
    before = copy.deepcopy(model)
    acted = {each.__name__ for each in rewrites if each(model)}
    wanted, found = (outputs_and_gradients(m, x, list(m.parameters())) for m in (before, model))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
    return acted


def acting_in_keras(model, x, rewrites=IN_KERAS):
    model(x)
    start = [np.random.default_rng(0).uniform(-0.5, 1, w.shape) for w in model.weights]

    def step():
        model.set_weights(start)
        weights = [weight.value for weight in model.trainable_weights]
        found = outputs_and_gradients(lambda x: model(x, training=True), x, weights)
        found += [*model.losses, model(x, training=False)]
        return found + [weight.value.clone() for weight in model.non_trainable_weights]

    wanted = step()
    acted = {each.__name__ for each in rewrites if each(model)}
    for found, expected in zip(step(), wanted, strict=True):
        torch.testing.assert_close(
            found, expected, rtol=0, atol=2e-4 * (1 + expected.abs().max().item())
        )
    return acted


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.conv, self.relu, self.pool = nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2)
        self.compute, self.calls = forward, 0

    def forward(self, x):
        return self.compute(self, x).view(len(x), -1)


def reads_the_relu_twice(net, x):
    y = net.relu(net.conv(x))
    return net.pool(y) + y.mean()


def reads_the_convolution_twice(net, x):
    y = net.conv(x)
    return net.pool(net.relu(y)) + y.mean()


def counts(net, x):
    net.calls += 1
    return net.pool(net.relu(net.conv(x)))


def scales_a_view(net, x):
    y = net.pool(net.relu(net.conv(x)))
    first = y[:, :1]
    first *= 2
    return y


ALL = {"inplace", "pool_first", "bias_last"}


@pytest.mark.parametrize(
    ("forward", "acted"),
    [
        (lambda n, x: n.pool(n.relu(n.conv(x))), ALL),
        (lambda n, x: functional.max_pool2d(n.conv(x).relu(), 3, 2, 1), ALL),
        (lambda n, x: functional.relu(torch.max_pool2d(n.conv(x), 2)), {"inplace", "bias_last"}),
        (lambda n, x: n.pool(n.conv(x).tanh().relu()), set()),
        (reads_the_relu_twice, {"inplace"}),
        (reads_the_convolution_twice, set()),
        (counts, set()),
        (lambda n, x: n.pool(x.relu_()) + n.conv(x).mean(), set()),
        (lambda n, x: functional.max_pool2d(n.conv(x), 2, return_indices=True)[0], set()),
        (lambda n, x: n.pool(n.conv(x)) * (2 if x.dtype is torch.float32 else 1), set()),
        (scales_a_view, ALL),
        (lambda n, x: n.pool(n.relu(n.conv(x))) + 0 * torch.rand(1), ALL),
        (lambda n, x: n.pool(n.relu(n.conv(x))) + 0 * random.random(), set()),
    ],
)
def test_torch_models_are_rewritten_only_where_that_is_safe(forward, acted):
    assert acting_in_torch(Net(forward), noise(3, 2, 9, 9)) == acted


def test_a_model_that_cannot_be_traced_has_its_parts_rewritten():
    net = Net(lambda n, x: n.conv(x) if x.sum() < 1e9 else x)
    net.conv = nn.Sequential(net.conv, net.relu, net.pool)
    assert acting_in_torch(net, noise(3, 2, 9, 9)) == ALL


def test_a_pass_that_changes_from_step_to_step_is_not_frozen():
    steps = itertools.count(1)
    net = Net(lambda n, x: n.pool(n.relu(n.conv(x))) * next(steps))
    assert not in_torch.bias_last(net)


pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
maps = st.tuples(st.integers(1, 6), st.integers(1, 6))


@given(maps, pairs, pairs, pairs, pairs, st.sampled_from([1, 32]), st.booleans())
def test_small_maps_in_torch(size, kernel, stride, padding, dilation, groups, bias):
    padding = [each - 1 for each in padding]
    assume(all(size[i] + 2 * padding[i] > dilation[i] * (kernel[i] - 1) for i in (0, 1)))
    conv = nn.Conv2d(32, 32, kernel, stride, padding, dilation, groups, bias)
    PLANS.clear()
    assume(acting_in_torch(conv, noise(2, 32, *size), [in_torch.small_maps]))
    assume(any(PLANS.values()))


@given(
    maps,
    pairs,
    st.integers(1, 2),
    st.sampled_from(["same", "valid"]),
    st.sampled_from([1, 2, 8, 32, 0]),
)
def test_small_maps_and_split_groups_in_keras(size, kernel, stride, padding, groups):
    assume(padding == "same" or (size[0] >= kernel[0] and size[1] >= kernel[1]))
    conv = layers.DepthwiseConv2D(kernel, stride, padding, activation="tanh")
    if groups:
        conv = layers.Conv2D(64, kernel, stride, padding, groups=groups)
    rewrites = in_keras.small_maps, split_groups
    assume(acting_in_keras(keras.Sequential([conv]), noise(2, *size, 32) / 9, rewrites))


@given(st.integers(1, 3), st.sampled_from(["same", "valid"]), st.data())
def test_transposed_convolutions_as_ordinary_ones(rank, padding, data):
    size, kernel, strides = (data.draw(st.tuples(*[st.integers(1, 4)] * rank)) for _ in range(3))
    more = data.draw(st.none() | st.tuples(*(st.integers(0, each - 1) for each in strides)))
    kind = getattr(layers, f"Conv{rank}DTranspose")
    conv = kind(3, kernel, strides, padding, output_padding=more, activation="tanh")
    assert acting_in_keras(keras.Sequential([conv]), noise(2, *size, 2) / 3, [planar_conv])


triples = st.tuples(*[st.integers(1, 3)] * 3)


@given(triples, triples, st.sampled_from(["same", "valid"]), st.booleans(), st.integers(7, 8))
def test_volumes_as_slices(kernel, steps, padding, dilated, depth):
    conv = layers.Conv3D(
        3, kernel, padding=padding, **{"dilation_rate" if dilated else "strides": steps}
    )
    assert acting_in_keras(keras.Sequential([conv]), noise(2, depth, 7, 7, 2) / 3, [planar_conv])


@given(maps, pairs, st.sampled_from(["channels_last", "channels_first"]))
def test_enlarging_by_slices(size, factors, layout):
    resize = layers.UpSampling2D(factors, layout, "bilinear")
    assert acting_in_keras(keras.Sequential([resize]), noise(2, *size, 3), [sliced_resize])


@pytest.mark.parametrize(
    ("build", "acts"),
    [
        (lambda: layers.Dense(3, "softmax"), True),
        (lambda: layers.Dense(3, use_bias=False), True),
        (lambda: layers.Conv2D(3, 1, (2, 3), activation="tanh"), True),
        (lambda: layers.Conv2D(3, 1, 2, "same"), True),
        (lambda: layers.Conv2D(4, 1, groups=2), False),
        (lambda: layers.EinsumDense("abcd,def->abcef", (5, 4, 2, 3), bias_axes="e"), True),
        (lambda: layers.EinsumDense("abcd,cde->abe", (5, 3), "tanh", "be"), True),
        (lambda: layers.EinsumDense("...d,de->...e", 3), True),
        (lambda: layers.EinsumDense("abcd,dce->abe", (5, 3)), False),
        (lambda: layers.EinsumDense("abcd,cde->abce", (5, 4, 3)), False),
    ],
)
def test_layers_as_products_of_plain_matrices(build, acts):
    acted = acting_in_keras(keras.Sequential([build()]), noise(2, 5, 4, 2), [flat_matmul])
    assert bool(acted) == acts


def test_depthwise_convolutions_as_sums_of_slices():
    choose, cases = random.Random(0), []
    for padding in ["same", "valid"] * 6:
        kernel, stride = (choose.randint(1, 4), choose.randint(1, 4)), choose.randint(1, 3)
        shape = 2, choose.randint(4, 9), choose.randint(4, 9), 3
        cases.append(({"kernel_size": kernel, "strides": stride, "padding": padding}, shape))
    planned = plan("keras_jax")
    assert max(run_job(SlicedDepthwise(planned.assignment(planned.contenders[0]), cases))) < 1e-4


def block(**settings):
    return [layers.Conv2D(4, 3, activation="relu", **settings), layers.MaxPooling2D(2)]


class Subclassed(keras.Model):
    """In inference, it also reads the convolution's output."""

    def __init__(self):
        super().__init__()
        self.conv, self.pool = block()
        self.chain = keras.Sequential(block())

    def call(self, x, training=False):
        y = self.conv(inputs=x)
        return self.pool(y) + self.chain(x) + (0 if training else keras.ops.mean(y))


def functional_model(wire):
    x = keras.Input((9, 9, 2))
    return keras.Model(x, wire(x, *block()))


def also_called_elsewhere(x, conv, pool):
    return pool(conv(x)) + layers.Lambda(lambda x: keras.ops.mean(conv(x)), ())(x)


def with_its_own_call(x, conv, pool):
    conv.call = lambda inputs: -layers.Conv2D.call(conv, inputs)
    return pool(conv(x))


def residual(x, conv, pool):
    return layers.ReLU()(layers.Add()([x, layers.ReLU()(layers.Add()([x])) - 1]))


def with_batch_norm():
    relu6 = layers.ReLU(max_value=6)
    return keras.Sequential([layers.BatchNormalization(momentum=0.5), relu6, layers.MaxPooling2D()])


def recurrent(kind, **settings):
    both = layers.Bidirectional(kind(3, return_sequences=True, **settings))
    return keras.Sequential([layers.Reshape((9, 18)), both, kind(4, **settings)])


@pytest.mark.parametrize(
    ("build", "acted"),
    [
        (lambda: keras.Sequential(block()), {"bias_last"}),
        (lambda: keras.Sequential(block(activity_regularizer="l2")), {"inplace"}),
        (Subclassed, {"bias_last", "inplace"}),
        (partial(functional_model, lambda x, conv, pool: pool(conv(x))), {"bias_last"}),
        (partial(functional_model, lambda x, c, pool: pool(c(x)) + pool(c(-x))), {"inplace"}),
        (partial(functional_model, lambda x, c, p: p(y := c(x)) + y[:, :3, :3]), {"inplace"}),
        (partial(functional_model, also_called_elsewhere), {"bias_last"}),
        (partial(functional_model, with_its_own_call), set()),
        (partial(functional_model, residual), {"inplace"}),
        (with_batch_norm, {"fused_norm"}),
        (lambda: keras.Sequential([layers.Dense(6), layers.GroupNormalization(2)]), {"fused_norm"}),
        (lambda: keras.Sequential([layers.GroupNormalization(3, axis=1)]), set()),
        (partial(recurrent, layers.LSTM), {"fused_lstm"}),
        (partial(recurrent, layers.GRU), {"fused_lstm"}),
        (partial(recurrent, layers.GRU, reset_after=False), set()),
    ],
)
def test_keras_models_are_rewritten_only_where_that_is_safe(build, acted):
    assert acting_in_keras(build(), noise(3, 9, 9, 2)) == acted


def rewritten_in_keras(*chain):
    model = keras.Sequential([keras.Input((9, 9, 2)), *chain])
    wanted = model(x := noise(3, 9, 9, 2))
    assert sum(each(model) for each in IN_KERAS)
    return model, x, wanted


def test_a_rewritten_keras_model_is_saved_and_shares_its_layers_as_written(tmp_path):
    model, x, wanted = rewritten_in_keras(*block(), layers.Dense(2, "relu"))
    model.save(tmp_path / "model.keras")
    torch.testing.assert_close(keras.saving.load_model(tmp_path / "model.keras")(x), wanted)
    assert keras.Model(model.inputs[0], model.layers[0].output)(x).min() == 0


def test_a_keras_layer_that_is_changed_or_watched_later_runs_as_written():
    model, x, _ = rewritten_in_keras(*block(), layers.Dense(2, "relu"), layers.Dropout(0.5))
    (conv, pool, dense, dropout), seen = model.layers, []
    with conv.register_forward_hook(lambda layer, args, y: seen.append(y)):
        model(x)
    torch.testing.assert_close(seen, [conv(x)])
    conv.activation = dense.activation = keras.activations.tanh
    torch.testing.assert_close(model(x), (pool(conv(x)) @ dense.kernel.value).tanh())
    dropout.rate = 1.0
    assert not model(x, training=True).any()


def test_keras_dropout_with_a_seed_keeps_its_masks():
    assert not dropout_from(None, keras.Sequential([layers.Dropout(0.5, seed=1)]))


@given(st.floats(1e-7, 1 - 1e-7))
def test_sixteen_bits_give_keras_dropout_its_exact_rate(rate):
    layer, uniform = layers.Dropout(rate), torch.linspace(0.01, 0.99, 50)[:, None]
    assert dropout_from(lambda *_: (torch.arange(2**16), uniform), keras.Sequential([layer]))
    y = layer(torch.ones(50, 2**16), training=True)
    assert (y == 0).double().mean() == pytest.approx(rate, abs=2**-16 / 50)
    assert y.max() in (0, pytest.approx(1 / (1 - rate))) and layer(uniform).equal(uniform)


EVERY_REWRITE = """
from torch import nn
from torch.nn import functional

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(1, 32, 5, 2), nn.BatchNorm2d(32)
        self.grouped, self.small = nn.Conv2d(32, 32, 3, groups=8), nn.Conv2d(32, 8, 3, 2, 1)
        self.depthwise, self.mix = nn.Conv2d(32, 32, 3, 1, 1, groups=32), nn.Conv2d(32, 32, 1)
        self.head = nn.Linear(8, 10)

    def forward(self, x):
        x = functional.max_pool2d(self.first(x).relu(), 2)
        x = self.grouped(functional.pad(self.norm(x), (3, 3, 3, 3)))
        x = functional.dropout(self.mix(self.depthwise(x)), 0.25, self.training)
        return self.head(self.small(functional.max_pool2d(x, 3, 2)).mean((2, 3)))
"""


@implementations("keras_jax")
def test_the_preset_reaches_a_users_code_and_passes_parity(name, tmp_path):
    (tmp_path / "net.py").write_text(EVERY_REWRITE)
    model = {"torch_model": f"{tmp_path}/net.py:Net", "port": name != "pure_torch"}
    planned = plan(f"{name}:tuned", samples=64, **model)
    (contender,), (checked,) = planned.contenders, Engine().check(planned).contenders
    assert (checked.status, checked.reason) == ("ok", None)
    assert implementation(name).tuned["cpu"].options.items() <= contender.options.items()
    idle = run_job(TimeEpochs(planned.assignment(contender), 0)).readback.idle
    # The model has nothing for these, or nothing that is large enough.
    needless = {"keras_torch": {"inplace"}}.get(name, set()) | {
        *("fused_lstm", "planar_conv", "sliced_resize", "onednn_matmul")
    }
    assert set(idle) <= needless
