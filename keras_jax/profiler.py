"""Runs JAX's profiler. A kernel finds its layers through the compiled program."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.extend
import keras

from suite.contract import Workload
from suite.contract.profile import INPUT, Place
from suite.frameworks.keras.profiler import GraphProfiler
from suite.profiling import xla
from suite.profiling.profiler import Recording
from suite.profiling.scopes import Scopes
from suite.profiling.spans import Span

#: The pipeline's own programs are named after its functions.
_PIPELINE = ("jit__gather", "jit_augment")


class JaxProfiler(GraphProfiler):
    def __init__(
        self, model: keras.Model, workload: Workload, traced: bool, on_gpu: bool, pipeline: Any
    ) -> None:
        # A program from JAX's cache on disk must not bring the names of another process.
        jax.config.update("jax_compilation_cache_include_metadata_in_key", True)
        super().__init__(model, workload, Scopes(jax.named_scope, workload, "keras"), traced)
        self.on_gpu, self.pipeline = on_gpu, pipeline

    def compilations(self) -> int:
        return len(jax.extend.backend.get_backend().live_executables())

    @contextlib.contextmanager
    def recording(self, folder: Path) -> Iterator[None]:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level, options.enable_hlo_proto = 0, False
        read = jax.profiler.annotate_function(type(self.pipeline).__getitem__, INPUT)
        with (
            self.counting_passes(),
            mock.patch.object(type(self.pipeline), "__getitem__", read),
            jax.profiler.trace(folder, profiler_options=options),
        ):
            yield

    def read(self, folder: Path) -> Recording:
        data = jax.profiler.ProfileData.from_file(str(next(folder.rglob("*.xplane.pb"))))
        host, gpus = list(_events(data, "/host:CPU")), list(_events(data, "/device:GPU"))
        events, inputs = gpus if self.on_gpu else host, (self.scopes.index(Place(INPUT)),)
        used = {event.stats.get("hlo_module") for event in events}
        executables = jax.extend.backend.get_backend().live_executables()
        programs = [
            (module.name, xla.Program(xla.parse_module(module.to_string())))
            for executable in executables
            for module in executable.hlo_modules()
            if module.name in used
        ]
        reading = [event for event in events if event.stats.get("hlo_module") in _PIPELINE]
        others = [event for event in events if event.stats.get("hlo_module") not in _PIPELINE]
        spans = list(xla.kernel_spans(others, programs, self.scopes))
        spans += [Span(event.start, event.end, event.name, inputs) for event in reading]
        spans += [
            Span(e.start, e.end, INPUT, inputs, computes=False) for e in host if e.name == INPUT
        ]
        return Recording(spans, {event.name for event in gpus}, self.missed())


def _events(data: Any, device: str) -> Iterator[xla.Event]:
    planes = (plane for plane in data.planes if plane.name.startswith(device))
    for line in (line for plane in planes for line in plane.lines):
        for event in line.events:
            start, end = event.start_ns / 1e9, event.end_ns / 1e9
            yield xla.Event(start, end, event.name, line.name, dict(event.stats))
