"""Finds the layers that act in training alone, and marks their results for the port."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from suite.frameworks.patching import Patches
from suite.models.inspect.port import Port
from suite.models.inspect.tracing import tensors_in
from suite.models.translate.exporting import Exporter
from suite.models.translate.operations.modes import by_mode

_METHODS = {"torch": "forward", "keras": "call"}


def idle_in_inference(port: Port, x: Any) -> list[Any]:
    """Returns the layers that hand on their input itself whenever inference calls them."""
    layers, method = [layer for _, layer in port.layers()], _METHODS[port.api]
    idle: dict[int, bool] = {}

    def note(number: int, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = run(*args, **kwargs)
        idle[number] = idle.get(number, True) and result is next(tensors_in([args, kwargs]), ())
        return result

    with torch.no_grad(), Patches() as patches:
        for number, layer in enumerate(layers):
            patches.set(layer, method, partial(note, number, getattr(layer, method)))
        port.forward(x, training=False)
    return [layer for number, layer in enumerate(layers) if idle.get(number)]


def mark(exporter: Exporter, api: str, layers: Sequence[Any], patches: Patches) -> None:
    def marked(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        x, result = next(tensors_in([args, kwargs])), run(*args, **kwargs)
        if result is x or not torch.is_tensor(result) or result.shape != x.shape:
            return result
        return exporter.opaque(by_mode, [result, x], result.shape, result.dtype)

    for layer in layers:
        patches.set(layer, _METHODS[api], partial(marked, getattr(layer, _METHODS[api])))
