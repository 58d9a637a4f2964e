"""Turns the inputs of a script's watched steps into batches, with one row for each sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from suite.models.code.signature import UNNAMED

_STORED = (torch.float32, torch.int64, torch.bool)


@dataclass
class Input:
    #: The code for the tensor as the script had it, in which `{}` stands for the batch's array.
    form: str
    #: That array in each step. A constant has none.
    batches: list[Tensor]
    name: str = ""


def batch_size_of(inputs: Sequence[Sequence[Tensor]], of_loader: int | None) -> int:
    """`inputs` has each input's values in all steps."""
    changing = [own for own in inputs if _changes(own) and own[0].ndim]
    shapes = [own[0].shape for own in changing or inputs if own[0].ndim]
    if any(of_loader in shape[:2] for shape in shapes):
        return of_loader or 1
    sizes = [shape[0] for shape in shapes]
    # One that is flattened has a multiple of the others' size.
    dividing = (size for size in sorted(sizes) if size > 1 and max(sizes) % size == 0)
    return next(dividing, 1)


def _changes(values: Sequence[Tensor]) -> bool:
    return any(not torch.equal(values[0], each) for each in values[1:])


def as_input(values: Sequence[Tensor], size: int) -> Input:
    shape, dtype = values[0].shape, values[0].dtype
    store: Callable[[Tensor], Tensor]
    if shape[:1] == (size,):
        form, store = "{}", torch.clone
    elif not _changes(values) and not (shape and shape[0] % size == 0) and size not in shape[:2]:
        return Input("{}", [])
    elif size in shape:
        axis = shape.index(size)
        form, store = f"{{}}.movedim(0, {axis}).contiguous()", lambda x: x.movedim(axis, 0)
    elif shape and shape[0] % size == 0:
        form, store = "{}.flatten(0, 1)", lambda x: x.unflatten(0, (size, -1))
    else:  # It changes from step to step, and is the same for all samples.
        form, store = "{}[0]", lambda x: x.expand(size, *shape)
    stored = dtype if dtype in _STORED else _STORED[not dtype.is_floating_point]
    form += f".to({dtype})" * (stored != dtype)
    form += ".detach().requires_grad_()" * values[0].requires_grad
    return Input(form, [store(each.detach()).to(stored).contiguous() for each in values])


def name_inputs(inputs: Sequence[Input]) -> list[Input]:
    """Returns those that are no constants. The first, `x`, is the largest of 2 to 4 axes."""
    arrays = [each for each in inputs if each.batches]
    arrays.sort(key=lambda each: (not 2 <= each.batches[0].ndim <= 4, -each.batches[0].numel()))
    for number, each in enumerate(arrays):
        each.name = f"{UNNAMED}{number}" if number else "x"
    if arrays and arrays[0].batches[0].ndim == 1:
        first = arrays[0]
        first.form = first.form.replace("{}", "{}[:, 0]")
        first.batches = [each[:, None] for each in first.batches]
    return arrays
