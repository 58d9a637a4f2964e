"""Watches a script's steps, whose inputs are all the tensors that come from none of its weights."""

import re
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch
from torch import nn

from suite.frameworks.codegen import Names
from suite.frameworks.torch.weights import tensors
from suite.models.lift.lifting import Evidence, copies
from suite.models.lift.watching import Call, Watcher, tensors_within

_PRODUCTS = re.compile(r"_*(r?matmul|b?mm|einsum|linear|conv\w+|fft_\w+|stft|cdist)_*")
_HARMLESS = ("zero_", "_foreach_zero_", "detach_", "requires_grad_")


def variable_of(thing: object, frame: FrameType | None) -> str:
    """Returns the name under which the calling code holds it."""
    while frame:
        own = frame.f_locals.get("self")
        children = own.named_children() if isinstance(own, nn.Module) else ()
        for name, value in [*children, *frame.f_locals.items()]:
            if value is thing and name not in ("self", "module"):
                return name
        frame = frame.f_back
    return type(thing).__name__.lower()


def holder_of(modules: dict[nn.Module, str], optimizers: Iterable[Any]) -> nn.Module:
    """Returns one module that has all that the script calls and trains."""
    holder, names = nn.Module(), Names({*dir(nn.Module())})
    inner = {each for module in modules for each in module.modules() if each is not module}
    for module, name in modules.items():
        if module not in inner and module.state_dict():
            holder.add_module(names.new(name), module)
    for weight in (
        w for each in optimizers for group in each.param_groups for w in group["params"]
    ):
        if not any(weight is each for each in holder.parameters()):
            holder.register_parameter(names.new("weight"), weight)
    return holder


class ScriptWatcher(Watcher):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        #: The value of each call that stands for an input.
        self.given: dict[Call, torch.Tensor] = {}
        self.left_out: dict[str, None] = {}
        #: Whether a call of the step itself is running, and not one that makes its inputs.
        self.in_step = True

    def begin(self) -> None:
        self.paused = True
        self.evidence, self.has_begun = Evidence(before=copies(tensors(self.model))), False
        self.begin_step({})

    def before_module(self) -> None:
        """What came since the last update is no part of this step."""
        if not self.has_begun:
            with self.pausing():
                earlier, now = self.evidence.before, copies(tensors(self.model))
                if any(not torch.equal(earlier[name], now[name]) for name in now):
                    self.left_out["the changes to weights between two steps"] = None
                self.evidence.before, self.has_begun = now, True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.paused:
            return func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        with self.pausing():
            given = [tensor for _, tensor in tensors_within([args, kwargs], 3)]
            of_model = any(id(each) in self.held or each in self.makers for each in given)
            changes = name.endswith("_") and not name.endswith("__") and name not in _HARMLESS
            if of_model and changes and not self.has_begun:
                self._leave_out("what the script does with its weights after an update")
            if not of_model:
                if _PRODUCTS.fullmatch(name):
                    self._leave_out("the arithmetic that makes the step's inputs")
                self.in_step = False
                try:
                    return func(*args, **kwargs or {})
                finally:
                    self.in_step = True
        return super().__torch_function__(func, types, args, kwargs)

    def _leave_out(self, what: str) -> None:
        self.left_out[what + self.describe("", "", (), {}).line] = None

    def encode(self, value: Any, call: Call) -> str:
        if torch.is_tensor(value) and id(value) not in self.held and value not in self.makers:
            made = Call("given", line=call.line)
            if value.grad_fn:
                made.obstacle = "it differentiates through an earlier step"
            self.given[made] = value.detach().clone().requires_grad_(value.requires_grad)
            self.add(made, value)
        return super().encode(value, call)
