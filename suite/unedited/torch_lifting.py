"""Follows a torch script from update to update, until it can lift its step.

The first updates show how many make a step, how long that takes and which modules it calls. The
next steps are watched, written as code, and replayed.
"""

import contextlib
import gc
import inspect
import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from suite.contract.code_model import ModelSource
from suite.errors import BadInput, describe_error
from suite.frameworks.patching import Patches
from suite.frameworks.torch.internals import INNER_SCHEDULES
from suite.frameworks.torch.tensors import channels_last
from suite.frameworks.torch.weights import tensors
from suite.models.code import torch_model
from suite.models.code.loading import load_text
from suite.models.code.serialization import pack
from suite.models.lift import lifting
from suite.models.lift.running import Made
from suite.models.lift.watching import Call, Step
from suite.models.lift.writing import Unliftable, Written, stages_of
from suite.unedited.lifted import RECORDED_STEPS, Lifted
from suite.unedited.script_watcher import ScriptWatcher, holder_of, variable_of
from suite.unedited.step_inputs import as_input, batch_size_of, name_inputs

#: A slow script gets only the fewest steps of each kind, once they have taken this long.
_PATIENCE_S = 10
_FIRST_UPDATES, _MOST_TRIES = 12, 200


class TorchLifting:
    """It must exist before the script's own code has a reference to any function of torch."""

    def __init__(self, name: str) -> None:
        self.name, self.found = name, Lifted()
        self.order: list[Any] = []
        self.times: list[float] = []
        self.modules: dict[nn.Module, str] = {}
        #: The DataLoader of each batch, by the number of updates before it.
        self.loaders: list[tuple[int, Any]] = []
        self.period, self.step_s, self.is_loading = 0, 0.0, False
        self.watcher: ScriptWatcher | None = None
        self.noting = nn.modules.module.register_module_forward_pre_hook(self._note_module)
        self._note_settings(Patches())

    def _note_settings(self, patches: Patches) -> None:
        """The step is lifted in plain float32. Its precision becomes that of every contender."""

        def enter(context: Any) -> None:
            if vars(context).get("_enabled") and context.fast_dtype != torch.float32:
                self.found.precision = str(context.fast_dtype).removeprefix("torch.")

        def compile(model: Any = None, **_: Any) -> Any:
            self.found.left_out.append("the script's torch.compile")
            return model or (lambda function: function)

        scaler = torch.amp.GradScaler.__init__
        patches.set(torch.autocast, "__enter__", enter)
        patches.set(torch.autocast, "__exit__", lambda *_: False)
        patches.set(
            torch.amp.GradScaler, "__init__", lambda own, *_, **__: scaler(own, enabled=False)
        )
        patches.set(torch, "compile", compile)
        self.patches = patches

    def stand_down(self) -> None:
        """The script trains with Keras."""
        self.noting.remove()
        self.patches.close()

    def _note_module(self, module: nn.Module, _: Any) -> None:
        if self.order and module not in self.modules:
            is_inner = any(module is each for known in self.modules for each in known.modules())
            self.modules[module] = "" if is_inner else variable_of(module, sys._getframe(1))

    @property
    def loader(self) -> tuple[Any, int]:
        """The DataLoader that feeds the steps, if one does, and its batches in a step."""
        counts = Counter(self.loaders)
        usual = Counter((loader, count) for (_, loader), count in counts.items() if loader)
        if not usual or usual.most_common(1)[0][1] < len(self.order) / self.period / 2:
            return None, 0
        return usual.most_common(1)[0][0]

    def on_update(self, optimizer: Any) -> Lifted | None:
        """Returns the outcome once there is one."""
        self.order.append(optimizer)
        self.times.append(time.perf_counter())
        try:
            if self.watcher:
                return self._on_watched_update(self.watcher, optimizer)
            if self._has_found_period():
                self._begin_watching()
            return None
        except (Unliftable, BadInput) as error:
            self.found.why_not = str(error).rstrip(".")
        except Exception as error:
            self.found.why_not = f"lifting it fails with {describe_error(error)}"
        return self.found

    def _has_found_period(self) -> bool:
        order, count = self.order, len(self.order)
        is_slow = self.times[-1] - self.times[0] > _PATIENCE_S
        periods = (p for p in range(1, count // 2 + 1) if order[p:] == order[:-p])
        period = next(periods, 0)
        if count > 20 * _FIRST_UPDATES and not period:
            self.period, self.step_s = 1, (self.times[-1] - self.times[0]) / (count - 1)
            raise Unliftable("its optimizers take their steps in no regular order")
        if not period or count % period or count < (2 * period + 1 if is_slow else _FIRST_UPDATES):
            return False
        ends = self.times[period - 1 :: period]
        self.period, self.step_s = period, min(b - a for a, b in itertools.pairwise(ends))
        return True

    def _begin_watching(self) -> None:
        self.noting.remove()
        holder = holder_of(self.modules, dict.fromkeys(self.order))
        self.found.parameters = sum(each.numel() for each in holder.parameters())
        self.found.batch_size = getattr(self.loader[0], "batch_size", None) or 1
        for optimizer in self.order:
            closure = inspect.signature(type(optimizer).step).parameters.get("closure")
            if closure and closure.default is closure.empty:
                raise Unliftable(f"{type(optimizer).__name__} computes its loss several times")
        if others := {each.dtype for each in holder.parameters()} - {torch.float32}:
            raise Unliftable(f"it has weights in {str(others.pop()).removeprefix('torch.')}")
        self.watcher = watcher = ScriptWatcher(holder)
        self.schedules = {each: each.last_epoch for each in _schedules(self.order)}
        self.began, self.watching = time.perf_counter(), contextlib.ExitStack()
        self.watching.enter_context(
            lifting.repeatable_draws(lambda: watcher.in_step and not self.is_loading)
        )
        self.watching.enter_context(watcher.watching())
        watcher.begin()

    def _on_watched_update(self, watcher: ScriptWatcher, optimizer: Any) -> Lifted | None:
        watcher.evidence.note_update(watcher, optimizer)
        if len(self.order) % self.period:
            return None
        watcher.paused = True
        needed = {call for step in watcher.steps for call in _calls(step)}
        watcher.given = {call: value for call, value in watcher.given.items() if call in needed}
        shapes = [[value.shape for value in self._inputs(step)] for step in watcher.steps]
        alike = [step for step, own in zip(watcher.steps, shapes, strict=True) if own == shapes[-1]]
        enough = 3 if time.perf_counter() - self.began > _PATIENCE_S else RECORDED_STEPS
        is_usual = 2 * len(alike) > len(shapes)
        if not (len(shapes) >= enough and is_usual) and len(shapes) < enough + 2:
            watcher.begin()
            return None
        self.watching.close()
        self.patches.close()
        if not is_usual:
            watcher.left_out["the differences between its batches' shapes"] = None
        by_step = [s for s, was in self.schedules.items() if s.last_epoch - was >= len(shapes) - 1]
        watcher.steps = alike
        with torch.enable_grad():
            self._lift(watcher, Made([], [*self.schedules], by_step))
        return self.found

    def _inputs(self, step: Step) -> list[torch.Tensor]:
        assert self.watcher
        return [self.watcher.given[call] for call in _calls(step) if call in self.watcher.given]

    def _lift(self, watcher: ScriptWatcher, made: Made) -> None:
        found, evidence, holder = self.found, watcher.evidence, watcher.model
        evidence.after = lifting.copies(tensors(holder))
        values = [*zip(*map(self._inputs, watcher.steps), strict=True)]
        size = found.batch_size = batch_size_of(
            values, found.batch_size if self.loader[0] else None
        )
        inputs = [as_input(own, size) for own in values]
        if size < 2 or not (arrays := name_inputs(inputs)):
            raise Unliftable("it takes no batch of several samples")
        for number, (each, own) in enumerate(zip(inputs, values, strict=True)):
            if not each.batches:
                holder.register_buffer(name := f"constant_{number}", own[-1].detach())
                for state in (
                    (evidence.before, evidence.after) if own[-1].is_floating_point() else ()
                ):
                    state[name] = own[-1].detach()
            each.form = each.form.format(
                f'kept["{each.name}"]' if each.batches else f"self.model.{name}"
            )
        for step in watcher.steps:
            step.samples, own_calls = size, (c for c in _calls(step) if c in watcher.given)
            for call, each in zip(own_calls, inputs, strict=True):
                call.text = each.form
        evidence.inputs = {each.name: each.batches[-1] for each in arrays}
        source = replace(pack("torch_model", holder), function=self.name, loss="model")
        written = _for_any_batch_size(watcher, source, evidence.inputs)
        source, left_out = replace(source, step=written.text), written.left_out
        found.source, found.declared = lifting.proven(watcher, source, left_out, evidence, made)
        found.left_out += watcher.left_out
        for each in arrays:
            joined = torch.cat(each.batches).cpu()
            found.arrays[each.name] = (
                channels_last(joined) if each.name == "x" else joined
            ).numpy()


def _calls(step: Step) -> list[Call]:
    return [call for stage in stages_of(step) for call in stage]


def _schedules(optimizers: list[Any]) -> list[Any]:
    kind = torch.optim.lr_scheduler.LRScheduler
    found = [each for each in gc.get_objects() if issubclass(type(each), kind)]
    inner = [part for each in found for part in getattr(each, INNER_SCHEDULES.name, ())]
    own = (each for each in found if any(lifting.serves(each, one) for one in optimizers))
    return [each for each in own if each not in inner and hasattr(each, "last_epoch")]


def _for_any_batch_size(
    watcher: ScriptWatcher, source: ModelSource, inputs: dict[str, torch.Tensor]
) -> Written:
    """Tries which of the step's numbers must follow the batch's size for it to run on another.

    With the script's own size, every choice computes the same.
    """
    size, model = len(inputs["x"]), torch_model.build(replace(source, loss="task"))
    trainable = [name for name, each in watcher.model.named_parameters() if each.requires_grad]
    smaller = {
        name: each[: size // 2 + 1 if size > 3 else 2].cpu() for name, each in inputs.items()
    }
    places = [
        (call, place)
        for call in _calls(watcher.steps[-1])
        for place, number in enumerate(call.numbers)
        if type(number) is int and number > 1 and number % size == 0
    ]
    for sized in itertools.islice(_subsets(places), _MOST_TRIES):
        written = lifting.step_code(watcher, [*inputs], trainable, sized)
        with contextlib.suppress(Exception):
            load_text(written.text).Step(model)(**smaller)
            return written
    raise Unliftable(f"it takes only batches of exactly {size:,} samples")


def _subsets(places: list[tuple[Call, int]]) -> Iterator[set[tuple[Call, int]]]:
    """Starts from each call's first, since the batch's size usually leads a shape."""
    likely = {*{call: (call, place) for call, place in reversed(places)}.values()}
    for count in range(len(places) + 1):
        yield from (likely ^ {*changed} for changed in itertools.combinations(places, count))
