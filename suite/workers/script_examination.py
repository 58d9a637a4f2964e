"""The job that runs the user's script for the first time, and watches it train."""

import contextlib
import importlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from suite.contract.script import Script
from suite.errors import BadInput, abort
from suite.unedited import running
from suite.unedited.imports import when_imported
from suite.unedited.lifted import Lifted
from suite.unedited.observer import LOADING, Observer
from suite.unedited.overlay import Overlay
from suite.workers.events import Emit, Stage
from suite.workers.script_jobs import finish

#: No script accumulates the gradients of so many batches.
_MOST_BACKWARD_PASSES = 300
_KERAS = "suite.unedited.keras_lifting"
_HOW_TO_TRAIN = "It must train with an optimizer of torch.optim, or with Keras' fit"


@dataclass(frozen=True)
class Watched:
    script: Script
    device: str
    lifted: Lifted


@dataclass(frozen=True)
class WatchScript:
    script: Script

    def run(self, emit: Emit) -> Watched:
        emit(Stage(f"running {self.script.source.name} until it trains"))
        observer = _Watching(self.script, emit)
        overlay = running.observe(self.script, observer)
        assert overlay
        observer.overlay, overlay.read = overlay, set()
        when_imported("torch", lambda _: observer.follow_torch())
        when_imported("keras", lambda _: importlib.import_module(_KERAS).note_arguments())
        try:
            running.run(partial(running.run_whole, self.script), observer, list)
        except running.ScriptFailed as failure:
            if observer.torch and observer.torch.watcher:  # It has trained well when unwatched.
                observer.torch.watching.close()
                observer.end_torch(
                    replace(observer.torch.found, why_not=f"it then fails with {failure}")
                )
            raise BadInput(
                f"Your script fails with {failure}. Mend that, or its arguments."
            ) from None


class _Watching(Observer):
    overlay: Overlay

    def __init__(self, script: Script, emit: Emit) -> None:
        super().__init__()
        self.script, self.emit, self.name = script, emit, script.source.name
        self.torch: Any = None
        self.keras: Any = None
        self.backward_passes = 0
        #: The paths that it had made, and those that it had read, when it began to train.
        self.prepared: tuple[set[str], set[str]] | None = None

    def follow_torch(self) -> None:
        self.torch = importlib.import_module("suite.unedited.torch_lifting").TorchLifting(self.name)

    def _begin(self) -> None:
        if not self.prepared:
            self.emit(Stage(f"watching {self.name} train"))
            self.prepared = {*self.overlay.changed}, self.overlay.read or set()
            self.overlay.read = None

    def enter(self, phase: str) -> str:
        if self.torch and self.torch.watcher and LOADING in (phase, self.phase):
            self.torch.watcher.paused = self.torch.is_loading = phase == LOADING
        return super().enter(phase)

    def on_batch(self, loader: Any) -> None:
        self.torch.loaders.append((len(self.torch.order), loader))

    def on_backward(self, loss: Any) -> None:
        self.backward_passes += not self.keras
        if self.backward_passes > _MOST_BACKWARD_PASSES:
            abort(f"Your script computes gradients, and no optimizer uses them. {_HOW_TO_TRAIN}.")

    def on_update(self, optimizer: Any) -> None:
        self._begin()
        self.backward_passes, self.updates = 0, self.updates + 1
        if not self.keras and (lifted := self.torch.on_update(optimizer)):
            self.end_torch(lifted)

    def end_torch(self, lifted: Lifted) -> NoReturn:
        (loader, batches), steps = self.torch.loader, 0
        with contextlib.suppress(TypeError):  # It may have no length, or there may be none.
            steps = -(-len(loader) // batches)
        lacks = bool(loader and not loader.num_workers and hasattr(loader.dataset, "__len__"))
        facts = {"updates": self.torch.period, "epoch_steps": steps, "lacks_workers": lacks}
        self._end(lifted, step_s=self.torch.step_s, **facts)

    def on_fit(self, model: Any, given: dict[str, Any], fit: Any) -> None:
        self._begin()
        if not (self.keras and self.keras.model is model):
            if self.torch:
                self.torch.stand_down()
            self.keras = importlib.import_module(_KERAS).KerasLifting(self.name, model, given)

    def on_step(self, done: int) -> None:
        if lifted := self.keras.on_step(done):
            self._end(lifted, step_s=self.keras.step_s, epoch_steps=self.keras.epoch_steps)

    def on_end(self) -> None:
        if not self.updates:
            raise BadInput(f"Your script ends without having trained. {_HOW_TO_TRAIN}.")
        raise BadInput(
            f"Your script ends too soon to be timed, after {self.updates:,} updates. Give it "
            "arguments with which it takes at least 25."
        )

    def _end(self, lifted: Lifted, **facts: Any) -> NoReturn:
        if self.has_downloaded and self.prepared:
            self.overlay.keep_downloads(*self.prepared)
        runtime = importlib.import_module(f"{self.implementation}.runtime").RUNTIME
        script = replace(self.script, implementation=self.implementation, **facts)
        finish(self.emit, Watched(script, runtime.device_of(self.weight), lifted))
