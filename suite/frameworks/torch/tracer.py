"""Traces a torch model's Python into a graph, only where the graph is the same program.

`torch.fx` runs code for real, and loses whatever it does besides calling torch. Here the code runs
with stand-ins for everything outside it, which let it read and call but never write. It is then
a function of what it read, and the graph equals it for as long as those values stay the same.
"""

import builtins
import dis
import inspect
import math
import operator
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import fx, nn

from suite.frameworks.torch.internals import HOOKS

#: A function and its arguments, with the value that it gave during the trace.
Read = tuple[Callable[..., Any], tuple[Any, ...], Any]

_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.memory_format)
_PURE_BUILTINS = (enumerate, list, max, min, range, reversed, sum, tuple, zip)
#: Calls of their functions become the graph's nodes.
_LIBRARIES = (torch, nn.functional, math)
#: What no stand-in can intercept: writes, imports, `is`, and the handlers of `with` and `try`.
_UNSEEN = (
    *("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "DELETE_ATTR", "DELETE_GLOBAL", "DELETE_DEREF"),
    *("IMPORT_NAME", "IS_OP", "MATCH_SEQUENCE", "MATCH_MAPPING", "PUSH_EXC_INFO"),
)


class Untraceable(Exception):
    """The code does something that a graph might not keep."""


def _require(condition: object) -> None:
    if not condition:
        raise Untraceable


class Replacement:
    """A module's `forward` that equals the original. A copy or a saved model gets the original."""

    __wrapped__: Callable[..., Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.__wrapped__,), 0)


def _forward_of(module: nn.Module) -> Any:
    """Returns all that calling the module runs, as it was written, or None if it has hooks."""
    if any(getattr(module, name) for name in HOOKS):
        return None
    forward = module.forward
    return forward.__wrapped__ if isinstance(forward, Replacement) else forward


def _all_modules_have_hooks() -> bool:
    return any(getattr(nn.modules.module, "_global" + name) for name in HOOKS)


def is_same(now: Any, then: Any) -> bool:
    """Compares by identity, and looks inside the kinds of value that each read makes anew."""
    if type(now) is not type(then):
        return False
    if type(now) is tuple:
        return len(now) == len(then) and all(map(operator.is_, now, then))
    if type(now) is MethodType:
        return now.__func__ is then.__func__ and now.__self__ is then.__self__
    return bool(now == then) if type(now) is int else now is then


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _augmented(name: str, left: Any, right: Any) -> Any:
    return getattr(operator, name)(left, right)


def _augmenting(name: str) -> Callable[[Any, Any], Any]:
    return lambda a, b: a.tracer.create_proxy("call_function", _augmented, (name, a, b), {})


class _Symbol(fx.Proxy):
    """A value that is known only when the graph runs. Branching on it fails."""

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype", "device", "T", "mT"):
            return self.tracer.create_proxy("call_function", getattr, (self, name), {})
        _require(callable(getattr(torch.Tensor, name)))
        return lambda *a, **k: self.tracer.create_proxy("call_method", name, (self, *a), k)

    # fx would record `a += b` as `a = a + b`, which leaves other views of `a` unchanged.
    __iadd__, __isub__, __imul__ = map(_augmenting, ("iadd", "isub", "imul"))
    __itruediv__, __ifloordiv__, __imod__ = map(_augmenting, ("itruediv", "ifloordiv", "imod"))
    __ipow__, __iand__, __ior__, __ixor__ = map(_augmenting, ("ipow", "iand", "ior", "ixor"))
    __ilshift__, __irshift__ = map(_augmenting, ("ilshift", "irshift"))


def _stand_in(tracer: "Tracer", real: Any) -> object:
    """Takes the place of an object outside the code. It has no attributes that could hide any."""

    class StandIn:
        def __getattr__(self, name: str) -> Any:
            return tracer.attribute(real, name)

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            return tracer.call(real, *args, **kwargs)

        def __getitem__(self, key: Any) -> Any:
            return tracer.contents(real, "__getitem__", operator.getitem, key)

        def __iter__(self) -> Iterator[Any]:
            return iter(tracer.contents(real, "__iter__", tuple))

        def __len__(self) -> int:
            return int(tracer.contents(real, "__len__", len))

        def __eq__(self, *other: Any) -> Any:
            raise Untraceable

        __bool__ = __contains__ = __repr__ = __eq__

    return StandIn()


