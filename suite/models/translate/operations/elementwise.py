"""Arithmetic, comparisons and other functions that take one value at a time, and broadcast."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import call
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Node, Operation
from suite.models.translate.operations.operands import Count, Positions, Scalar
from suite.models.translate.operations.shapes import constant, values_of, with_rank
from suite.models.translate.port_files import TORCH_TYPES, Step
from suite.models.translate.sizes import BATCH_SIZE, broadcast, varies

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
_SYMBOLS |= {"floor_divide": "//", "remainder": "%"}
#: These have the same name in `torch` and in `keras.ops`.
_MATH = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "square", "reciprocal"),
    *("sin", "cos", "tan", "sinh", "cosh", "erf", "abs", "sign", "ceil", "round"),
    *("trunc", "erfinv", "erfc"),
)
#: Keras begins these with "arc".
_INVERSES = ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2")
_LOGIC = ("logical_not", "logical_and", "logical_or", "logical_xor", "isnan", "isinf")
#: Each comparison's name in Keras, and its operator.
_COMPARISONS = {"eq": ("equal", "=="), "ne": ("not_equal", "!="), "lt": ("less", "<")}
_COMPARISONS |= {"le": ("less_equal", "<="), "gt": ("greater", ">"), "ge": ("greater_equal", ">=")}
#: Ids take this way through a Keras input that has no type.
_THROUGH_FLOAT = ("int32", "float32", "int32")


@dataclass(frozen=True)
class Arithmetic(Operation):
    symbol: str

    def to_keras(self, step: Step) -> str:
        a, b = step.inputs
        is_sum = self.symbol == "+" and a.shape == b.shape and step.node.dtype == "float32"
        if is_sum and a.batch_first and len(a.shape) > 1:
            return step.layer("Add")([a, b])
        return self.to_torch(step)

    def to_torch(self, step: Step) -> str:
        a, b = step.inputs
        return (
            f"({a}) ** {b}" if self.symbol == "**" and "-" in a.text else f"{a} {self.symbol} {b}"
        )


@dataclass(frozen=True)
class Function(Operation):
    #: torch's name for it.
    name: str

    def to_keras(self, step: Step) -> str:
        if self.name == "to":
            return call("ops.cast", step.x, step.node.dtype)
        name = _COMPARISONS[self.name][0] if self.name in _COMPARISONS else self.name
        name = f"arc{name[1:]}" if name in _INVERSES else name
        return call(f"ops.{'stop_gradient' if name == 'detach' else name}", *step.inputs)

    def to_torch(self, step: Step) -> str:
        if self.name == "to":
            return call(f"{step.x}.to", TORCH_TYPES[step.node.dtype])
        if self.name in _COMPARISONS:
            return f" {_COMPARISONS[self.name][1]} ".join(map(str, step.inputs))
        numbers = [isinstance(source.op, Scalar) for source in step.node.inputs]
        if self.name in ("maximum", "minimum") and any(numbers):
            x, bound = step.inputs[:: -1 if numbers[0] else 1]
            return call(f"{x}.clamp", **{"min" if self.name == "maximum" else "max": bound})
        return call(f"torch.{self.name}", *step.inputs)


def elementwise(g: Builder, op: Operation, *operands: Any, dtype: str | None = None) -> Node:
    """The operands are nodes or numbers. The type is that of the converted operation by default."""
    rank = max((each.rank for each in operands if isinstance(each, Node)), default=0)
    numbers = [number_in(each) for each in operands]
    if None not in numbers or (isinstance(op, Function) and op.name in _LOGIC):
        numbers = [None if isinstance(each, Node) else each for each in operands]
    nodes = []
    for operand, number in zip(operands, numbers, strict=True):
        if number is None:
            nodes.append(with_rank(g, operand, rank))
        elif counted := _counted(g, number, rank, dtype or g.dtype):
            nodes.append(counted)
        else:
            nodes.append(g.add(Scalar(number), shape=(1,) * rank, dtype=dtype))
    shape = broadcast([node.shape for node in nodes])
    return g.add(op, *nodes, shape=shape, dtype=dtype or g.dtype)


def _counted(g: Builder, number: Any, rank: int, dtype: str) -> Node | None:
    """Returns a node for a size that varies, or for a multiple of one over the batch's size."""

    def is_round(value: float) -> bool:
        return math.isclose(value, float(f"{value:.6g}"), rel_tol=1e-13)

    shape = (1,) * rank
    size = int(number) if isinstance(number, float) and number % 1 == 0 else number
    if varies(size):
        return g.add(Count(size), shape=shape, dtype="int32" if dtype == "bool" else dtype)
    if not (math.isfinite(number) and is_round(number * BATCH_SIZE) and not is_round(number)):
        return None
    parts = Scalar(float(f"{number * BATCH_SIZE:.6g}")), Count(BATCH_SIZE)
    times, count = (g.add(op, shape=shape, dtype="float32") for op in parts)
    return g.add(Arithmetic("/"), times, count, shape=shape, dtype="float32")


def positions(g: Builder, count: int, start: int = 0, step: int = 1) -> Node:
    if not varies(count):
        counted = constant(g, np.arange(count), "int32")
    else:
        counted = g.add(Positions(), shape=(count,), dtype="int32")
    return arithmetic(g, arithmetic(g, counted, "*", step, "int32"), "+", start, "int32")


