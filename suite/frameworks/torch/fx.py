"""Edits the graphs of those parts of a torch model that `tracer.py` shows to equal their code."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import fx, nn

from suite.frameworks.patching import Patches
from suite.frameworks.torch.tracer import Replacement, Tracer, is_same

Edit = Callable[[fx.GraphModule, Any], bool]


class Trace:
    """Runs a function's graph while that equals it, and otherwise the function itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        tracer = Tracer()
        self.function, self.traced, self.reads = function, tracer.trace(function), tracer.reads

    def holds(self) -> bool:
        try:
            return all(is_same(read(*args), value) for read, args, value in self.reads)
        except (AttributeError, LookupError, ValueError):  # It has been deleted.
            return False

    def __call__(self, x: Any) -> Any:
        as_traced = type(x) is torch.Tensor and self.holds()
        return self.traced.forward(x) if as_traced else self.function(x)


def _try_trace(function: Callable[..., Any]) -> Trace | None:
    try:
        trace = Trace(function)
    except Exception:
        return None
    return trace if trace.holds() else None


class _Traced(Replacement):
    """A `forward` as one trace or, in a Sequential, as traces between the layers that have none."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self.__wrapped__ = original
        whole = _try_trace(original)
        self.steps: list[Any] = [whole] if whole else []
        self.chain: Any = ()
        if (
            not whole
            and type(original) is MethodType
            and original.__func__ is nn.Sequential.forward
        ):
            self.chain = original.__self__
        self.layers = tuple(self.chain)
        for traceable, run in groupby(self.layers, lambda m: bool(_try_trace(nn.Sequential(m)))):
            layers = list(run)
            trace = traceable and _try_trace(nn.Sequential(*layers).forward)
            self.steps += [trace] if trace else layers
        self.traces = [step for step in self.steps if isinstance(step, Trace)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or kwargs or not is_same(tuple(self.chain), self.layers):
            return self.__wrapped__(*args, **kwargs)
        (x,) = args
        for step in self.steps:
            x = step(x)
        return x


def _place_of_forward(module: nn.Module) -> tuple[Any, str]:
    """Returns where the module's own `forward` is kept, behind any functions that wrap it."""
    place: tuple[Any, str] = module, "forward"
    wrappers = set()
    while isinstance(wrapper := getattr(*place, None), FunctionType) and wrapper not in wrappers:
        wrappers.add(wrapper)
        cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
        place = (cells["forward"], "cell_contents") if "forward" in cells else place
    return place if isinstance(wrapper, MethodType | Replacement) else (module, "forward")


def edit_graphs(model: nn.Module, edit: Edit) -> bool:
    """Offers each node to `edit`, and returns whether it changed any.

    Every module is edited, so the parts still gain when a hook makes the whole run as written.
    """
    changed = False
    for module in model.modules():
        forward: Any = getattr(*(place := _place_of_forward(module)), None)
        forward = forward if isinstance(forward, _Traced) else _Traced(forward)
        for trace in forward.traces:
            if sum(edit(trace.traced, node) for node in list(trace.traced.graph.nodes)):
                trace.traced.recompile()
                setattr(*place, forward)
                changed = True
    return changed


class _Marking(fx.Interpreter):
    def __init__(self, traced: fx.GraphModule, call: Callable[..., Any]) -> None:
        super().__init__(traced)
        self.call = call

    def run_node(self, node: fx.Node) -> Any:
        if node.op in ("call_function", "call_method") and "module" in node.meta:
            return self.call(node.meta["module"], super().run_node, node)
        return super().run_node(node)


def mark_modules(model: nn.Module, call: Callable[..., Any], patches: Patches) -> None:
    """Runs each module's work through `call(module, function, *args)`, in edited graphs too."""
    for module in model.modules():
        forward = getattr(*_place_of_forward(module))
        for trace in forward.traces if isinstance(forward, _Traced) else ():
            if trace.holds():  # The marks themselves must not count as a change.
                patches.set(trace, "reads", [])
                patches.set(trace.traced, "forward", _Marking(trace.traced, call).run)
    for module in model.modules():
        patches.set(module, "forward", partial(call, module, module.forward))
