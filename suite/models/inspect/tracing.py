"""Follows a batch through a torch model, or through a Keras model on the torch backend.

Layers report their calls, and a function mode sees what happens between them, such as `F.relu`.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from suite.contract.code_model import Piece
from suite.frameworks.keras.internals import unwrapped
from suite.frameworks.torch.internals import VIEWED
from suite.frameworks.torch.op_counter import Census, Drawn
from suite.models.inspect.graph import (
    INPUT,
    RECURRENT,
    Draw,
    Label,
    Part,
    Sketch,
    Step,
    Trace,
    Unit,
    distance,
)

_UNSKETCHED = Sketch(0, 0, 0)
_MODEL = Label(0, "", "model", leaf=False)


@dataclass(frozen=True)
class _Loose:
    """What a tensor that does not come from the batch was made of."""

    weights: tuple[tuple[str, Label], ...] = ()
    draws: tuple[Draw, ...] = ()

    def __add__(self, other: "_Loose") -> "_Loose":
        return _Loose(tuple(dict.fromkeys(self.weights + other.weights)), self.draws + other.draws)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
    elif isinstance(tensor := unwrapped(value), torch.Tensor):
        yield tensor


def as_array(tensor: torch.Tensor) -> np.ndarray:
    values = tensor.detach()
    return (values.abs() if values.is_complex() else values).double().numpy()


class Tracer(TorchFunctionMode):
    def __init__(self, weights: Mapping[str, torch.Tensor], census: Census, sketches: bool) -> None:
        """`weights` holds the tensors that count as bare parameters outside a known layer."""
        super().__init__()
        self.found, self.weights, self.census, self.sketches = Trace(), weights, census, sketches
        self.names = {id(tensor): name for name, tensor in weights.items()}
        #: A step's number for each tensor that comes from the batch, and `_Loose` for others.
        self.makers: Any = WeakIdKeyDictionary()
        self.frames, self.calls = [(_MODEL, 0)], itertools.count(1)
        #: Inside a known layer, or in our own bookkeeping, functions are not steps.
        self.hidden = 0
        self.backward = False
        self.noted_draws, self.host = 0, _host_state()

    def begin(self, x: torch.Tensor) -> None:
        start = frozenset([INPUT])
        sketch, label = self._sketch(x), Label(0, "the input", "batch")
        self.found.steps.append(Step(label, 0, "", "", (), start, start, x.numel(), "", sketch))
        self.makers[x] = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if self.hidden or self.backward:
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
        inputs, loose = self._sources(given)
        loose += _Loose(draws=self._new_draws())
        unchanged = given and made[0] is given[0] and not name.endswith("_")
        if unchanged and "dropout" not in name and not kwargs.get("inplace"):
            return result
        for tensor in made:
            maker: int | _Loose = loose
            if inputs:
                maker = self._step(name.strip("_"), _arguments(args, kwargs), inputs, loose, tensor)
            self.makers[tensor] = maker
            if given and tensor is given[0] and VIEWED.of(tensor) is not None and inputs:
                self.makers[VIEWED.of(tensor)] = maker  # It was changed through a view.
        return result

    def layer(
        self, label: Label, units: list[Unit], run: Callable[[], Any], given: Sequence[Any]
    ) -> Any:
        """Runs a layer. `units` is empty unless it is a known one."""
        if self.backward:
            self.found.repeated.append(label)
            return run()
        self._new_draws()
        self.frames.append((label, next(self.calls)))
        first_draw, flops = len(self.found.draws), self.census.flops
        known = bool(units) and not self.hidden
        self.hidden += known
        try:
            result = run()
            self._new_draws()
        finally:
            self.hidden -= known
            frame = self.frames.pop()
        if not self.hidden:
            self.hidden += 1
            self.frames.append(frame)
            given, draws = list(tensors_in(given)), self.found.draws[first_draw:]
            if known:
                self._known_layer(units, given, result, draws, self.census.flops - flops)
            elif len(draws) == 1 and label.leaf:
                draws[0].strength = _strength(given, result)
            self.frames.pop()
            self.hidden -= 1
        return result

    def _known_layer(
        self, units: list[Unit], given: list[Any], result: Any, draws: list[Draw], flops: int
    ) -> None:
        (label, _), (inputs, loose) = self.frames[-1], self._sources(given)
        made = list(tensors_in(result))
        if not inputs:  # Such as an embedding of positions: its weights act as bare parameters.
            names = [name for unit in units for name in unit.tensors]
            weights = tuple((name, label) for name in names if name in self.weights)
            self.makers.update((tensor, loose + _Loose(weights)) for tensor in made)
            return
        number = self._step("", "", inputs, loose, made[0])
        step = self.found.steps[number]
        feeding, upstream = step.units, step.upstream
        stages = []
        for _, stage in itertools.groupby(enumerate(units), lambda each: each[1].stage):
            keys = set()
            for order, unit in stage:
                keys.add(key := f"{label.place}:{order}")
                if key not in self.found.units:  # A shared layer counts once.
                    unit.key, unit.step = key, number
                    unit.parents, unit.upstream = feeding, upstream
                    self._observe(unit, inputs, given[0], result)
                    self.found.units[key] = unit
            stages.append(feeding := frozenset(keys))
            upstream |= feeding
        if units[0].kind in RECURRENT:
            kernels = [p.size for u in units for role, p in u.parts.items() if "kernel" in role]
            needed = min(flops, 2 * sum(kernels) * math.prod(given[0].shape[:-1]))
            self.found.rehearsed_flops += flops - needed
            flops = needed
        self.found.units[f"{label.place}:0"].flops += flops
        # torch's recurrent layers draw between their stages.
        for draw, after in zip(draws, stages[:-1] or itertools.repeat(feeding), strict=False):
            draw.after, draw.inside = after, len(stages) == 1
        self.found.steps[number] = replace(step, units=feeding, upstream=upstream)
        self.makers.update((tensor, number) for tensor in made)

    def _observe(self, unit: Unit, inputs: tuple[int, ...], x: torch.Tensor, result: Any) -> None:
        if unit.pick:
            unit.output = self._sketch(unit.pick(result))
        if not unit.stage:
            unit.inputs = inputs
            if self.sketches and x.ndim > 1:
                values = np.moveaxis(as_array(x), unit.axis, -1)
                unit.features = (values + values**2).sum(tuple(range(x.ndim - 1)))

    def _sources(self, given: list[torch.Tensor]) -> tuple[tuple[int, ...], _Loose]:
        inputs, loose = [], _Loose()
        for tensor in given:
            if name := self.names.get(id(tensor)):
                loose += _Loose(((name, self.frames[-1][0]),))
            elif isinstance(maker := self.makers.get(tensor), int):
                inputs.append(maker)
            elif maker:
                loose += maker
        return tuple(dict.fromkeys(inputs)), loose

    def _step(
        self, op: str, arguments: str, inputs: tuple[int, ...], loose: _Loose, made: torch.Tensor
    ) -> int:
        steps, number = self.found.steps, len(self.found.steps)
        units = frozenset().union(*(steps[n].units for n in inputs))
        upstream = frozenset().union(*(steps[n].upstream for n in inputs))
        for draw in loose.draws:
            if draw.applied_to is None:
                draw.after, draw.applied_to = units, inputs[0]
        for name, label in loose.weights:
            tensor = self.weights[name]
            part = Part(tuple(tensor.shape), (Piece(name),))
            bare = Unit(label, "bare", {"parameter": part}, trainable=tensor.requires_grad)
            bare.key, bare.parents, bare.upstream, bare.step = name, units, upstream, number
            self.found.units.setdefault(name, bare)
        upstream |= {name for name, _ in loose.weights}
        dtype = str(made.dtype).removeprefix("torch.") if made.is_floating_point() else ""
        size, sketch = made.numel(), self._sketch(made)
        steps.append(
            Step(*self.frames[-1], op, arguments, inputs, units, upstream, size, dtype, sketch)
        )
        return number

    def _sketch(self, tensor: torch.Tensor) -> Sketch:
        return Sketch.of(as_array(tensor)) if self.sketches else _UNSKETCHED

    def _new_draws(self) -> tuple[Draw, ...]:
        """Those since the last call, which belong to the layer that is running."""
        drawn, self.noted_draws = self.census.draws[self.noted_draws :], len(self.census.draws)
        if (host := _host_state()) != self.host:
            drawn.append(Drawn(1))
            self.host, self.found.may_branch = host, True
        after = self.found.steps[-1].units
        self.found.draws += (draws := [Draw(self.frames[-1][0], each, after) for each in drawn])
        return tuple(draws)


def _host_state() -> tuple[object, ...]:
    """Changes whenever Python's or NumPy's global generator draws."""
    numpy: Any = np.random.get_state()
    python = random.getstate()[1]
    return python[0], python[-1], numpy[1][0], *numpy[2:]


def _strength(given: list[torch.Tensor], result: Any) -> float | None:
    if not given or not torch.is_tensor(result) or result is given[0]:
        return None
    return distance(as_array(given[0]), as_array(result))


def _arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    def plain(value: Any) -> bool:
        return value is not None and not any(True for _ in tensors_in(value))

    named = [f"{key}={v!r}" for key, v in kwargs.items() if key != "inplace" and plain(v)]
    return ", ".join([*map(repr, filter(plain, args)), *named])
