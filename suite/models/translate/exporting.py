"""Runs a model under `torch.export`, which gives its forward pass as pure ATen operations.

A Keras model runs on the torch backend, so its own layers and `keras.ops` end up here too. Inputs,
the model's tensors and layers that stay whole enter the graph as one opaque operation of our own.
"""

import contextlib
import logging
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.fx.traceback import annotate, preserve_node_meta
from torch.overrides import TorchFunctionMode

from suite.errors import describe_error
from suite.frameworks.keras.internals import unwrapped
from suite.frameworks.torch.internals import DECOMPOSITIONS, SET_GRAD_ENABLED, TREE_MAP
from suite.models.translate.builder import CONVERTERS, Call, Converter, LayerInfo
from suite.models.translate.formulas import FORMULAS
from suite.models.translate.graph import Obstacle, Obstacles, Scope, Untranslatable
from suite.models.translate.sizes import has_samples
from suite.models.translate.user_lines import running_line

#: What Python gets for a value that the export does not have, so that it can go on.
_STAND_INS = {"__bool__": True, "__int__": 1, "__index__": 1, "__float__": 1.0}
_VALUE_ACCESS = (*_STAND_INS, "item", "tolist", "numpy", "__array__")
_MOST_SINGLE_SAMPLES = 64


@torch.library.custom_op("epochbench::opaque", mutates_args=())
def opaque(number: int, inputs: list[Tensor], shape: list[int], dtype: torch.dtype) -> Tensor:
    raise RuntimeError("This operation exists only in an exported graph.")


opaque.register_fake(lambda number, inputs, shape, dtype: torch.empty(shape, dtype=dtype))


@dataclass(frozen=True)
class ModelTensor:
    """A parameter, a buffer or any other tensor that exists before the pass."""

    #: Empty unless it is among the model's weights.
    name: str
    values: Tensor


