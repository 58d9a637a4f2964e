"""Matches the data's inputs to a model's arguments, and finds the logits in what it returns."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from suite.errors import BadInput

#: The names under which a model that computes its own loss may take the targets.
LABELS = ("labels", "label", "targets", "target", "y")
#: Begins the name of an array that has none in its batch.
UNNAMED = "array_"


class NoLoss(BadInput):
    """The model was to compute its own loss, and does not."""


class WantsInputs(BadInput):
    """The model has arguments that are named like further arrays of the data."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(f"The model takes further inputs. Add --extra-inputs {','.join(names)}.")
        self.names = names


def arguments_of(function: Callable[..., Any], required: bool = False) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [
        p.name for p in named if p.name != "training" and (not required or p.default is p.empty)
    ]


class ReturnsLoss(Exception):
    """The model computes its own loss, so the data must be read again for that."""


def building_arguments(function: Callable[..., Any], facts: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the facts about the data that a model's function asks for, and has not bound."""
    try:
        taken, required = arguments_of(function), arguments_of(function, required=True)
    except (TypeError, ValueError):
        return {}
    offered = {key for key in ("num_classes", "input_shape") if key in taken and facts.get(key)}
    wanted = {*required, *offered} - {*getattr(function, "keywords", ())}
    return {key: facts[key] for key in facts.keys() & wanted}


def match_inputs(
    arguments: Sequence[str], names: Sequence[str], required: Sequence[str] = ()
) -> dict[str, str]:
    """Returns the argument for each key of a batch. An input that has none is left out.

    The first of the `names` is that of `x`, which otherwise goes to the first free argument.
    """
    matched = {name: name for name in names[1:] if name in arguments}
    if "labels" in names[1:] and (taken := [name for name in LABELS if name in arguments[1:]]):
        matched["labels"] = taken[0]
    free = [argument for argument in arguments if argument not in matched.values()]
    matched = {"x": names[0] if names[0] in free or not free else free[0], **matched}
    # Arrays without a name of their own fill the `required` arguments that are left.
    unnamed = [name for name in names if name.startswith(UNNAMED)] + [*{"labels"} & {*names}]
    left = [argument for argument in required if argument not in matched.values()]
    return matched | dict(zip((n for n in unnamed if n not in matched), left, strict=False))


def all_outputs(result: Any) -> list[Any]:
    """Lists the tensors in a model's result. Any that is called `logits` comes first."""
    if hasattr(result, "shape"):
        return [result]
    if not isinstance(result, Mapping) and hasattr(result, "logits"):
        others = result if isinstance(result, tuple) else vars(result).values()
        result = [result.logits, *(each for each in others if each is not result.logits)]
    if isinstance(result, Mapping):
        result = [result[key] for key in sorted(result, key=lambda key: key != "logits")]
    parts = result if isinstance(result, tuple | list) else ()
    return [tensor for part in parts for tensor in all_outputs(part)]


def outputs_first(result: Any) -> list[Any]:
    """Lists the same tensors, with any single numbers such as a loss at the end."""
    return sorted(all_outputs(result), key=lambda tensor: not len(tensor.shape))


def first_output(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `forward` return only the tensor that the loss takes."""

    def logits(*args: Any, **kwargs: Any) -> Any:
        return outputs_first(forward(*args, **kwargs))[0]

    return logits


def loss_in(result: Any) -> Any:
    """Returns the tensor that is called `loss`, or else a first one without axes, or else None."""
    named = result.get("loss") if isinstance(result, Mapping) else getattr(result, "loss", None)
    first = [] if named is not None else [t for t in all_outputs(result)[:1] if not len(t.shape)]
    return first[0] if first else named


def scalars_in(result: Any) -> list[Any]:
    return [tensor for tensor in all_outputs(result) if not len(tensor.shape)]


def only_loss(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a model return nothing but its loss."""

    @functools.wraps(forward)
    def loss(*args: Any, **kwargs: Any) -> Any:
        result = forward(*args, **kwargs)
        if (found := loss_in(result)) is not None:
            return found
        if not (scalars := scalars_in(result)):
            raise NoLoss("The model returns no loss, which would be a tensor without axes.")
        if scalars[1:]:
            raise ValueError("it returns several tensors without axes, and none is first or `loss`")
        return scalars[0]

    return loss
