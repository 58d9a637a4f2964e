"""The rewrites of a model that are options here, in the order in which they apply."""

from functools import partial
from typing import Any

import keras
import torch
from keras import layers
from torch.nn import functional

from suite.frameworks.keras.convolutions import small_maps
from suite.frameworks.keras.graph import calls_of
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


def inplace(model: keras.Model, x: Any) -> bool:
    """ReLU may overwrite a new tensor that nothing else reads, not even a backward pass.

    That leaves out most layers' outputs, which are views: torch copies to differentiate those.
    """
    linear = layers_of(model, layers.Conv1D, layers.Conv2D, layers.Dense)
    fused = [
        layer for layer in linear if layer.activation is keras.activations.relu and layer.use_bias
    ]
    for layer in fused:
        layer.activation = torch.relu_
    after = [c.op for c in calls_of(model, x) if c.source and type(c.source.op) is layers.Add]
    separate = [layer for layer in after if is_relu(layer) and "call" not in vars(layer)]
    for layer in separate:
        layer.call = lambda x: torch.relu_(x)
    return bool(fused or separate)


def _normalize(x: torch.Tensor, scale: Any, offset: Any, epsilon: float) -> tuple[Any, Any, Any]:
    mean, variance = torch.zeros_like(scale), torch.zeros_like(scale)
    y = functional.batch_norm(x.movedim(3, 1), mean, variance, scale, offset, True, 1.0, epsilon)
    return y.movedim(1, 3), mean, variance


def fused_norm(model: keras.Model, x: Any) -> bool:
    return batch_norm_from(_normalize, model)


def _lstm(layer: Any, sequences: Any, initial_state: Any, mask: Any, training: bool = False) -> Any:
    if mask is not None:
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
    usual = keras.activations.tanh, keras.activations.sigmoid, True, "float32"
    found = [
        layer
        for layer in layers_of(model, layers.LSTM)
        if (layer.activation, layer.recurrent_activation, layer.use_bias, layer.compute_dtype)
        == usual
        and not (layer.dropout or layer.recurrent_dropout or layer.stateful)
    ]
    for layer in found:
        layer.inner_loop = partial(_lstm, layer)
    return bool(found)


REWRITES = (small_maps, fused_norm, fused_lstm, bias_last, pool_first, inplace, rand_dropout)
