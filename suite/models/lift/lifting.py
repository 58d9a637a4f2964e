"""Lifts a torch model's own training step, and proves that the result does what the model did.

`running.py` has the model train, `watching.py` notes what it does, and `writing.py` turns that into
code. That code is then replayed on the last batch, and must give each update the same gradients.
"""

import ast
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from suite.contract import Dataset
from suite.contract.batch import assembled
from suite.contract.code_model import Declared, ModelSource
from suite.errors import BadInput, describe_error
from suite.frameworks.torch.internals import dispatch_mode
from suite.frameworks.torch.tensors import to_tensors
from suite.frameworks.torch.weights import tensors
from suite.models.code import torch_model
from suite.models.code.guard import Guard, remove_created, standing
from suite.models.code.own_optimizer import of_torch
from suite.models.code.own_step import own_methods
from suite.models.lift import running
from suite.models.lift.watching import Call, Watcher
from suite.models.lift.writing import Unliftable, Written, write
from suite.text import abridged

#: The watched batches' sizes. The first two are equal, so what changes there is no size.
_SIZES = (6, 6, 10, 8)
_TOLERANCE = 1e-3
Tensors = dict[str, torch.Tensor]


@dataclass
class Evidence:
    """The last watched step, with the model's tensors before and after it."""

    inputs: Tensors = field(default_factory=dict)
    before: Tensors = field(default_factory=dict)
    #: For each update: its weights' gradients, and their new values.
    updates: list[tuple[Tensors, Tensors]] = field(default_factory=list)
    after: Tensors = field(default_factory=dict)

    def note_update(self, watcher: Watcher, optimizer: Any) -> None:
        watcher.note_update(optimizer)
        with watcher.pausing():
            own = _weights_of(optimizer, watcher.model)
            gradients = {name: each.grad for name, each in own.items() if each.grad is not None}
            self.updates.append((copies(gradients), copies({n: own[n] for n in gradients})))


def with_lifted_step(
    sources: Mapping[str, ModelSource], data: Dataset, steps: int
) -> tuple[Mapping[str, ModelSource], Declared | None]:
    """Gives a torch model's source the code of its own step, if it has one and is to use it."""
    if not ((source := sources.get("torch")) and source.loss == "model") or source.catalog:
        return sources, None
    model = torch_model.build(replace(source, loss="task", inputs=("x",)))
    if not (methods := own_methods(model, "torch")):
        return sources, None
    try:
        lifted, declared = _lift(model, source, data, steps)
    except Unliftable as error:
        raise BadInput(
            f"The {methods[0]} of {source} cannot be given to the contenders, because {error}. "
            "Change that. To time the model's outputs under the task's loss, add --loss task."
        ) from None
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"The {methods[0]} of {source} fails on batches like {source.batch}: "
            f"{describe_error(error)}. Give --data a loader with the batches that it takes."
        ) from None
    return {**sources, "torch": lifted}, declared


def _lift(
    model: Any, source: ModelSource, data: Dataset, steps: int
) -> tuple[ModelSource, Declared]:
    watcher, evidence = Watcher(model), Evidence()

    def give() -> Iterator[Any]:
        for size in _SIZES:
            watcher.paused = True
            rows = np.arange(size * len(watcher.steps), size * (len(watcher.steps) + 1))
            batch = to_tensors(data.read_batch(rows % data.samples), channels_first=True)
            evidence.inputs, evidence.before = copies(batch.inputs), copies(tensors(model))
            evidence.updates.clear()
            watcher.begin_step(batch.inputs)
            yield assembled(ast.literal_eval(source.batch), batch.inputs)
        watcher.paused = True
        evidence.after = copies(tensors(model))

    remedy = "Every contender would do so too, so take that out of the step."
    guard = Guard(f"Training {source.name}", remedy, spare_gradients=sys.maxsize)
    trainable = [name for name, each in model.named_parameters() if each.requires_grad]
    with (
        standing(guard),
        repeatable_draws(),
        register_optimizer_step_post_hook(lambda own, *_: evidence.note_update(watcher, own)),
        watcher.watching(),
    ):
        try:
            made = running.run(model, running.Batches(max(steps, len(_SIZES) + 1), give))
        finally:
            watcher.paused = True
            remove_created()
    made.each_step += [each for each in made.schedules if getattr(each, "last_epoch", 0) > 0]
    last = watcher.steps[-1]
    if unused := [*{*made.optimizers} - {update.optimizer for update in last.updates}]:
        raise Unliftable(f"its {type(unused[0]).__name__} takes no step for some batches")
    written = step_code(watcher, data.input_names, trainable)
    return proven(watcher, replace(source, step=written.text), written.left_out, evidence, made)


