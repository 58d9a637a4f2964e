"""The `Port` for a user's torch model."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from suite.contract import Batch
from suite.contract.code_model import ModelSource
from suite.errors import BadInput
from suite.frameworks.patching import Patches
from suite.frameworks.torch import weights
from suite.frameworks.torch.compiled import compile_arguments
from suite.frameworks.torch.cpu_only import on_cpu
from suite.frameworks.torch.tensors import call_model, channels_last
from suite.models.code import torch_model
from suite.models.code.signature import arguments_of, match_inputs, scalars_in
from suite.models.inspect.graph import Label
from suite.models.inspect.port import ExtraWork, Port
from suite.models.inspect.torch_layer_table import weight_groups
from suite.models.inspect.tracing import Tracer

_REPARAMETRIZED = ("parametrizations", "weight_orig", "weight_g")


class TorchPort(Port):
    api = "torch"
    builder = torch_model
    model: nn.Module

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        if any(isinstance(module, torch.jit.ScriptModule) for module in self.model.modules()):
            raise BadInput(
                f"{source} returns TorchScript, whose layers cannot be examined. Return the "
                "module as it is before torch.jit."
            )
        self.update_code(compiled_with=compile_arguments(self.model))
        if source.text:
            adds_loss = "self.added_loss = " in source.text
            self.update_code(adds_loss=adds_loss, constrains=hasattr(self.model, "constrain"))

    def tensors(self) -> dict[str, torch.Tensor]:
        return weights.tensors(self.model)

    def parameters(self) -> dict[str, torch.Tensor]:
        return {name: t for name, t in self.tensors().items() if isinstance(t, nn.Parameter)}

    def layers(self) -> list[tuple[Label, Any]]:
        layers = []
        for place, (name, m) in enumerate(self.model.named_modules()):
            leaf = bool(name) and not list(m.children())
            layers.append((Label(place, name, type(m).__name__, leaf, m.extra_repr()), m))
        return layers

    def arguments(self, required: bool = False) -> list[str]:
        return arguments_of(self.model.forward, required)

    def file_names(self) -> dict[str, str]:
        return {name: name for name in self.model.state_dict()}

    def layout(self, x: torch.Tensor) -> torch.Tensor:
        if x.ndim != 4:
            return x.clone()
        # With one channel, `contiguous()` would keep strides that torch takes for channels_last.
        return x.movedim(-1, 1).clone(memory_format=torch.contiguous_format)

    def outputs(self, result: torch.Tensor) -> torch.Tensor:
        return super().outputs(channels_last(result))

    def call(self, x: Any, training: bool) -> Any:
        self.model.train(training)
        return on_cpu(call_model)(self.model, x)

    def losses(self, x: Any) -> Iterator[torch.Tensor]:
        kept, updates = dict(Batch.of(x, {}).inputs), self.model.train().get_submodule("updates")
        return (update(kept) for update in updates.children())

    def _unused_labels(self) -> str | None:
        """Returns the argument for the targets, if it has one and does not get them."""
        names = self.code.source.inputs
        # A Hugging Face model's own loss is its task's usual one.
        if self.code.source.loss == "model" or hasattr(self.model, "save_pretrained"):
            return None
        return match_inputs(self.arguments(), (*names, "labels")).get("labels")

    def has_further_loss(self, batch: Batch[np.ndarray]) -> bool:
        if not self._unused_labels():
            return False
        tensors = self.to_tensors(batch)
        given = tensors.inputs | {"labels": tensors.y}
        matched = match_inputs(self.arguments(), (*self.code.source.inputs, "labels"))
        try:
            result = on_cpu(self.model.train().forward)(**{a: given[k] for k, a in matched.items()})
        except Exception:  # `left_out` then names the argument.
            return False
        return bool(scalars_in(result))

    def left_out(self) -> list[str]:
        parts = super().left_out()
        if hasattr(self.model, "configure_optimizers"):
            parts.append("the model's own configure_optimizers")
        if argument := self._unused_labels():
            parts.append(f"whatever the model does with its argument {argument}")
        return parts

    def watch(self, tracer: Tracer, patches: Patches) -> None:
        names = {id(tensor): name for name, tensor in self.tensors().items()}

        def report(label: Label, module: nn.Module, run: Any, /, *args: Any, **kwargs: Any) -> Any:
            groups = weight_groups(module, names)
            return tracer.run_layer(label, groups, partial(run, *args, **kwargs), (args, kwargs))

        for label, module in self.layers():
            patches.set(module, "forward", partial(report, label, module, module.forward))

    def added_loss(self) -> torch.Tensor | float:
        return getattr(self.model, "added_loss", 0.0) if self.code.adds_loss else 0.0

    def apply_constraints(self) -> None:
        if self.code.constrains:
            self.model.constrain()  # type: ignore[operator]

    def extra_work(self) -> list[ExtraWork]:
        what = "a weight that is computed from another, as by weight or spectral normalisation"
        return [
            ExtraWork(label, "constraint", what, portable=True)
            for label, module in self.layers()
            if any(hasattr(module, name) for name in _REPARAMETRIZED)
        ]

    def can_leave_out(self, layer: Any, function: str) -> bool:
        return type(layer) is {"softmax": nn.Softmax, "sigmoid": nn.Sigmoid}[function]

    def takes_channels_last(self, batch: Batch[np.ndarray]) -> bool:
        """Tries a training step in that memory format, and leaves the model in it."""
        if all(tensor.ndim != 4 for tensor in self.tensors().values()):
            return True
        # In that format, torch 2.14 corrupts its heap in the gradient of such a convolution.
        convolutions = (m for m in self.model.modules() if isinstance(m, nn.Conv2d))
        if any(
            m.in_channels < 16 and max(m.kernel_size) == 1 < max(m.stride) for m in convolutions
        ):
            return False
        try:
            self.model.to(memory_format=torch.channels_last)
            self.gradients(self.forward(self.to_tensors(batch).x, training=True).sum())
        except RuntimeError:
            return False
        return True
