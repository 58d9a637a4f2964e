"""Each layer and its gradient, in NumPy and float64."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from suite.contract.network import Layer, Network, Weights

#: From the gradient of a layer's output to the gradient of its input.
Backward = Callable[[np.ndarray], np.ndarray]
Step = tuple[np.ndarray, Backward]
#: From a batch's outputs to their loss and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
_PATCH_VALUES = 2**21
_erf = np.vectorize(math.erf, otypes=[np.float64])


class NumpyModel:
    def __init__(self, network: Network, weights: Weights, unbiased_variance: bool) -> None:
        self.network, self.weights, self.unbiased_variance = network, weights, unbiased_variance
        self.training = False
        self.found: Weights = {}

    def logits(self, x: np.ndarray) -> np.ndarray:
        self.training = False
        return self.chain(self.network.layers, x)[0]

    def gradients(self, x: np.ndarray, loss: Loss) -> tuple[float, Weights]:
        self.training, self.found = True, {}
        outputs, backward = self.chain(self.network.layers, x)
        value, slope = loss(outputs)
        backward(slope)
        return value, self.found

    def constrain(self) -> None:
        """A model file has no constraints."""

    def chain(self, layers: Sequence[Layer], x: np.ndarray) -> Step:
        steps = []
        for layer in layers:
            x, step = self.apply(layer, x)
            steps += [step] * self.training

        def backward(g: np.ndarray) -> np.ndarray:
            while steps:
                g = steps.pop()(g)
            return g

        return x, backward

    def apply(self, layer: Layer, x: np.ndarray) -> Step:
        match layer.kind:
            case "conv" | "dense":
                return self.linear(layer, x)
            case "batch_norm":
                return self.batch_norm(layer, x)
            case "residual":
                (a, back_a), (b, back_b) = self.chain(layer.body, x), self.chain(layer.shortcut, x)
                return a + b, lambda g: back_a(g) + back_b(g)
            case "max_pool" | "avg_pool":
                return _pool(x, (layer.size, layer.size), layer.stride, layer.kind == "max_pool")
            case "global_max_pool" | "global_avg_pool":
                y, backward = _pool(x, x.shape[1:3], 1, layer.kind == "global_max_pool")
                return y[:, 0, 0], lambda g: backward(g[:, None, None])
            case "flatten" | "dropout":
                return x.reshape(len(x), *layer.output_shape), lambda g: g.reshape(x.shape)
            case "relu":
                positive = x > 0
                return np.maximum(x, 0), lambda g: g * positive
            case "tanh":
                y = np.tanh(x)
                return y, lambda g: g * (1 - y**2)
            case "sigmoid":
                y = (1 + np.tanh(x / 2)) / 2
                return y, lambda g: g * y * (1 - y)
            case "gelu":
                cdf = (1 + _erf(x / math.sqrt(2))) / 2
                return x * cdf, lambda g: g * (cdf + x * np.exp(-(x**2) / 2) / math.sqrt(math.tau))
        raise ValueError(f"no reference for {layer.kind}")

    def linear(self, layer: Layer, x: np.ndarray) -> Step:
        kernel = self.weights[f"{layer.name}/kernel"]
        # One matrix product for each group: (rows, window * channels) by (that, filters).
        kernels = [k.reshape(-1, k.shape[-1]) for k in np.split(kernel, layer.groups, axis=-1)]
        # Patches are many times the size of their image, so they are made for a few samples at
        # a time, and made again for the backward pass.
        each = math.prod(layer.output_shape[:-1]) * len(kernels[0]) * layer.groups
        at_once = max(1, _PATCH_VALUES // each)
        chunks = [slice(first, first + at_once) for first in range(0, len(x), at_once)]

        def patches(chunk: slice) -> tuple[list[np.ndarray], Backward]:
            found, gather = (
                _windows(x[chunk], (layer.size,) * 2, layer.stride, layer.padding)
                if layer.kind == "conv"
                else (x[chunk], _unchanged)
            )
            return np.split(found, layer.groups, axis=-1), gather

        def rows(part: np.ndarray) -> np.ndarray:
            return part.reshape(-1, len(kernels[0]))

        y = np.empty((len(x), *layer.output_shape))
        for chunk in chunks:
            products = [rows(part) @ k for part, k in zip(patches(chunk)[0], kernels, strict=True)]
            y[chunk] = _join(products).reshape(-1, *layer.output_shape)
        y += self.weights.get(f"{layer.name}/bias", 0)

        def backward(g: np.ndarray) -> np.ndarray:
            by_kernel, by_input = np.zeros(kernel.shape), np.empty(x.shape)
            for chunk in chunks:
                parts, gather = patches(chunk)
                shares = np.split(g[chunk].reshape(-1, layer.width), layer.groups, axis=-1)
                groups = list(zip(parts, shares, kernels, strict=True))
                by_kernel += _join([rows(p).T @ s for p, s, _ in groups]).reshape(kernel.shape)
                by_input[chunk] = gather(_join([(s @ k.T).reshape(p.shape) for p, s, k in groups]))
            self.found[f"{layer.name}/kernel"] = by_kernel
            if layer.bias:
                self.found[f"{layer.name}/bias"] = g.reshape(-1, layer.width).sum(0)
            return by_input

        return y, backward

    def batch_norm(self, layer: Layer, x: np.ndarray) -> Step:
        scale, bias, mean, variance = (
            self.weights[f"{layer.name}/{role}"] for role in layer.weight_shapes()
        )
        axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
        if self.training:
            running_mean, running_variance = mean, variance
            mean, variance = x.mean(axes), x.var(axes)
            correction = count / (count - 1) if self.unbiased_variance else 1
            running_mean += layer.momentum * (mean - running_mean)
            running_variance += layer.momentum * (variance * correction - running_variance)
        deviation = np.sqrt(variance + layer.epsilon)
        normal = (x - mean) / deviation

        def backward(g: np.ndarray) -> np.ndarray:
            by_scale = self.found[f"{layer.name}/scale"] = (g * normal).sum(axes)
            by_bias = self.found[f"{layer.name}/bias"] = g.sum(axes)
            return (g - by_bias / count - normal * (by_scale / count)) * (scale / deviation)

        return normal * scale + bias, backward


def _unchanged(g: np.ndarray) -> np.ndarray:
    return g


def _join(groups: list[np.ndarray]) -> np.ndarray:
    return groups[0] if len(groups) == 1 else np.concatenate(groups, axis=-1)


def _windows(x: np.ndarray, size: tuple[int, ...], stride: int, padding: int = 0) -> Step:
    """(N, rows, columns, window height, window width, C), and the sum back onto the image."""
    padded = np.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0))) if padding else x
    windows = sliding_window_view(padded, size, (1, 2))[:, ::stride, ::stride]

    def gather(g: np.ndarray) -> np.ndarray:
        total = np.zeros(padded.shape)
        for i, j in np.ndindex(size):
            total[:, i::stride, j::stride][:, : g.shape[1], : g.shape[2]] += g[:, :, :, i, j]
        return total[:, padding : padding + x.shape[1], padding : padding + x.shape[2]]

    return np.moveaxis(windows, 3, -1), gather


def _pool(x: np.ndarray, size: tuple[int, ...], stride: int, maximum: bool) -> Step:
    windows, gather = _windows(x, size, stride)
    y = windows.max((3, 4)) if maximum else windows.mean((3, 4))

    def backward(g: np.ndarray) -> np.ndarray:
        if not maximum:
            return gather(np.broadcast_to(g[:, :, :, None, None] / math.prod(size), windows.shape))
        # Of equal maxima, the first gets the gradient.
        shares, waiting = np.empty(windows.shape), np.ones(y.shape, bool)
        for i, j in np.ndindex(size):
            wins = waiting & (windows[:, :, :, i, j] == y)
            shares[:, :, :, i, j] = g * wins
            waiting &= ~wins
        return gather(shares)

    return y, backward
