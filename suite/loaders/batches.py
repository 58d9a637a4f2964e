"""Finds the arrays in a loader's batch, and gives them the layout and types that a step takes."""

import functools
import keyword
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from suite.contract import IGNORED
from suite.contract.loader import LabelStep, Place
from suite.errors import BadInput
from suite.models.code.signature import LABELS, UNNAMED

_SAMPLES = ("input_ids", "token_ids", "pixel_values", "images", "image", "x")
_RESERVED = ("y", "raw", "targets", "self", "kept", "torch")


class NoTask(BadInput):
    """None of our tasks fits the batches. A model with a loss of its own can still take them."""


def to_numpy(array: Any) -> np.ndarray:
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def at(batch: Any, place: Place) -> Any:
    return functools.reduce(operator.getitem, place, batch)


def _arrays(batch: Any, place: Place = ()) -> Iterator[Place]:
    if hasattr(batch, "shape"):
        if to_numpy(batch).dtype.kind in "buif" and len(batch.shape):
            yield place
    elif isinstance(batch, Mapping | list | tuple):
        for key, part in batch.items() if isinstance(batch, Mapping) else enumerate(batch):
            yield from _arrays(part, (*place, key))


def find_places(batch: Any, label: str | None, as_it_is: bool = False) -> dict[str, Place]:
    """Returns where `x`, `y` and any further inputs are. Token ids alone are their own labels.

    A batch that is taken `as_it_is` has no `y`. Any array that could be one is called `labels`.
    """
    found = [*_arrays(batch)]
    named = {str(place[-1]): place for place in found if place and isinstance(place[-1], str)}
    if label and label not in named:
        raise BadInput(f"Your loader's batches have no {label}. Choose from: {', '.join(named)}.")
    labels = [named[key] for key in (label, *LABELS) if key in named]
    if isinstance(batch, list | tuple) and len(batch) > 1:
        last = [place for place in found if place[0] == len(batch) - 1]
        labels += (last if len(last) == 1 else []) if as_it_is else last[:1] or [(-1,)]
    inputs = [place for place in found if place not in labels[:1]]
    x = next((named[key] for key in _SAMPLES if key in named), inputs[0] if inputs else None)
    fits = x is not None and len(at(batch, x).shape) in (2, 3, 4) and {*labels[:1]} <= {*found}
    if x is None or not (fits or as_it_is):
        raise NoTask(
            "Your loader's batches hold no arrays of samples and labels. Yield (samples, labels) "
            "or a dictionary, with numbers in tensors of two to four axes. Give a table or "
            "untokenised text as a DataFrame."
        )
    places = {"x": x} | ({"labels": labels[0]} if labels and labels[0] != x else {})
    places = places if as_it_is else {"x": x, "y": labels[0] if labels else x}
    for number, place in enumerate((each for each in inputs if each != x), 1):
        own = to_numpy(at(batch, place))
        is_mask = own.shape == tuple(at(batch, x).shape) and np.isin(own, (0, 1)).all()
        name = place[-1] if isinstance(place[-1], str) else "attention_mask" if is_mask else ""
        if name.isidentifier() and not (name in (*places, *_RESERVED) or keyword.iskeyword(name)):
            places[name] = place
        elif as_it_is:
            places[f"{UNNAMED}{number}"] = place
        elif not name:
            raise NoTask(
                "Your loader's batches hold a further array without a name. Yield a dictionary "
                "whose keys are the model's arguments and `labels`. Sample weights are not taken."
            )
    return places


def structure_of(batch: Any, places: Mapping[str, Place], place: Place = ()) -> Any:
    """Returns the batch with each array's name in its place, and None for anything else."""
    if isinstance(batch, Mapping):
        keys = (key for key in batch if isinstance(key, str | int))
        return {key: structure_of(batch[key], places, (*place, key)) for key in keys}
    if isinstance(batch, list | tuple) and any(_arrays(batch)):
        return [structure_of(part, places, (*place, n)) for n, part in enumerate(batch)]
    return next((name for name, own in places.items() if own == place), None)


def as_targets(xp: Any, y: Any, step: LabelStep) -> Any:
    """`xp` is NumPy, torch or TensorFlow's NumPy."""
    if step == "shift":
        return xp.concatenate([y[:, 1:], xp.full_like(y[:, :1], IGNORED)], 1)
    if step == "move_channels":
        return xp.moveaxis(y, 1, -1)
    if step == "argmax":
        return xp.argmax(y, -1)
    keys = {"drop_second_axis": np.s_[:, 0], "drop_last_axis": np.s_[..., 0]}
    return y if step == "keep" else y[keys.get(step, np.s_[..., None])]


def padded(array: np.ndarray, shape: Sequence[int], name: str) -> np.ndarray:
    """Pads or cuts each sample at its ends. Labels that are added do not count."""
    array = array[(slice(None), *map(slice, shape))]
    amounts = [(0, size - own) for size, own in zip(shape, array.shape[1:], strict=True)]
    fill = IGNORED if name in ("y", "labels") and array.dtype.kind == "i" else 0
    return np.pad(array, [(0, 0), *amounts], constant_values=fill)