def step_code(
    watcher: Watcher,
    inputs: Sequence[str],
    trainable: Sequence[str],
    sized: Collection[tuple[Call, int]] = (),
) -> Written:
    model, last = watcher.model, watcher.steps[-1]
    held = {name for each in last.updates for name in _weights_of(each.optimizer, model)}
    frozen = [name for name in trainable if name not in held]
    idle = [name for name, module in model.named_modules() if not module.training]
    outermost = [name for name in idle if not (name and name.rpartition(".")[0] in idle)]
    return write(watcher.steps, inputs, frozen, outermost, sized)


def proven(
    watcher: Watcher,
    source: ModelSource,
    left_out: list[str],
    evidence: Evidence,
    made: running.Made,
) -> tuple[ModelSource, Declared]:
    """Replays the step that `source` has, and reads its optimizers."""
    model, last = watcher.model, watcher.steps[-1]
    lifted = replace(source, updates=len(last.updates))
    left_out = left_out + _replay(lifted, evidence, [each.clip_norm for each in last.updates])
    names = {id(each): f"model.{name}" for name, each in model.named_parameters()}
    recipes: list[dict[str, Any]] = []
    for number, update in enumerate(last.updates):
        if update.optimizer is made.stand_in:
            continue
        schedules = [each for each in made.schedules if serves(each, update.optimizer)]
        earlier = [step.updates[number].rates for step in watcher.steps]
        by_step = any(each in made.each_step for each in schedules)
        own = of_torch(update.optimizer, names, schedules, not by_step, earlier if by_step else ())
        recipes += [r | {"update": number, "clip_norm": update.clip_norm} for r in own.recipes]
        left_out += own.left_out
        if not schedules and earlier[0] != earlier[-1]:
            left_out.append("the learning rate's changes, which no schedule of torch's makes")
    return lifted, Declared("torch", tuple(recipes), tuple(dict.fromkeys(left_out)))


def serves(schedule: Any, optimizer: Any) -> bool:
    """A library may have given the schedule its own wrapper of the optimizer."""
    groups = getattr(getattr(schedule, "optimizer", None), "param_groups", None)
    return groups is optimizer.param_groups


def _replay(source: ModelSource, evidence: Evidence, clip_norms: list[float]) -> list[str]:
    """Refuses a lifted step with other gradients, and names the changes that it lacks."""
    step: Any = torch_model.build(source).to(evidence.inputs["x"].device).train()
    own, kept = tensors(step.model), dict(evidence.inputs)
    if own.keys() != evidence.before.keys():
        raise Unliftable("the model gets further layers once its training has begun")
    _assign(own, evidence.before)
    for number, (gradients, updated) in enumerate(evidence.updates):
        with repeatable_draws():
            loss = step.updates[number](kept)
        weights = [own[name] for name in gradients]
        found = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
        ours, theirs = (
            torch.cat([g.to_dense().flatten() for g in each])
            for each in (found, gradients.values())
        )
        if most := clip_norms[number]:
            ours *= min(1, most / (float(ours.norm()) + 1e-6))
        if not (ours - theirs).norm() <= _TOLERANCE * theirs.norm():
            raise Unliftable(
                f"update {number + 1} gets other gradients than its loss gives, as after clipping "
                "them by value or changing a mode or a precision within the step"
            )
        _assign(own, updated)
    changed = [
        name for name, t in own.items() if not torch.allclose(t, evidence.after[name], 1e-4, 1e-7)
    ]
    return [f"what the step does to {abridged(changed)} outside its optimizers"] if changed else []


def repeatable_draws(when: Callable[[], bool] = lambda: True) -> Any:
    """A context in which a random operation's result depends on its shape alone."""

    def run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags and when():
            torch.manual_seed(0)
        return func(*args, **kwargs)

    return dispatch_mode(run)


def _weights_of(optimizer: Any, model: Any) -> Tensors:
    held = {id(each) for group in optimizer.param_groups for each in group["params"]}
    if not held <= set(map(id, model.parameters())):
        raise Unliftable("an optimizer holds weights that are not the model's")
    return {name: each for name, each in model.named_parameters() if id(each) in held}


def copies(named: Mapping[str, torch.Tensor]) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in named.items()}


def _assign(targets: Tensors, values: Tensors) -> None:
    """As an optimizer's update does, this tells torch that the weights have changed."""
    with torch.no_grad():
        for name, tensor in values.items():
            targets[name].copy_(tensor)
