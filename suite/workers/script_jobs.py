"""The jobs that run the user's own loop: to examine it, to time it and to check its speed-ups."""

import importlib
import os
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np

from suite.contract import Dataset, Readback, Runtime
from suite.contract.registry import implementation
from suite.contract.script import Script
from suite.errors import BadInput, Unavailable
from suite.frameworks.program import run_text
from suite.unedited import running, speedups
from suite.unedited.observer import PHASES, Observer
from suite.workers.bootstrap import load_runtime, start, versions
from suite.workers.events import Emit, Finished, Stage, Stopwatch, Waiting
from suite.workers.jobs import Assignment, Measurement, TimeEpochs
from suite.workers.peak_memory import PeakMemory

#: The steps that a check compares.
PROBED_STEPS = 4
#: A script's first steps compile, or get their speed-ups.
_WARM_UP = 3


def finish(emit: Emit, answer: object) -> NoReturn:
    """Answer from inside the script. It gets no further, not even to its `finally` blocks."""
    emit(Finished(answer))
    while True:
        threading.Event().wait()


def _runtime(name: str) -> Runtime:
    runtime: Runtime = importlib.import_module(f"{name}.runtime").RUNTIME
    return runtime


def _run(work: Assignment, observer: Observer, loaded: Callable[[], object]) -> NoReturn:
    """Run the workload's script as this contender. `loaded` is called just before the script."""
    workload, name, script = work.workload, work.implementation, work.workload.model.script
    assert script
    overlay = running.observe(script, observer)
    if script.is_whole:  # It makes its own settings.
        load_runtime(implementation(name), work.options, work.device, hides=False)
    else:
        start(name, workload, work.device, work.options, hides=False)
    run_file = running.run_file
    if not speedups.is_stock(name, work.options, script.is_whole):
        text = speedups.speedups_text(name, work.options, work.device)
        observer.speedups = vars(run_text(text))
        run_file = observer.speedups["run_file"]  # That is all that its command adds.
    loaded()
    try:
        if overlay:
            again = partial(overlay.start, script.folder)
            running.run(partial(running.run_whole, script, run_file), observer, again)
        running.run(
            partial(running.fit, script, workload.data, workload.batch_size), observer, list
        )
    except running.ScriptFailed as failure:
        if name == script.implementation:
            raise failure.__cause__ or failure from None
        # The error itself may quote the user's data.
        kind = type(failure.__cause__).__name__
        raise Unavailable(
            f"your own training code is written for {script.implementation}, and here it raises "
            f"{kind}"
        ) from None


@dataclass(frozen=True)
class Examined:
    script: Script
    parameters: int
    precision: str


@dataclass(frozen=True)
class ExamineFit:
    """Has a Keras model take a few steps of its own on one backend."""

    script: Script
    data: Dataset
    batch_size: int

    def run(self, emit: Emit) -> Examined:
        described, script = implementation(self.script.implementation), self.script
        emit(Stage(f"trying the model's own step in {described.name}"))
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        observer = _Examining(lambda found: finish(emit, Examined(*found)))
        running.observe(script, observer)
        load_runtime(described, described.defaults(), "cpu", hides=False)
        batches, causes = [script.source.batch, "['x']"], []  # It may take no labels.
        for batch in dict.fromkeys(batches):
            observer.script = replace(script, source=replace(script.source, batch=batch))
            try:
                running.run(
                    partial(running.fit, observer.script, self.data, self.batch_size),
                    observer,
                    list,
                )
            except running.ScriptFailed as failure:
                causes.append(str(failure))
        raise BadInput(causes[0])


class _Examining(Observer):
    script: Script

    def __init__(self, done: Callable[[tuple[Script, int, str]], None]) -> None:
        super().__init__()
        self.done, self.times = done, dict[int, float]()

    def on_fit(self, model: Any, given: dict[str, Any], fit: Callable[..., Any]) -> None:
        self.model, self.times = model, {}

    def on_step(self, done: int) -> None:
        self.times[done] = time.perf_counter()
        if len(self.times) > 3:  # The first step compiles.
            (first, began), (last, ended) = [*self.times.items()][2:]
            script = replace(self.script, step_s=(ended - began) / (last - first))
            parameters = sum(int(np.prod(each.shape)) for each in self.model.trainable_weights)
            self.done((script, parameters, self.model.compute_dtype))

    def on_end(self) -> None:
        raise BadInput("its fit takes no steps through Keras' own")


class TimeScript(TimeEpochs):
    """A trial whose epochs are runs of the script's steps, as many as the workload has."""

    @property
    def environment(self) -> dict[str, str]:
        """A whole script's allocator is changed by its `speedups.py` alone."""
        script = self.assignment.workload.model.script
        return {} if script and script.is_whole else super().environment

    def run(self, emit: Emit) -> Measurement:
        _run(self.assignment, _Timing(self, emit), lambda: None)


