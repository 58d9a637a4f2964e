"""The jobs that probe an implementation and time its epochs, and their answers."""

from __future__ import annotations

import os
import timeit
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from suite.contract import COMPUTE_TYPES, Device, Readback, Runtime, Trainer, Workload, allocator
from suite.contract.interface import Predicts, TakesLoaders
from suite.contract.loader import Variant
from suite.contract.options import Options
from suite.contract.profile import Profile
from suite.contract.registry import implementation
from suite.contract.replicas import ProcessRank, local_devices
from suite.errors import Unavailable
from suite.models.weights import initial_weights
from suite.workers.bootstrap import collecting_once, limit_memory, load_runtime, start, versions
from suite.workers.events import Emit, Epoch, Stopwatch, Waiting
from suite.workers.inference import Requests
from suite.workers.peak_memory import PeakMemory

Answer_co = TypeVar("Answer_co", covariant=True)


class Job(Protocol[Answer_co]):
    """The parent pickles a job, and a worker calls its `run`."""

    def run(self, emit: Emit) -> Answer_co: ...


@dataclass(frozen=True)
class Inventory:
    versions: dict[str, str]
    devices: list[Device]
    #: The GPUs that the framework lists but cannot compute on, with the reason.
    unusable: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Probe:
    """Finds an implementation's versions and devices."""

    implementation: str

    def run(self, emit: Emit) -> Inventory:
        described = implementation(self.implementation)
        runtime = load_runtime(described, described.defaults(), "cpu")
        inventory = Inventory(versions(described), [])
        for device in runtime.devices():
            try:
                free_bytes = None if device.id == "cpu" else runtime.try_device(device.id)
                inventory.devices.append(replace(device, free_bytes=free_bytes))
            except Unavailable as error:
                inventory.unusable[device.id] = str(error)
        return inventory


@dataclass(frozen=True)
class Assignment:
    """A contender and the work that it is given."""

    implementation: str
    options: Options
    device: str
    workload: Workload

    @property
    def processes(self) -> int:
        each = implementation(self.implementation).process_for_each
        return self.workload.replicas.count if each == "replica" else self.workload.replicas.nodes

    def at(self, place: ProcessRank) -> Assignment:
        """Return the assignment of the process at this place."""
        workload = replace(self.workload, place=place)
        first = place.rank * workload.own_replicas % workload.replicas.per_node
        return replace(self, workload=workload, device=local_devices(self.device, first + 1)[-1])


