"""Each layer and its gradient, in NumPy and float64."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from suite.contract.network import Layer, Network, Weights

#: From the gradient of a layer's output to the gradient of its input.
Backward = Callable[[np.ndarray], np.ndarray]
Step = tuple[np.ndarray, Backward]
_erf = np.vectorize(math.erf, otypes=[np.float64])


class NumpyModel:
    def __init__(self, network: Network, weights: Weights, unbiased_variance: bool) -> None:
        self.network, self.weights, self.unbiased_variance = network, weights, unbiased_variance
        self.training = False
        self.found: Weights = {}

    def logits(self, x: np.ndarray) -> np.ndarray:
        self.training = False
        return self.chain(self.network.layers, x)[0]

    def gradients(self, x: np.ndarray, y: np.ndarray) -> Weights:
        self.training, self.found = True, {}
        logits, backward = self.chain(self.network.layers, x)
        error = np.exp(logits - logits.max(1, keepdims=True))
        error /= error.sum(1, keepdims=True)
        error[np.arange(len(y)), y] -= 1
        backward(error / len(y))
        return self.found

    def chain(self, layers: Sequence[Layer], x: np.ndarray) -> Step:
        steps = []
        for layer in layers:
            x, step = self.apply(layer, x)
            steps.append(step)

        def backward(g: np.ndarray) -> np.ndarray:
            for step in reversed(steps):
                g = step(g)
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
                return np.maximum(x, 0), lambda g: g * (x > 0)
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
        patches, gather = x, None
        if layer.kind == "conv":
            patches, gather = _windows(x, (layer.size, layer.size), layer.stride, layer.padding)
        # One matrix product for each group: (rows, window * channels) by (that, filters).
        inputs = np.split(patches, layer.groups, axis=-1)
        kernels = [k.reshape(-1, k.shape[-1]) for k in np.split(kernel, layer.groups, axis=-1)]
        rows = [part.reshape(-1, len(kernels[0])) for part in inputs]
        y = _join([r @ k for r, k in zip(rows, kernels, strict=True)])
        y += self.weights.get(f"{layer.name}/bias", 0)

        def backward(g: np.ndarray) -> np.ndarray:
            g = g.reshape(y.shape)
            parts = np.split(g, layer.groups, axis=-1)
            found = _join([r.T @ part for r, part in zip(rows, parts, strict=True)])
            self.found[f"{layer.name}/kernel"] = found.reshape(kernel.shape)
            if layer.bias:
                self.found[f"{layer.name}/bias"] = g.sum(0)
            g = _join(
                [(p @ k.T).reshape(inputs[0].shape) for p, k in zip(parts, kernels, strict=True)]
            )
            return gather(g) if gather else g

        return y.reshape(len(x), *layer.output_shape), backward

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
