"""Follows a batch through a torch model, or through a Keras model on the torch backend.

Layers report their calls, and a function mode sees what happens between them, such as `F.relu`.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from suite.contract.code_model import WeightPiece
from suite.frameworks.host_random import host_random_state
from suite.frameworks.keras.internals import unwrapped
from suite.frameworks.torch.internals import VIEWED
from suite.frameworks.torch.op_counter import OpCounter, RandomNumbers
from suite.models.inspect import graph
from suite.models.inspect.graph import Checksum, Label, RandomDraw, Step, Trace, Weight, WeightGroup

#: The parameters in a tensor that does not depend on the batch, each with the layer that used it.
_SideInputs = dict[str, Label]


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
    elif isinstance(tensor := unwrapped(value), torch.Tensor):
        yield tensor


def as_array(tensor: torch.Tensor) -> np.ndarray:
    values = tensor.detach()
    return (values.abs() if values.is_complex() else values).double().numpy()


def as_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Unlike `as_array`, it shares the memory of a tensor in float32 too."""
    values = tensor.detach().to_dense()
    return values.to(torch.promote_types(values.dtype, torch.float32)).numpy()


class Tracer(TorchFunctionMode):
    """Fills in `trace` with all that depends on `x`."""

    def __init__(
        self, trace: Trace, x: torch.Tensor, parameters: Mapping[str, torch.Tensor], checksums: bool
    ) -> None:
        super().__init__()
        self.trace, self.parameters, self.checksums = trace, parameters, checksums
        self.names = {id(tensor): name for name, tensor in parameters.items()}
        #: For each tensor, the number of the step that made it, or else its `_SideInputs`.
        self.producers: Any = WeakIdKeyDictionary()
        #: The layers that are running, each with the number of its call.
        self.stack = [(graph.WHOLE_MODEL, 0)]
        #: The first known layer that used each main weight.
        self.owners: dict[str, Label] = {}
        self.call_numbers = itertools.count(1)
        #: Inside a known layer, or in our own bookkeeping, functions are not steps.
        self.paused = False
        self.in_backward = False
        self.counter = OpCounter()
        #: Left out of the counts: Keras may try a recurrent cell once before it runs the sequence.
        self.trial_flops = 0
        self.draws_seen = 0
        self.host_state = host_random_state()
        label, start = Label(0, "the input", "batch"), frozenset([graph.INPUT])
        trace.steps.append(
            Step(label, 0, "", "", (), start, start, x.numel(), "", self._checksum(x))
        )
        self.producers[x] = 0

    @property
    def flops(self) -> int:
        return self.counter.flops - self.trial_flops

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        """Follows a further input too. Masks are not, since each framework has its own kind."""
        if tensor.is_floating_point():
            first, label = self.trace.steps[0], Label(0, f"the input {name}", "batch")
            step = replace(first, size=tensor.numel(), checksum=self._checksum(tensor))
            self.producers[tensor] = len(self.trace.steps)
            self.trace.steps.append(replace(step, label=label, op="input"))

    def end_forward(self, output: torch.Tensor) -> None:
        trace, self.in_backward = self.trace, True
        trace.may_branch |= self.counter.read_a_value
        trace.forward_flops = self.flops
        if isinstance(number := self.producers.get(output), int):
            trace.output_step = number
        # A known layer's weight that the code also uses elsewhere is no bare parameter.
        for name in {name for g in trace.groups.values() if not g.bare for name in g.tensor_names}:
            if trace.groups.pop(name, None):
                trace.tied.add(name)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if self.paused or self.in_backward:
            return result
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        made = list(tensors_in(args[0] if name == "__setitem__" else result))
        if not made:
            return result
        given = list(tensors_in([args, kwargs]))
        if name.startswith("new_") or name.endswith("_like"):
            given = []  # These read a tensor's shape and type alone.
        elif name == "to" or name.endswith("_as"):
            given = given[:1]
        inputs, side = self._sources(given)
        self._record_draws()
        unchanged = given and made[0] is given[0] and not name.endswith("_")
        if unchanged and "dropout" not in name and not kwargs.get("inplace"):
            return result
        for tensor in made:
            if not inputs:
                self.producers[tensor] = side
                continue
            number = self._add_step(name.strip("_"), _arguments(args, kwargs), inputs, side, tensor)
            self.producers[tensor] = number
            if tensor is given[0] and VIEWED.of(tensor) is not None:
                self.producers[VIEWED.of(tensor)] = number  # It was changed through a view.
        return result

    def run_layer(
        self, label: Label, groups: list[WeightGroup], run: Callable[[], Any], arguments: Any
    ) -> Any:
        """Runs a layer and records the call. `groups` is empty unless it is a known layer."""
        if self.in_backward:
            self.trace.recomputed.append(label)
            return run()
        known, counted = groups[:1], self.flops
        if groups and self.owners.setdefault(groups[0].tensor_names[0], label) != label:
            groups = []  # Its weights are tied to an earlier layer's.
        self._record_draws()
        self.stack.append((label, next(self.call_numbers)))
        flops_before, was_paused = self.counter.flops, self.paused
        self.paused |= bool(groups)
        try:
            result = run()
            self._record_draws()
            if was_paused:
                return result
            self.paused = True
            if groups:
                given = list(tensors_in(arguments))
                self._add_layer(groups, given, result, self.counter.flops - flops_before)
            self.trace.calls += [(label, group, self.flops - counted) for group in known]
            return result
        finally:
            self.paused = was_paused
            self.stack.pop()

    def _add_layer(
        self, groups: list[WeightGroup], given: list[torch.Tensor], result: Any, flops: int
    ) -> None:
        """Records the call of a known layer as one step."""
        label, made = self.stack[-1][0], list(tensors_in(result))
        inputs, side = self._sources(given)
        if not inputs:  # Such as an embedding of positions: its weights act as bare parameters.
            names = [name for g in groups for name in g.tensor_names if name in self.parameters]
            side |= dict.fromkeys(names, label)
            self.producers.update((tensor, side) for tensor in made)
            return
        number = self._add_step("", "", inputs, side, made[0])
        step = self.trace.steps[number]
        parents, upstream = step.nearest, step.upstream
        for order, group in enumerate(groups):
            group.label, group.key, group.step = label, f"{label.place}:{order}", number
        for stage in sorted({group.stage for group in groups}):
            members = [group for group in groups if group.stage == stage]
            for group in members:
                group.parents, group.upstream = parents, upstream
                if group.key not in self.trace.groups:  # A shared layer counts once.
                    self._record_values(group, inputs, given[0], result)
                    self.trace.groups[group.key] = group
            parents = frozenset(group.key for group in members)
            upstream |= parents
        if groups[0].kind in graph.RECURRENT:
            kernels = [w.size for g in groups for role, w in g.weights.items() if "kernel" in role]
            self.trial_flops += max(0, flops - 2 * sum(kernels) * math.prod(given[0].shape[:-1]))
        self.trace.steps[number] = replace(step, nearest=parents, upstream=upstream)
        self.producers.update((tensor, number) for tensor in made)

    def _record_values(
        self, group: WeightGroup, inputs: tuple[int, ...], x: torch.Tensor, result: Any
    ) -> None:
        if group.pick_output:
            group.output = self._checksum(group.pick_output(result))
        if group.stage == 0:
            group.inputs = inputs
            if self.checksums and x.ndim > 1:
                values = np.moveaxis(as_array(x), group.feature_axis, -1)
                group.features = (values + values**2).sum(tuple(range(x.ndim - 1)))

    def _sources(self, given: list[torch.Tensor]) -> tuple[tuple[int, ...], _SideInputs]:
        """Returns the steps that made these tensors, and what else went into them."""
        inputs, side = [], _SideInputs()
        for tensor in given:
            if name := self.names.get(id(tensor)):
                side[name] = self.stack[-1][0]
            elif isinstance(producer := self.producers.get(tensor), int):
                inputs.append(producer)
            elif producer:
                side |= producer
        return tuple(dict.fromkeys(inputs)), side

    def _add_step(
        self, op: str, arguments: str, inputs: tuple[int, ...], side: _SideInputs, y: torch.Tensor
    ) -> int:
        """Records a step with the result `y`, and any bare parameters in it. Returns its number."""
        steps, number = self.trace.steps, len(self.trace.steps)
        nearest = frozenset().union(*(steps[n].nearest for n in inputs))
        upstream = frozenset().union(*(steps[n].upstream for n in inputs))
        if y.dtype == torch.bool:  # Keras makes a mask inside a layer, where torch has a step.
            nearest -= {graph.INPUT}
        for name, label in side.items():
            tensor = self.parameters[name]
            weights = {"parameter": Weight(tuple(tensor.shape), (WeightPiece(name),))}
            bare = WeightGroup("", weights, trainable=tensor.requires_grad, any_layout=True)
            bare.label, bare.key, bare.step = label, name, number
            bare.parents, bare.upstream = nearest, upstream
            self.trace.groups.setdefault(name, bare)
        upstream |= {*side}
        dtype = str(y.dtype).removeprefix("torch.") if y.is_floating_point() else ""
        size, checksum = y.numel(), self._checksum(y)
        steps.append(
            Step(*self.stack[-1], op, arguments, inputs, nearest, upstream, size, dtype, checksum)
        )
        return number

    def _checksum(self, tensor: torch.Tensor) -> Checksum:
        return Checksum.of(as_array(tensor)) if self.checksums else Checksum()

    def _record_draws(self) -> None:
        """Records the draws since the last call, as those of the running layer."""
        new = self.counter.draws[self.draws_seen :]
        self.draws_seen += len(new)
        if (state := host_random_state()) != self.host_state:
            new.append(RandomNumbers(1))
            self.host_state = state
            self.trace.may_branch = True
        self.trace.draws += [RandomDraw(self.stack[-1][0], numbers) for numbers in new]


def _arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Prints the arguments of a call, without its tensors."""

    def plain(value: Any) -> bool:
        return value is not None and not list(tensors_in(value))

    named = [f"{key}={v!r}" for key, v in kwargs.items() if key != "inplace" and plain(v)]
    return ", ".join([*map(repr, filter(plain, args)), *named])
