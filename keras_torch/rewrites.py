"""The rewrites of a model that are options here, in the order in which they apply."""

from functools import partial
from typing import Any

import keras
import torch
from keras import layers
from torch.nn import functional

from suite.frameworks.keras.convolutions import small_maps
from suite.frameworks.keras.graph import EqualCall, calls_of, is_ordinary, variant, varied, vary
from suite.frameworks.keras.rewrites import (
    batch_norm_from,
    bias_last,
    is_relu,
    layers_of,
    pool_first,
)
from suite.frameworks.torch.kernels import onednn_matmul, rand_dropout


def _ends_in_relu(layer: Any) -> bool:
    return layer.activation is keras.activations.relu and layer.use_bias


def _overwriting(layer: Any, in_place: Any, *args: Any, **kwargs: Any) -> Any:
    return type(layer).call(in_place if _ends_in_relu(layer) else layer, *args, **kwargs)


def inplace(model: keras.Model) -> bool:
    """ReLU may overwrite a new tensor that nothing else reads, not even a backward pass.

    That leaves out most layers' outputs, which are views: torch copies to differentiate those.
    """
    linear, taken = layers_of(model, layers.Conv1D, layers.Conv2D, layers.Dense), varied(model)
    fused = [layer for layer in linear if _ends_in_relu(layer) and id(layer) not in taken]
    for layer in fused:
        layer.call = EqualCall(_overwriting, layer, variant(layer, activation=torch.relu_))
    changed = bool(fused)
    for relu in calls_of(model):
        add = relu.source
        if add and type(add.layer) is layers.Add and add.inputs[1:] and is_relu(relu.layer):
            vary((add, {}), (relu, {"call": lambda inputs: torch.relu_(inputs)}))
            changed = True
    return changed


def _normalize(x: torch.Tensor, scale: Any, offset: Any, epsilon: float) -> tuple[Any, Any, Any]:
    mean, variance = torch.zeros_like(scale), torch.zeros_like(scale)
    y = functional.batch_norm(x.movedim(3, 1), mean, variance, scale, offset, True, 1.0, epsilon)
    return y.movedim(1, 3), mean, variance


def _group_norm(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    scale, offset = layer.gamma.value, layer.beta.value
    x = inputs.float().movedim(-1, 1)
    y = functional.group_norm(x, layer.groups, scale.float(), offset.float(), layer.epsilon)
    return y.movedim(1, -1).to(getattr(torch, layer.compute_dtype))


def fused_norm(model: keras.Model) -> bool:
    grouped = layers_of(model, layers.GroupNormalization)
    grouped = [layer for layer in grouped if layer.scale and layer.center and layer.axis == -1]
    grouped = [layer for layer in grouped if layer.compute_dtype != "float64"]
    for layer in grouped:
        layer.call = partial(_group_norm, layer)
    return batch_norm_from(_normalize, model) or bool(grouped)


def _is_usual(layer: Any) -> bool:
    cell = layer.cell
    if type(cell) not in (layers.LSTMCell, layers.GRUCell) or not is_ordinary(cell):
        return False
    settings = cell.activation, cell.recurrent_activation, cell.use_bias, layer.compute_dtype
    usual = settings == (keras.activations.tanh, keras.activations.sigmoid, True, "float32")
    usual &= getattr(cell, "reset_after", True)
    return usual and not (cell.dropout or cell.recurrent_dropout or layer.stateful)


def _recur(
    layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False
) -> Any:
    if mask is not None or not _is_usual(layer):
        return type(layer).inner_loop(layer, sequences, initial_state, mask, training)
    cell, settings = layer.cell, (True, 1, 0.0, True, False, True)
    kernels, bias = (cell.kernel.value.T, cell.recurrent_kernel.value.T), cell.bias.value
    steps = sequences.flip(1) if layer.go_backwards else sequences
    start = [state[None] for state in keras.tree.flatten(initial_state)]
    if type(layer) is layers.LSTM:
        weights = [*(each.contiguous() for each in kernels), bias, torch.zeros_like(bias)]
        outputs, *states = torch.lstm(steps, start, weights, *settings)
    else:  # torch has the first two gates in the other order.
        weights = [
            each.unflatten(0, (3, -1))[[1, 0, 2]].flatten(0, 1) for each in (*kernels, *bias)
        ]
        outputs, *states = torch.gru(steps, start[0], weights, *settings)
    return states[0][0], outputs, [state[0] for state in states]


def fused_lstm(model: keras.Model) -> bool:
    """Gives an LSTM or a GRU torch's own kernel. On a CPU, Keras loops over the steps in Python."""
    recurrent = layers_of(model, layers.LSTM, layers.GRU)
    found = [layer for layer in recurrent if _is_usual(layer) and "inner_loop" not in vars(layer)]
    for layer in found:
        layer.inner_loop = partial(_recur, layer)
    return bool(found)


REWRITES = (
    small_maps,
    fused_norm,
    fused_lstm,
    bias_last,
    pool_first,
    inplace,
    rand_dropout,
    onednn_matmul,
)
