"""Reads the user's optimizers and schedules into recipes. This file imports no framework."""

import contextlib
import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from suite.contract.code_model import Declared, ModelSource
from suite.contract.optimizer_kinds import recipe_of
from suite.errors import BadInput
from suite.frameworks.keras.compiled import MOST_RATES, optimizer_config
from suite.models.code.ownership import is_installed
from suite.models.code.serialization import class_names, pickled_source

#: These choose torch's kernels, which is what a contender's options do.
_KERNELS = ("foreach", "fused", "capturable", "differentiable")


def parts_of(given: Any, interval: str | None = None) -> Iterator[tuple[Any, str | None]]:
    """Yields the optimizers and schedules in whatever a `configure_optimizers` may return.

    Each comes with "step" or "epoch", if a dictionary says when it is stepped.
    """
    if isinstance(given, Mapping):
        for key in ("optimizer", "lr_scheduler", "scheduler"):
            yield from parts_of(given.get(key), given.get("interval", interval))
    elif isinstance(given, list | tuple):
        yield from (part for each in given for part in parts_of(each, interval))
    elif given is not None:
        yield given, interval


def declared_by(given: Any, model: Any) -> Declared:
    """`given` is an optimizer, perhaps with a schedule. Its weights may be those of `model`."""
    parts = [*parts_of(given)]
    kinds = {"torch.Optimizer", "keras.Optimizer"}
    if len(optimizers := [each for each, _ in parts if kinds & class_names(each)]) != 1:
        raise BadInput(
            f"optimizer must give one optimizer of torch or Keras, and gives {len(optimizers)}. "
            "Several need a training_step that says what each of them does."
        )
    schedules = [part for part in parts if part[0] is not optimizers[0]]
    if "keras.Optimizer" in class_names(optimizer := optimizers[0]):
        config = optimizer_config(optimizer, *(schedule for schedule, _ in schedules[:1]))
        return Declared("keras", ({"config": config},))
    named = dict(model.named_parameters()) if hasattr(model, "named_parameters") else {}
    held = {id(each) for group in optimizer.param_groups for each in group["params"]}
    names = {id(each): name for name, each in named.items()}
    if not held <= names.keys() and optimizer.param_groups[1:]:
        raise BadInput(
            "The optimizer's groups hold weights that are not the model's. Give that very model "
            "as torch_model, or give as optimizer a function of the model."
        )
    trained = (name for name, each in named.items() if each.requires_grad)
    if held <= names.keys() and (omitted := [n for n in trained if id(named[n]) not in held]):
        raise BadInput(
            f"The optimizer leaves out {omitted[0]}, which is not frozen. Freeze such weights "
            "with requires_grad_(False), so that no contender computes their gradients."
        )
    by_update = ("OneCycleLR", "CyclicLR")
    usual = "step" if any(type(each).__name__ in by_update for each, _ in schedules) else "epoch"
    per_epoch = [(interval or usual) == "epoch" for _, interval in schedules]
    return of_torch(optimizer, names, [each for each, _ in schedules], any(per_epoch))


def of_torch(
    optimizer: Any,
    names: Mapping[int, str],
    schedules: Sequence[Any],
    per_epoch: bool,
    earlier_rates: Sequence[Sequence[float]] = (),
) -> Declared:
    """`names` has the weights' names by id. The schedules are run, and then put back."""
    kind, groups = type(optimizer), optimizer.param_groups
    closure = inspect.signature(kind.step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise BadInput(
            f"{kind.__name__} computes the loss several times in a step. Choose another."
        )
    taken = inspect.signature(kind.__init__).parameters.keys() - {"params", "lr", *_KERNELS}
    arguments = [{key: _plain(own[key]) for key in own if key in taken} for own in groups]
    left_out = [f"the optimizer's {key}=True" for key in _KERNELS[:2] if groups[0].get(key)]
    rates = [*earlier_rates, *_rates(optimizer, schedules, left_out)]
    recipes = []
    for number, group in enumerate(groups):
        own = [each[number] for each in rates]
        recipe = recipe_of("torch", class_source(kind), arguments[number])
        weights = [names.get(id(each)) for each in group["params"] if each.requires_grad]
        recipe |= {"learning_rate": max(own), "weights": tuple(filter(None, weights))}
        if len({*map(tuple, rates)}) > 1:
            recipe |= {"shares": tuple(rate / (max(own) or 1) for rate in own)}
            recipe |= {"lr_schedule": "own", "per_epoch": per_epoch}
        recipes += [recipe] if weights else []
    return Declared("torch", tuple(recipes), tuple(left_out))


def _rates(optimizer: Any, schedules: Sequence[Any], left_out: list[str]) -> list[list[float]]:
    """Lists each group's learning rate from now on, and names what that cannot show."""
    known = sys.modules["torch"].optim.lr_scheduler
    groups, steady = optimizer.param_groups, []
    for each in schedules:
        if isinstance(each, known.LRScheduler) and not isinstance(each, known.ReduceLROnPlateau):
            steady.append(each)
        else:
            left_out.append(f"the schedule {type(each).__name__}, which needs more than the step")
    rates = [[float(group["lr"]) for group in groups]]
    states, settings = [each.state_dict() for each in steady], [dict(group) for group in groups]
    # A schedule with an end may refuse to go beyond it.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, IndexError):
        for _ in range(MOST_RATES if steady else 0):
            for each in steady:
                each.step()
            rates.append([max(0.0, float(group["lr"])) for group in groups])
    for key in ("momentum", "betas"):
        if groups[0].get(key) != settings[0].get(key):
            left_out.append(f"the schedule's changes to the optimizer's {key}")
    for each, state in zip(steady, states, strict=True):
        each.load_state_dict(state)
    for group, own in zip(groups, settings, strict=True):
        group.update(own)
    return rates


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    value = value.item() if hasattr(value, "item") else value
    if not (value is None or isinstance(value, int | float | str)):
        raise BadInput(f"An optimizer's argument is a {type(value).__name__}. Give only numbers.")
    return value


def class_source(kind: type) -> ModelSource:
    """Says where any process finds this class."""
    name, module = kind.__name__, kind.__module__
    if getattr(sys.modules.get("torch.optim"), name, None) is kind:
        return ModelSource(name, module="torch.optim")
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or module == "__main__" or name != kind.__qualname__:
        return pickled_source(name, kind)
    return ModelSource(name, module=module) if is_installed(Path(file)) else ModelSource(name, file)