@dataclass(frozen=True)
class Measurement:
    """A trial's answer. Its epochs are not here, since each is sent as an event when it ends."""

    readback: Readback
    versions: dict[str, str]
    peak_rss_bytes: int | None
    peak_device_bytes: int | None
    test_score: float | None
    ceiling_gflops: float | None = None
    #: Only with replicas: each process's peak memory, and each device's.
    process_rss_bytes: tuple[int, ...] = ()
    replica_device_bytes: tuple[int, ...] = ()
    #: Only in inference: the requests' latencies, and the median of each way to predict.
    latency_s: tuple[float, ...] = ()
    alternatives_s: dict[str, float] = field(default_factory=dict)
    profile: Profile | None = None
    #: The profiled epoch, as a file for Perfetto.
    trace: bytes | None = None
    #: `peak_rss_bytes` without what the steady allocator merely kept, if that is known.
    needed_bytes: int | None = None
    #: For the user's own loop: the shares of its time in loading, in training and in the rest.
    phases: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TimeEpochs:
    """Runs one trial: a first epoch and the timed ones, of the workload or of loading alone."""

    assignment: Assignment
    epochs: int
    train: bool = True
    #: After training, time the pipeline alone as well.
    also_time_loading: bool = False
    measure_ceiling: bool = False
    #: Send the trainer's `Readback` before the first epoch and after each, too.
    early_readback: bool = False
    #: In inference, also try the framework's other ways to predict.
    time_alternatives: bool = False
    #: Once the trainer is built, refuse allocations beyond this many bytes.
    most_bytes: int | None = None
    #: After the timed epochs, profile one more, if the trainer can.
    profile: bool = False
    #: After training, score the model on the test split.
    score: bool = True
    #: Its start-up is not reported, and so need not be like a script's.
    hurries: bool = False
    #: At the end, save the weights that it started from in this file, for a take-home script.
    start_file: Path | None = None

    @property
    def all_epochs(self) -> int:
        in_variants = len(self.variants) * self.variant_epochs
        return (1 + self.epochs) * (1 + self.also_time_loading) + in_variants

    @property
    def variants(self) -> tuple[Variant, ...]:
        """The other ways in which the user's loader is timed, after all else."""
        loader, options = self.assignment.workload.data.loader, self.assignment.options
        if not (loader and self.train) or self.profile:
            return ()
        return loader.variants[: 1 if options.get("workers") else 2]

    @property
    def variant_epochs(self) -> int:
        return min(self.epochs, 2)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that its process must start with."""
        steady = self.assignment.options.get("malloc") == "keep"
        return allocator.steady_environment() if steady else {}

    def at(self, place: ProcessRank) -> TimeEpochs:
        return replace(self, assignment=self.assignment.at(place))

    def combined(self, first: Measurement, others: Sequence[Measurement]) -> Measurement:
        every = [first, *others]
        resident = tuple(peak for each in every for peak in each.process_rss_bytes)
        on_devices = tuple(peak for each in every for peak in each.replica_device_bytes)
        needed = [each.needed_bytes or 0 for each in every]
        return replace(
            first,
            needed_bytes=sum(needed) if all(needed) else None,
            peak_rss_bytes=sum(resident) or None,
            peak_device_bytes=max(on_devices, default=None),
            process_rss_bytes=resident,
            replica_device_bytes=on_devices,
        )

    def run(self, emit: Emit) -> Measurement:
        work, workload = self.assignment, self.assignment.workload
        if self.environment:
            allocator.hold_steady()
        with collecting_once() if self.hurries else nullcontext():
            runtime, build = start(work.implementation, workload, work.device, work.options)
            trainer = build(workload, work.device, work.options)
        api = implementation(work.implementation).api
        trainer.set_weights(initial_weights(workload.model, workload.seed, api))
        if self.most_bytes:
            limit_memory(self.most_bytes)
        if self.early_readback:
            emit = _with_readbacks(emit, trainer.readback(), runtime)
        memory = PeakMemory(steady=bool(self.environment))
        profiler = trainer.profiler() if self.profile and hasattr(trainer, "profiler") else None
        emit = _after_epochs(emit, getattr(profiler, "note_epoch", lambda: None))
        clock = Stopwatch(emit, lambda: (memory.peak(), runtime.peak_device_bytes(work.device)))
        requests = Requests(cast(Predicts, trainer), workload) if workload.inference else None
        run = requests.run if requests else trainer.fit if self.train else trainer.load
        run(1 + self.epochs, clock)
        peaks, needed_bytes = clock.peaks(), memory.needed()
        devices = local_devices(work.device, workload.own_replicas) if workload.replicas else []
        on_devices = tuple(filter(None, map(runtime.peak_device_bytes, devices)))
        if self.also_time_loading:
            trainer.load(1 + self.epochs, clock)
        emit(Waiting())
        readback = trainer.readback()
        if self.train:
            readback = _with_idle_kernels(readback, runtime)
        scores = self.score and self.train and not (requests or profiler)
        score = _score(trainer, workload) if scores else None
        latency_s = requests.latencies_s() if requests else ()
        profiled = profiler.profile(run, workload.steps_per_epoch) if profiler else None
        profile, trace = profiled or (None, None)
        for variant in self.variants:
            cast(TakesLoaders, trainer).vary_loader(variant)
            trainer.fit(self.variant_epochs, clock)
        if clock.epochs != self.all_epochs:
            raise RuntimeError(f"the trainer timed {clock.epochs} epochs, not {self.all_epochs}")
        if self.variants:
            emit(Waiting())
        if self.start_file and not (self.start_file.exists() or workload.place.rank):
            trainer.set_weights(initial_weights(workload.model, workload.seed, api))
            _save_weights(trainer, self.start_file)
        return Measurement(
            readback,
            versions(implementation(work.implementation)),
            *peaks,
            score,
            _ceiling_gflops(runtime, work.device, workload) if self.measure_ceiling else None,
            (peaks[0],) if devices and peaks[0] else (),
            on_devices,
            latency_s,
            requests.time_alternatives() if requests and self.time_alternatives else {},
            profile,
            trace,
            needed_bytes,
        )


def _save_weights(trainer: Any, path: Path) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with partial.open("wb") as file:
        trainer.save_weights(file)
    partial.replace(path)


def _with_idle_kernels(readback: Readback, runtime: Runtime) -> Readback:
    return replace(readback, idle=[*readback.idle, *runtime.idle_kernels()])


def _with_readbacks(emit: Emit, readback: Readback, runtime: Runtime) -> Emit:
    """Send the readback now, and after each epoch. A trainer cannot be asked in mid-training."""
    emit(readback)
    return _after_epochs(emit, lambda: emit(_with_idle_kernels(readback, runtime)))


def _after_epochs(emit: Emit, act: Callable[[], object]) -> Emit:
    def send(event: object) -> None:
        emit(event)
        if isinstance(event, Epoch):
            act()

    return send


def _score(trainer: Trainer, workload: Workload) -> float | None:
    data, task = workload.data, workload.task
    size = workload.batch_size if task.places else max(workload.batch_size, 32)
    tallies = []
    for first in range(0, 0 if task.model_gives_loss else data.test_samples, size):
        batch = data.split("test").take(slice(first, first + size))
        tallies.append(task.score_terms(task.with_output_axis(trainer.predict(batch.x)), batch.y))
    return task.score(np.sum(tallies, 0)) if tallies else None


def _ceiling_gflops(runtime: Runtime, device: str, workload: Workload) -> float | None:
    """Return the best rate of square matrix products, doubling their size until one takes 30 ms."""
    if runtime.matmul is None:
        return None
    best = 0.0
    for compute_type in {"float32", COMPUTE_TYPES[workload.precision]}:
        for size in (256, 512, 1024, 2048, 4096, 8192):
            multiply = runtime.matmul(device, size, compute_type)
            seconds = min(timeit.repeat(multiply, number=1, repeat=4))
            best = max(best, 2 * size**3 / seconds / 1e9)
            if seconds > 0.03:
                break
    return best
