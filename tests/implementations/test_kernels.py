"""torch's products in oneDNN: which layers they reach, and that nothing else changes."""

import keras
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from suite.frameworks.torch import kernels
from suite.frameworks.torch.op_counter import OpCounter
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from tests.running import plan

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def any_product_is_large(monkeypatch):
    monkeypatch.setattr(kernels, "_LARGE_PRODUCT", 1)


def with_and_without(function):
    """Returns how many calls oneDNN served, after checking the values and the arithmetic."""
    kernels.restore_kernels()
    with OpCounter() as before:
        wanted = function()
    assert kernels.onednn_matmul(None, None) and kernels.idle_kernels() == ["onednn_matmul"]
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
