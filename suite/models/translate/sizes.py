"""Sizes that change from batch to batch: with its number of samples, or with their shape."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

#: The number of samples in the exported batch, which holds no values. It is a prime that no layer
#: is likely to have, so the sizes that grow with the batch are its multiples. A symbolic size would
#: not survive `len(x)`.
BATCH_SIZE = 10_007


class FixedShape(Exception):
    """The port cannot follow the samples' shape."""


def _both(function: Callable[[Any, Any], Any]) -> Any:
    def compute(a: Any, b: Any) -> Any:
        if not isinstance(b, int):
            raise FixedShape
        return paired(*map(function, _values(a), _values(b)))

    return compute


def _compared(function: Callable[[Any, Any], bool]) -> Any:
    return lambda a, b: function(_values(a), _values(b)) if isinstance(b, int) else NotImplemented


class Size(int):
    """A size that has another value in a second export, whose samples have another shape."""

    other: int
    __add__ = __radd__ = _both(operator.add)
    __mul__ = __rmul__ = _both(operator.mul)
    __sub__, __rsub__ = _both(operator.sub), _both(lambda a, b: b - a)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv), _both(lambda a, b: b // a)
    __mod__, __rmod__ = _both(operator.mod), _both(lambda a, b: b % a)
    __eq__, __ne__, __lt__ = map(_compared, (operator.eq, operator.ne, operator.lt))
    __hash__ = int.__hash__

    def __neg__(self) -> int:
        return self * -1

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        raise FixedShape  # Only `formula` can put it into code.


def _values(size: int) -> tuple[int, int]:
    return int(size), getattr(size, "other", int(size))


def paired(first: int, second: int) -> int:
    if first == second:
        return first
    (size := Size(first)).other = second
    return size


def has_samples(size: int) -> bool:
    return int(size) != 0 and int(size) % BATCH_SIZE == 0


def varies(size: Any) -> bool:
    return isinstance(size, Size) or (type(size) is int and has_samples(size))


def broadcast(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """All have the same rank."""
    return tuple(next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True))


def formula(size: int, axes: Mapping[str, int]) -> str:
    """Writes it in terms of "samples" and of a sample's axes, as in "2 * steps - 1"."""
    choices = [(), *itertools.product(axes), *itertools.combinations_with_replacement(axes, 2)]
    batch = ["samples"] * has_samples(size)
    first, second = _values(size // BATCH_SIZE if batch else size)
    found = []
    for names in choices:
        a, b = _values(math.prod(axes[name] for name in names))
        times, rest = divmod(second - first, b - a) if a != b else (first, second - first)
        if not rest and times and not (batch and first != times * a):
            found.append((abs(first - times * a), times, names, first - times * a))
    if not found:
        raise FixedShape
    _, times, names, plus = min(found)
    text = " * ".join([*[str(times)] * (times != 1), *batch, *names]) or "1"
    return f"{text} {'+-'[plus < 0]} {abs(plus)}" if plus else text
