"""Traces a torch model, or a Keras model on the torch backend.

Both leave an autograd graph, which shows what feeds what however the model was written.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from suite.backends.torch import user_model as torch_models
from suite.backends.torch import weights as torch_weights
from suite.contract import Layer, Weights
from suite.contract.network import Code, Shape
from suite.parity.ports.graph import Node, Trace

Bindings = Sequence[tuple[Layer, int]]


class Port(ABC):
    """One of the user's models."""

    model: Any

    @abstractmethod
    def forward(self, x: torch.Tensor) -> Any:
        """In training mode, without dropout, on channels-last samples; calls `note`."""

    @abstractmethod
    def set_weights(self, bindings: Bindings, weights: Weights) -> None: ...

    @abstractmethod
    def get_weights(self, bindings: Bindings) -> Weights: ...

    @abstractmethod
    def unused(self) -> list[tuple[Layer, int]]:
        """Weighted layers that the last trace never called: a parent may use their weights."""

    def trace(self, x: np.ndarray) -> Trace:
        self.found = Trace()
        self.made_by: dict[Any, int] = {}
        # Multiplied so that it is no leaf, which a first layer could not overwrite.
        output = self.forward(torch.tensor(x, requires_grad=True) * 1)
        if not isinstance(output, torch.Tensor):
            raise TypeError(f"the model returns a {type(output).__name__}, not a tensor of logits")
        self.found.output = _copy(output)
        return self.found

    def parents(self, tensor: torch.Tensor) -> frozenset[int]:
        found, seen, waiting = set(), set(), [tensor.grad_fn]
        while waiting:
            step = waiting.pop()
            if step in self.made_by:
                found.add(self.made_by[step])
            elif step is not None and step not in seen:
                seen.add(step)
                waiting += [earlier for earlier, _ in step.next_functions]
        return frozenset(found)

    def note(
        self, layer: Layer, place: int, x: Any, y: Any, channels_first: bool, **facts: Any
    ) -> None:
        """`layer` lacks its shapes of input and output, which are filled in here."""
        if all(node.place != place for node in self.found.nodes):  # A shared layer counts once.
            known = isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor)
            arrays = [_copy(t, channels_first) if known else np.zeros((1, 1)) for t in (x, y)]
            layer = replace(
                layer, input_shape=arrays[0].shape[1:], output_shape=arrays[1].shape[1:]
            )
            parents = self.parents(x) if known else frozenset()
            self.found.nodes.append(Node(layer, place, parents, arrays[0], arrays[1], **facts))
        if isinstance(y, torch.Tensor) and y.grad_fn:
            # Overwriting a view in place rebuilds its history from its base's.
            for made in (y, y._base):
                if made is not None and made.grad_fn and (made is y or made is not x._base):
                    self.made_by.setdefault(made.grad_fn, place)

    def note_dropout(self, x: torch.Tensor, rate: float) -> None:
        if rate:
            self.found.dropouts.append((self.parents(x), rate))


def _copy(tensor: torch.Tensor, channels_first: bool = False) -> np.ndarray:
    values = tensor.detach().float()
    return (values.movedim(1, -1) if channels_first and values.ndim == 4 else values).numpy().copy()


def weighted(kind: str, name: str, shapes: Mapping[str, Shape], **fields: Any) -> Layer:
    return Layer(kind, name, (), (), bias="bias" in shapes, shapes=tuple(shapes.items()), **fields)


class TorchPort(Port):
    def __init__(self, code: Code) -> None:
        self.model = torch_models.build(code)

    def forward(self, x: torch.Tensor) -> Any:
        torch_models.materialize(self.model, tuple(x.shape[1:]))
        self.modules = torch_models.weighted_modules(self.model)

        def watch(place: int, name: str, module: nn.Module) -> Any:
            keys = ("stride", "padding", "dilation", "padding_mode")
            facts = {
                "trainable": any(p.requires_grad for p in module.parameters(recurse=False)),
                "settings": ", ".join(
                    f"{k}={getattr(module, k)}" for k in keys if hasattr(module, k)
                ),
            }
            layer = _describe(name or "model", module)
            return module.register_forward_hook(
                lambda _, inputs, y: self.note(layer, place, (*inputs, None)[0], y, True, **facts)
            )

        hooks = [watch(place, *named) for place, named in enumerate(self.modules)]
        try:
            with torch_models.DropoutWatch(self.note_dropout):
                return self.model.train()(torch_models.channels_first(x))
        finally:
            for hook in hooks:
                hook.remove()

    def unused(self) -> list[tuple[Layer, int]]:
        ran = {node.place for node in self.found.nodes}
        return [
            (_opaque(name, module), place)
            for place, (name, module) in enumerate(self.modules)
            if place not in ran
        ]

    def set_weights(self, bindings: Bindings, weights: Weights) -> None:
        torch_weights.set_weights([(layer, self.modules[p][1]) for layer, p in bindings], weights)

    def get_weights(self, bindings: Bindings) -> Weights:
        return torch_weights.get_weights([(layer, self.modules[p][1]) for layer, p in bindings])

    def takes_channels_last(self, x: np.ndarray) -> bool:
        try:
            self.model.to(memory_format=torch.channels_last)
            self.model(torch_models.channels_first(torch.tensor(x))).sum().backward()
        except RuntimeError:
            return False
        return True


def _describe(name: str, module: nn.Module) -> Layer:
    own = dict(module.named_parameters(recurse=False))
    if isinstance(module, nn.Conv2d | nn.Linear) and "weight" in own:
        width, inputs, *window = module.weight.shape
        shapes = {"kernel": (*window, inputs, width)} | (
            {"bias": (width,)} if "bias" in own else {}
        )
        return weighted("conv" if window else "dense", name, shapes)
    if (
        isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d)
        and module.track_running_stats
        and module.momentum
    ):
        each = dict.fromkeys(("scale", "bias", "mean", "variance"), (module.num_features,))
        return weighted("batch_norm", name, each, momentum=module.momentum, epsilon=module.eps)
    return _opaque(name, module)


def _opaque(name: str, module: nn.Module) -> Layer:
    own = module.named_parameters(recurse=False)
    return weighted("other", name, {role: tuple(values.shape) for role, values in own})