class Tracer(fx.proxy.GraphAppendingTracer):
    def __init__(self) -> None:
        super().__init__(fx.Graph())
        self.reads: list[Read] = []
        #: The tensors and layers that the graph uses, by their names in it.
        self.parts: dict[str, Any] = {}
        self.running: list[nn.Module] = []

    def trace(self, function: Callable[..., Any]) -> fx.GraphModule:
        """Traces a call with one tensor. Any exception means that there is no equal graph."""
        _require(not self.read(_all_modules_have_hooks))
        result = self.call(function, self.create_proxy("placeholder", "x", (), {}))
        self.graph.output(self.create_arg(result))
        return fx.GraphModule(self.parts, self.graph)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        if self.running:
            node.meta["module"] = self.running[-1]
        return _Symbol(node, self)

    def read(self, function: Callable[..., Any], *args: Any) -> Any:
        self.reads.append((function, args, value := function(*args)))
        return value

    def admit(self, value: Any) -> Any:
        """Returns what the code gets in place of a value from outside."""
        if type(value) in _CONSTANTS or any(value is each for each in _PURE_BUILTINS):
            return value
        if type(value) is tuple:
            return tuple(map(self.admit, value))
        if type(value) in (torch.Tensor, nn.Parameter):
            return self.use("get_attr", value, (), {})
        if isinstance(value, nn.Module):
            self.read(type, value)  # A parametrization changes it.
        return _stand_in(self, value)

    def use(self, op: str, part: Any, args: Any, kwargs: Any) -> fx.Proxy:
        self.parts[name := f"part{len(self.parts)}"] = part
        return self.create_proxy(op, name, args, kwargs)

    def attribute(self, owner: Any, name: str) -> Any:
        """Reads an attribute, unless that would run a property or other code of its class."""
        _require(not isinstance(type(owner).__getattribute__, FunctionType))
        try:
            kind = type(inspect.getattr_static(owner, name))
            _require(kind in (FunctionType, staticmethod) or not hasattr(kind, "__get__"))
        except AttributeError:
            _require(type(owner).__getattr__ is nn.Module.__getattr__)
        return self.admit(self.read(getattr, owner, name))

    def contents(self, owner: Any, method: str, function: Callable[..., Any], *args: Any) -> Any:
        origin = getattr(getattr(type(owner), method), "__module__", None)
        _require(type(owner) in (list, dict) or origin == nn.Sequential.__module__)
        return self.admit(self.read(function, owner, *args))

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(callee, nn.Module):
            return self.call_layer(callee, args, kwargs)
        if isinstance(callee, MethodType):
            return self.call(callee.__func__, self.admit(callee.__self__), *args, **kwargs)
        if callee is len and not isinstance(args[0], fx.Proxy):
            return len(*args)
        _require(inspect.isroutine(callee))
        if callee is len or any(vars(each).get(callee.__name__) is callee for each in _LIBRARIES):
            # It may return None, and no symbol can tell that it is tested for that.
            _require(callee is not nn.functional.multi_head_attention_forward)
            return self.create_proxy("call_function", callee, args, kwargs)
        return self.isolated(callee)(*args, **kwargs)

    def call_layer(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        """Looks inside the layers that rewrites know, so that they equal their functional forms."""
        kind, forward = type(module), self.read(_forward_of, module)
        _require(forward and kind.__call__ is nn.Module.__call__)
        simple = kind.__module__.startswith("torch.nn.modules.") and not [*module.children()]
        opened = kind in (nn.Conv2d, nn.ReLU, nn.MaxPool2d, nn.Sequential)
        if simple and not opened and forward == MethodType(kind.forward, module):
            return self.use("call_module", module, args, kwargs)
        self.running.append(module)
        result = self.call(forward, *args, **kwargs)
        self.running.pop()
        return result

    def isolated(self, function: FunctionType) -> FunctionType:
        """Returns a copy of the function whose globals, closure and defaults are stand-ins."""
        code = self.read(getattr, function, "__code__")
        names: dict[str, Any] = {"__builtins__": {}}
        for instruction in _instructions(code):
            name = instruction.argval
            _require(instruction.opname not in _UNSEEN)
            _require(instruction.opcode not in dis.hasname or not name.startswith("__"))
            if instruction.opname == "LOAD_GLOBAL" and name not in names:
                value = self.read(function.__globals__.get, name, getattr(builtins, name, None))
                names[name] = self.admit(value)
        closure = tuple(
            CellType(self.admit(self.read(getattr, cell, "cell_contents")))
            for cell in function.__closure__ or ()
        )
        copy = FunctionType(code, names, None, self.admit(function.__defaults__), closure)
        copy.__kwdefaults__ = {k: self.admit(v) for k, v in (function.__kwdefaults__ or {}).items()}
        return copy