class _Timing(Observer):
    def __init__(self, job: TimeScript, emit: Emit) -> None:
        super().__init__()
        self.job, self.work, self.emit = job, job.assignment, emit
        self.memory = PeakMemory(steady=self.work.options["malloc"] == "keep")
        self.clock = Stopwatch(emit, self._peaks)
        #: The step at which the running epoch began, and the latest step with its time.
        self.began: int | None = None
        self.latest = 0, 0.0
        #: After the script has ended: the step at which its next run has warmed up.
        self.resumes, self.length = 0, 0

    def _peaks(self) -> tuple[int | None, int | None]:
        runtime = _runtime(self.work.implementation)
        return self.memory.peak(), runtime.peak_device_bytes(self.work.device)

    def on_end(self) -> None:
        """The clock stands still from its last step until it is in its stride again."""
        super().on_end()
        if self.began is None or self.resumes:
            raise BadInput("your script now ends after fewer steps than it did at first")
        workload, last = self.work.workload, self.latest[0]
        assert workload.model.script
        self.length, own = self.length or last, workload.model.script.epoch_steps
        # What it does between epochs may compile too, where that is part of the time.
        warm_up = _WARM_UP + own * (own <= workload.steps_per_epoch)
        self.resumes = last + max(2, min(2 * warm_up, self.length // 2))
        self.spent_before = self.spent.copy()

    def on_step(self, done: int) -> None:
        steps, (last, last_s) = self.work.workload.steps_per_epoch, self.latest
        if self.resumes:
            if done < self.resumes or self.began is None:
                return
            self.resumes = 0
            self.enter(self.phase)
            self.began, self.spent = self.began + done - last, self.spent_before
            self.clock.began += time.perf_counter() - last_s
        self.latest = done, time.perf_counter()
        if self.began is not None and done - self.began < steps:
            return
        _runtime(self.work.implementation).synchronize(self.work.device)
        phase = self.enter("waiting")
        if self.began is not None:
            self.clock.stop(None, steps / (done - self.began))
            self.emit(self._readback())
        if self.clock.epochs > self.job.epochs:
            self._end()
        if self.clock.epochs < 2:
            self.spent.clear()
        self.clock.start()
        self.began, self.latest = done, (done, time.perf_counter())
        self.enter(phase)

    def _readback(self) -> Readback:
        name, own = self.work.implementation, self.speedups
        idle = {each.__name__ for each in own.get("REWRITES", ())} | (
            {"fused"} if "fuse" in own else set()
        )
        idle -= own.get("ACTED", set())
        idle |= {option for option in own.get("REPLACED", ()) if not own["SERVED"][option]}
        device = _runtime(name).device_of(self.weight)
        return Readback(device, 0.0, 0.0, [], "", False, False, 0, idle=sorted(idle))

    def _end(self) -> NoReturn:
        found = versions(implementation(self.work.implementation))
        peaks, needed = self.clock.peaks(), self.memory.needed()
        self.emit(Waiting())
        total = sum(self.spent[phase] for phase in PHASES)
        shares = {phase: self.spent[phase] / total for phase in PHASES}
        measured = Measurement(self._readback(), found, *peaks, None, needed_bytes=needed)
        finish(self.emit, replace(measured, phases=shares))


def trial_kind(work: Assignment) -> type[TimeEpochs]:
    return TimeScript if work.options.get("script") else TimeEpochs


@dataclass(frozen=True)
class Probed:
    """What a script's first steps gave, without randomness."""

    losses: list[float]
    #: The change of each weight that is trained.
    changes: list[np.ndarray]
    device: str
    versions: dict[str, str]


@dataclass(frozen=True)
class ProbeScript:
    assignment: Assignment
    environment: ClassVar = {"PYTHONHASHSEED": "0", "TORCHDYNAMO_DISABLE": "1"}

    def run(self, emit: Emit) -> Probed:
        observer = _Probing(self.assignment.implementation, emit)
        _run(self.assignment, observer, observer.prepare)


class _Probing(Observer):
    def __init__(self, name: str, emit: Emit) -> None:
        super().__init__()
        self.name, self.emit = name, emit
        self.losses: list[float] = []
        self.optimizers: dict[Any, None] = {}

    def prepare(self) -> None:
        random.seed(0)
        np.random.seed(0)
        unseeded = np.random.default_rng
        np.random.default_rng = lambda seed=None: unseeded(0 if seed is None else seed)
        if implementation(self.name).api == "keras":
            self.keras = importlib.import_module("suite.unedited.keras_probe").KerasProbe()
        else:
            self.torch = importlib.import_module("suite.unedited.torch_probe")
            self.torch.make_repeatable()

    def on_backward(self, loss: Any) -> None:
        self.losses += [float(loss.detach().sum())] if hasattr(loss, "detach") else []

    def on_update(self, optimizer: Any) -> None:
        self.optimizers[optimizer] = None
        super().on_update(optimizer)

    def on_step(self, done: int) -> None:
        if not self.optimizers:
            return
        if done == 1:
            self.first = self.torch.values_of(self.optimizers)
        if done == _WARM_UP + PROBED_STEPS:
            pairs = zip(self.torch.values_of(self.optimizers), self.first, strict=False)
            self._end(self.losses, [now - before for now, before in pairs])

    def on_fit(self, model: Any, given: dict[str, Any], fit: Callable[..., Any]) -> None:
        self._end(*self.keras.train(model, given, fit, PROBED_STEPS))

    def _end(self, losses: list[float], changes: list[np.ndarray]) -> NoReturn:
        device, found = (
            _runtime(self.name).device_of(self.weight),
            versions(implementation(self.name)),
        )
        finish(self.emit, Probed(losses, changes, device, found))
