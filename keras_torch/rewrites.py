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
    dropout_from,
    is_relu,
    layers_of,
    pool_first,
)


def rand_dropout(model: keras.Model, x: Any) -> bool:
    return dropout_from(lambda layer, like: torch.rand_like(like, dtype=torch.float32), model)


def _ends_in_relu(layer: Any) -> bool:
    return layer.activation is keras.activations.relu and layer.use_bias


def _overwriting(layer: Any, in_place: Any, *args: Any, **kwargs: Any) -> Any:
    return type(layer).call(in_place if _ends_in_relu(layer) else layer, *args, **kwargs)


def inplace(model: keras.Model, x: Any) -> bool:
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


def fused_norm(model: keras.Model, x: Any) -> bool:
    return batch_norm_from(_normalize, model)


def _is_usual(lstm: Any) -> bool:
    cell = lstm.cell
    if type(cell) is not layers.LSTMCell or not is_ordinary(cell):
        return False
    settings = cell.activation, cell.recurrent_activation, cell.use_bias, lstm.compute_dtype
    usual = settings == (keras.activations.tanh, keras.activations.sigmoid, True, "float32")
    return usual and not (cell.dropout or cell.recurrent_dropout or lstm.stateful)


def _lstm(layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False) -> Any:
    if mask is not None or not _is_usual(layer):
        return layers.LSTM.inner_loop(layer, sequences, initial_state, mask, training)
    cell = layer.cell
    kernel, recurrent, bias = cell.kernel.value, cell.recurrent_kernel.value, cell.bias.value
    weights = [kernel.T.contiguous(), recurrent.T.contiguous(), bias, torch.zeros_like(bias)]
    steps = sequences.flip(1) if layer.go_backwards else sequences
    start = [state[None] for state in initial_state]
    outputs, h, c = torch.lstm(steps, start, weights, True, 1, 0.0, True, False, True)
    return h[0], outputs, [h[0], c[0]]


def fused_lstm(model: keras.Model, x: Any) -> bool:
    """Gives an LSTM torch's own kernel. On a CPU, Keras loops over the steps in Python."""
    lstms = layers_of(model, layers.LSTM)
    found = [layer for layer in lstms if _is_usual(layer) and "inner_loop" not in vars(layer)]
    for layer in found:
        layer.inner_loop = partial(_lstm, layer)
    return bool(found)


REWRITES = (small_maps, fused_norm, fused_lstm, bias_last, pool_first, inplace, rand_dropout)