@converts("arange")
def _arange(g: Builder, first: Any, *others: Any, **_: Any) -> Node:
    counted = cast(g, positions(g, g.shape[0]), g.dtype)
    scaled = arithmetic(g, counted, "*", others[1] if others[1:] else 1, g.dtype)
    return arithmetic(g, scaled, "+", first if others else 0, g.dtype)


def number_in(operand: Any) -> Any:
    """Returns the one number that an operand holds, or None if it is a tensor of several."""
    if isinstance(operand, Node):
        operand = operand.op.value if isinstance(operand.op, Scalar) else values_of(operand)
    if isinstance(operand, np.ndarray):
        return operand.item() if operand.size == 1 else None
    return operand


def cast(g: Builder, x: Any, dtype: str) -> Any:
    if not isinstance(x, Node) or x.dtype == dtype:
        return x
    if (number := number_in(x)) is not None and dtype == "float32":
        return float(number)
    if x.op == Function("to") and (x.inputs[0].dtype, x.dtype, dtype) == _THROUGH_FLOAT:
        return x.inputs[0]
    return elementwise(g, Function("to"), x, dtype=dtype)


@converts("_to_copy", "convert_element_type")
def _cast(g: Builder, x: Node, dtype: Any = None, **_: Any) -> Node:
    result = cast(g, x, g.dtype)
    return result if isinstance(result, Node) else constant(g, np.array(result))


@converts("copy")
def _copy(g: Builder, target: Node, source: Node, non_blocking: bool = False) -> Node:
    return source if source.dtype == g.dtype else elementwise(g, Function("to"), source)


def arithmetic(g: Builder, a: Any, symbol: str, b: Any, dtype: str = "float32") -> Node:
    a, b = cast(g, a, dtype), cast(g, b, dtype)
    neutral = number_in(b) == (0 if symbol in "+-" else 1) and symbol not in ("//", "%")
    if neutral and isinstance(a, Node):
        return a
    if isinstance(b, Node) and (symbol, number_in(a)) in (("*", 1), ("+", 0)):
        return b
    if symbol == "/" and isinstance(a, Node) and a.op == Arithmetic("*"):
        factor, divisor = number_in(a.inputs[1]), number_in(b)
        if factor and divisor and math.isclose(factor, divisor):
            return a.inputs[0]
    return elementwise(g, Arithmetic(symbol), a, b, dtype=dtype)


@converts(*_SYMBOLS)
def _arithmetic(g: Builder, a: Any, b: Any, alpha: float = 1, rounding_mode: Any = None) -> Node:
    symbol = "//" if rounding_mode else _SYMBOLS[g.operation]
    if rounding_mode == "trunc":
        return cast(g, _truncated_ratio(g, a, b), g.dtype)
    if symbol == "//" and g.dtype == "float32":  # torch's `//` refuses a backward pass.
        a, b = (elementwise(g, Function("detach"), x) if isinstance(x, Node) else x for x in (a, b))
    if g.dtype == "bool":
        return elementwise(g, Function("logical_and" if symbol == "*" else "logical_or"), a, b)
    if symbol == "**" and number_in(b) == 2:
        return elementwise(g, Function("square"), a)
    if alpha != 1:
        b = arithmetic(g, b, "*", alpha, g.dtype) if isinstance(b, Node) else b * alpha
    return arithmetic(g, a, symbol, b, g.dtype)


def _truncated_ratio(g: Builder, a: Any, b: Any) -> Node:
    return elementwise(g, Function("trunc"), arithmetic(g, a, "/", b), dtype="float32")


@converts("fmod")
def _fmod(g: Builder, a: Any, b: Any) -> Node:
    whole = cast(g, _truncated_ratio(g, a, b), g.dtype)
    return arithmetic(g, a, "-", arithmetic(g, whole, "*", b, g.dtype), g.dtype)


@converts("neg")
def _negate(g: Builder, x: Node) -> Node:
    return arithmetic(g, x, "*", -1, g.dtype)


@converts(*_MATH, *_INVERSES, "maximum", "minimum", "detach")
def _function(g: Builder, *operands: Any, decimals: int = 0) -> Node:
    if decimals:
        rounded = _function(g, arithmetic(g, operands[0], "*", 10.0**decimals))
        return arithmetic(g, rounded, "/", 10.0**decimals)
    return elementwise(g, Function(g.operation), *(cast(g, each, g.dtype) for each in operands))


@converts(*_COMPARISONS, *_LOGIC, "bitwise_not", "bitwise_and", "bitwise_or", "bitwise_xor")
def _logic(g: Builder, *operands: Any) -> Node:
    if g.dtype != "bool":
        return elementwise(g, Function(g.operation), *operands)
    name = g.operation.replace("bitwise", "logical")
    neutral = {"logical_and": True, "logical_or": False}.get(name)
    others = [each for each in operands if neutral is None or number_in(each) is not neutral]
    if len(others) < len(operands):
        return cast(g, others[0], "bool")
    return elementwise(g, Function(name), *operands, dtype="bool")


@converts("where")
def where(g: Builder, condition: Node, a: Any, b: Any) -> Node:
    if (fixed := number_in(condition)) is not None:
        return (
            chosen
            if isinstance(chosen := a if fixed else b, Node)
            else constant(g, np.array(chosen))
        )
    return elementwise(g, Function("where"), condition, cast(g, a, g.dtype), cast(g, b, g.dtype))