class Exporter(TorchFunctionMode):
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.names = {id(tensor): name for name, tensor in tensors.items()}
        #: What each opaque operation stands for, and each annotated call, by its number.
        self.meanings: list[Converter | ModelTensor] = []
        self.calls: list[Call] = []
        self.obstacles: list[Obstacle] = []
        #: The layers that are running, with the innermost last.
        self.layers = [LayerInfo("", "", False, "")]
        self.scope: tuple[Scope, ...] = ()
        #: The exported program's own input, on which every opaque operation hangs.
        self.anchor = torch.zeros(())
        self.placeholders: dict[int, Tensor] = {}
        #: The names of the tensors that the pass changes.
        self.written: set[str] = set()
        self.tracks_gradients = True
        self.uniform: list[Tensor] = []
        self.single_samples: Counter[str] = Counter()
        self.outermost_frame = sys._getframe(1)
        #: Where an error began. Keras rewraps one that passes through its layers.
        self.failure: Obstacle | None = None

    def export(self, forward: Callable[[], list[Tensor]]) -> torch.export.ExportedProgram:
        exporter = self

        class Pass(nn.Module):
            def forward(self, anchor: Tensor) -> list[Tensor]:
                exporter.anchor = anchor
                with exporter, exporter.inside(exporter.layers[0]), _variables_as_tensors():
                    return forward()

        table = _with_ours(torch.export.default_decompositions())
        try:
            with _quietly(), preserve_node_meta():
                program = torch.export.export(Pass(), (self.anchor,))
                return program.run_decompositions(table)
        except Exception:
            if not self.failure:
                raise
            raise Obstacles([*self.obstacles, self.failure]) from None

    def decomposed_further(self, program: torch.export.ExportedProgram) -> Any:
        """Applies torch's own formulas for the operations that have no converter, if it has any."""
        formulas = DECOMPOSITIONS.get()
        wanted = {node.target for node in program.graph.nodes} & formulas.keys()
        if all(op.overloadpacket.__name__ in CONVERTERS for op in wanted):
            return None
        table = _with_ours(torch.export.default_decompositions())
        table.update(
            {op: formulas[op] for op in wanted if op.overloadpacket.__name__ not in CONVERTERS}
        )
        with contextlib.suppress(Exception), _quietly(), preserve_node_meta():
            return program.run_decompositions(table)
        return None

    def opaque(
        self,
        meaning: Converter | ModelTensor,
        inputs: Sequence[Tensor],
        shape: Sequence[int],
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Returns a tensor for whatever a converter will make of these inputs."""
        self.meanings.append(meaning)
        result: Tensor = opaque(len(self.meanings) - 1, [self.anchor, *inputs], [*shape], dtype)
        return result

    def refuse(self, what: str) -> None:
        self.obstacles.append(Obstacle(what, self.where()))

    @contextlib.contextmanager
    def inside(self, layer: LayerInfo) -> Iterator[None]:
        self.layers.append(replace(layer))
        outer = self.scope
        self.scope += (Scope(layer.name, layer.type),) if layer.name else ()
        try:
            yield
        except Exception as error:
            self._note_failure(error)
            raise
        finally:
            self.layers.pop()
            self.scope = outer

    def where(self, error: Exception | None = None) -> str:
        layer = self.layers[-1]
        line = layer.line or running_line(self.outermost_frame, error)
        title = f"{layer.name} ({layer.type})" if layer.name else "the model"
        return f"{title}, at {line}" if line else title

    def _note_failure(self, error: Exception) -> None:
        what = str(error)
        if not isinstance(error, Untranslatable):
            what = f"code that needs real tensors ({describe_error(error)[:200]})"
        self.failure = self.failure or Obstacle(what, self.where(error))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__
        first = unwrapped(args[0]) if args else None
        if name == SET_GRAD_ENABLED:  # The export would lose our notes on the calls that follow.
            self.tracks_gradients = bool(first)
            return None
        if name == "data" and not _is_real(first):  # The export cannot follow it.
            func, name = Tensor.detach, "detach"
        if name in _VALUE_ACCESS and not _is_real(first):
            return self._value_of(func, name, args)
        changes = name.endswith("_") and not name.endswith("__")
        if (changes or name == "__setitem__") and id(first) in self.names:
            self.refuse(f"changing {self.names[id(first)]} in the forward pass")
        if id((kwargs or {}).get("out")) in self.names:
            target = kwargs["out"]
            values = self.__torch_function__(func, types, args, kwargs | {"out": None})
            self.written.add(self.names[id(target)])
            meaning = ModelTensor(self.names[id(target)], target)
            self.placeholders[id(target)] = self.opaque(meaning, [values], target.shape)
            return target
        is_chance = name in ("lt", "__lt__") and any(first is drawn for drawn in self.uniform)
        if is_chance and type(args[1]) in (int, float) and args[1] <= 0:
            return False  # It is a chance of 0, such as that of skipping a layer.
        args, kwargs = TREE_MAP.get()(self._placeholder, (args, kwargs or {}))
        self.calls.append(
            Call(name.strip("_"), self.layers[-1], self.where(), self.tracks_gradients, self.scope)
        )
        try:
            self._refuse_loop(name, args, kwargs)
            with annotate({"call": len(self.calls) - 1}):
                result = func(*args, **kwargs)
        except Exception as error:
            self._note_failure(error)
            raise
        if name == "rand" and not result.ndim:
            self.uniform.append(result)
        return result

    def _placeholder(self, value: Any) -> Any:
        """Replaces a real tensor, so that the export cannot change it or lose its name."""
        if not _is_real(value := unwrapped(value)):
            return value
        if id(value) not in self.placeholders:
            meaning = ModelTensor(self.names.get(id(value), ""), value)
            self.placeholders[id(value)] = self.opaque(meaning, [], value.shape, value.dtype)
        return self.placeholders[id(value)]

    def _value_of(self, func: Any, name: str, args: Any) -> Any:
        """torch knows the values of small constants. Any other one is an obstacle."""
        if args[0].numel() == 1:
            with contextlib.suppress(Exception):
                if type(value := func(*args)) in (bool, int, float, list):
                    return value
        self.refuse("reading the value of a tensor")
        if name in ("tolist", "numpy", "__array__"):
            self.failure = self.failure or self.obstacles.pop()
            raise Untranslatable
        return _STAND_INS.get(name, 1)

    def _refuse_loop(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        """A loop over the exported batch would take minutes."""
        if name in ("unbind", "__iter__"):
            count = args[0].shape[kwargs.get("dim", args[1] if args[1:] else 0)]
        elif name == "__getitem__" and args[0].ndim and has_samples(len(args[0])):
            key = args[1][0] if isinstance(args[1], tuple) and args[1] else args[1]
            self.single_samples[str(key)] += isinstance(key, int)
            count = len(args[0]) if len(+self.single_samples) > _MOST_SINGLE_SAMPLES else 1
        else:
            return
        if has_samples(count):
            raise Untranslatable("a loop over the samples of a batch")


def _with_ours(table: Any) -> Any:
    for op in [op for op in table.keys() if op.overloadpacket.__name__ in CONVERTERS]:  # noqa: SIM118
        del table[op]
    for name, formula in FORMULAS.items():
        packet = getattr(torch.ops.aten, name)
        overloads = (getattr(packet, each) for each in packet.overloads() if "out" not in each)
        table.update({op: formula for op in overloads if "name" not in op.name()})
    return table


def _variables_as_tensors() -> contextlib.AbstractContextManager[object]:
    """Older code wraps tensors in `Variable`, which detaches them, and takes only real ones."""

    def detached(kind: type, data: Tensor, *flags: Any, **named: Any) -> Tensor:
        return data.detach()

    return mock.patch.object(type(torch.autograd.Variable), "__call__", detached)


def _is_real(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """torch logs each failure at length, and warns of its own deprecated parts."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
