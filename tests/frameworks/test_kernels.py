"""torch's replaced kernels: which layers they reach, and that nothing else changes."""

import keras
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from suite.frameworks.torch import kernels, profiler
from suite.frameworks.torch.op_counter import OpCounter
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from tests.running import plan

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def any_product_is_large(monkeypatch):
    monkeypatch.setattr(kernels, "_LARGE_PRODUCT", 1)
    monkeypatch.setattr(kernels, "_NARROW", 3)


def with_and_without(function):
    """Returns how many calls oneDNN served, after checking the values and the arithmetic."""
    kernels.restore_kernels()
    with OpCounter() as before:
        wanted = function()
    assert kernels.onednn_matmul(None) and kernels.idle_kernels() == ["onednn_matmul"]
    with OpCounter() as after:
        found = function()
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4, check_stride=True)
    assert before.flops == after.flops
    return kernels.SERVED.total()


def trained(layer, call):
    x = torch.randn(3, 5, 8, requires_grad=True)
    call(layer, x)  # This builds a Keras layer.

    def step():
        y = call(layer, x)
        return y, torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])

    return step


@pytest.mark.parametrize(
    ("build", "call", "fewest"),
    [
        (lambda: nn.Linear(8, 4), lambda m, x: m(x), 3),
        (lambda: nn.Linear(8, 8), lambda m, x: torch.addmm(m.bias, x.view(-1, 8), m.weight), 3),
        (lambda: nn.MultiheadAttention(8, 2), lambda m, x: m(x, x, x)[0], 6),
        (lambda: nn.GRU(8, 4), lambda m, x: m(x)[0], 9),
        (lambda: keras.layers.Dense(4), lambda m, x: m(x), 3),
        (lambda: keras.layers.EinsumDense("abc,cde->abde", (5, 2, 3)), lambda m, x: m(x), 3),
    ],
)
def test_layers_reach_onednn_forward_and_backward(build, call, fewest):
    assert with_and_without(trained(build(), call)) >= fewest


def test_inference_and_second_derivatives_are_served_too():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    assert with_and_without(torch.inference_mode()(lambda: layer(x)))

    def penalty():
        y = layer.linear1(x.requires_grad_()).tanh().sum()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), layer.linear1.weight)

    assert with_and_without(penalty) > 3


@st.composite
def matrices(draw, rows, columns):
    big = torch.randn(2 * rows, 2 * columns, generator=torch.Generator().manual_seed(rows))
    views = big[:rows, :columns], big[::2, ::2], big[:1, :columns].expand(rows, columns)
    view = draw(st.sampled_from(views))
    return draw(st.sampled_from([view, view.contiguous(), view.T.contiguous().T]))


@given(st.data(), *[st.integers(1, 5)] * 3, st.sampled_from([{}, {"alpha": 2}, {"beta": 0}]))
def test_any_strides_and_arguments_give_torchs_result(data, rows, inner, columns, factors):
    sizes = (rows, inner), (inner, columns), (rows, columns)
    a, b, added = (data.draw(matrices(*size)) for size in sizes)
    added = data.draw(st.sampled_from([added, added[0], added[:1, :1]]))
    assert with_and_without(lambda: [a @ b, torch.addmm(added, a, b, **factors), a[None] @ b[None]])


@pytest.mark.parametrize(("size", "served"), [(1, 0), (3, 3)])
def test_a_batch_of_products_is_served_if_each_is_large(size, served):
    a = torch.randn(4, size, size)
    assert with_and_without(lambda: [a @ a, a.mT @ a, a @ a.mT]) == served


def test_other_types_and_errors_are_left_to_torch():
    a = torch.randn(4, 4)
    assert not with_and_without(lambda: [a.double() @ a.double(), a[:0] @ a, a[:, :0] @ a[:0]])
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        a @ a[:3]
    kernels.restore_kernels()
    assert (a @ a).shape == (4, 4) and not kernels.SERVED


@pytest.mark.parametrize(("batch_size", "idle"), [(2, True), (64, False)])
def test_the_option_is_idle_until_a_product_is_large(batch_size, idle):
    planned = plan("pure_torch:onednn_matmul", model="mlp", samples=64, batch_size=batch_size)
    readback = run_job(TimeEpochs(planned.assignment(planned.contenders[0]), 0)).readback
    assert readback.idle == ["onednn_matmul"] * idle


@pytest.mark.parametrize(
    "drop",
    [
        nn.Dropout(0.3),
        lambda x: functional.dropout(x.bfloat16(), 0.3).float(),
        lambda x: functional.dropout(x.clone(memory_format=torch.channels_last), 0.3, inplace=True),
        lambda x: keras.layers.Dropout(0.3)(x, training=True),
        lambda x: functional.scaled_dot_product_attention(
            x, x, 50 * torch.eye(50).expand_as(x), dropout_p=0.3
        ),
    ],
)
def test_quick_masks_keep_the_rate_and_follow_torchs_seed(drop):
    x = torch.ones(4, 10, 50, 50)
    assert kernels.rand_dropout(None)
    with torch.random.fork_rng(devices=[]):
        y = drop(x)
    assert kernels.SERVED["rand_dropout"] == 1 and y.equal(drop(x)) and not y.equal(drop(x))
    assert (y == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.02)


def test_a_checkpoint_draws_the_same_mask_again():
    kernels.rand_dropout(None)
    x = torch.ones(20_000, requires_grad=True)
    y = checkpoint(nn.Dropout(), x, use_reentrant=False)
    assert torch.autograd.grad(y.sum(), x)[0].equal(y) and kernels.SERVED["rand_dropout"] == 2


def test_a_mask_fills_only_its_view_and_an_own_generator_keeps_its_numbers():
    def own():
        return torch.empty(20_000).bernoulli_(0.5, generator=torch.Generator().manual_seed(1))

    wanted, whole = own(), torch.zeros(300, 300)
    kernels.rand_dropout(None)
    assert own().equal(wanted) and not kernels.SERVED
    assert whole[:, ::2].bernoulli_(0.5).mean() == pytest.approx(0.5, abs=0.02)
    assert kernels.SERVED and not whole[:, 1::2].any()


@pytest.mark.parametrize("gain", [1.0, 2.0])
def test_a_profile_names_products_that_miss_a_faster_onednn(gain, monkeypatch):
    assert kernels.onednn_gain() > 0
    monkeypatch.setattr(profiler, "onednn_gain", lambda: gain)
    monkeypatch.setattr(profiler, "_LARGE_PRODUCT_S", 0)
    planned = plan("pure_torch", "pure_torch:onednn_matmul", model="mlp", samples=64)
    for contender, misses in zip(planned.contenders, (gain > 1, False), strict=True):
        job = TimeEpochs(planned.assignment(contender), 0, profile=True)
        missed = job.run(lambda event: None).profile.missed
        assert any("oneDNN" in each.what for each in missed) == misses
