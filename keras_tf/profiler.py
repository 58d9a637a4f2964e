"""Runs TensorFlow's profiler. An operation's name holds its layer's label, in the gradient too."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from keras_tf import internals
from keras_tf.fusions import Fusions
from suite.contract import Workload
from suite.contract.profile import INPUT, MissedPath, Place
from suite.frameworks.keras.profiler import GraphProfiler
from suite.profiling import xla
from suite.profiling.profiler import Recording
from suite.profiling.scopes import Scopes
from suite.profiling.spans import Span

_OPERATION = re.compile(r"([^:\s]+):(\w+)")
#: These only call a function, whose operations have events of their own.
_CALLING = re.compile(r"PartitionedCall|^(__inference|(Stateless)?(While|If)|_?Xla)")
#: This level includes the operations that TensorFlow takes for cheap.
_ALL_OPERATIONS = 3
_FUNCTION = tf.function


@contextlib.contextmanager
def _scope(graphs: set[tf.Graph], label: str) -> Iterator[None]:
    """A function that a layer makes forgets the scope, so it gets the label into its own name.

    Keras makes one for each grouped convolution.
    """

    def function(body: Callable[..., Any] | None = None, **settings: Any) -> Any:
        if body is None:
            return lambda body: function(body, **settings)
        if "<locals>" in getattr(body, "__qualname__", ""):
            body.__name__ = label
        return _FUNCTION(body, **settings)

    if tf.inside_function():
        graphs.add(tf.compat.v1.get_default_graph())
    with tf.name_scope(label), mock.patch.object(tf, "function", function):
        yield


class TensorFlowProfiler(GraphProfiler):
    def __init__(
        self, model: keras.Model, workload: Workload, traced: bool, on_gpu: bool, samples: Any
    ) -> None:
        """`samples` is the pipeline's `OnDevice`, if it has one."""
        #: The graphs into which marked code was traced.
        self.graphs: set[tf.Graph] = set()
        scopes = Scopes(functools.partial(_scope, self.graphs), workload, "keras")
        super().__init__(model, workload, scopes, traced)
        self.on_gpu, self.without_xla = on_gpu, on_gpu and not model.jit_compile
        if samples:
            samples.gather = self.scopes.around(INPUT, samples.gather)

    def compilations(self) -> int:
        return len(self.graphs)

    @contextlib.contextmanager
    def recording(self, folder: Path) -> Iterator[None]:
        options = tf.profiler.experimental.ProfilerOptions(_ALL_OPERATIONS, 0, int(self.on_gpu))
        with self.counting_passes(), tf.profiler.experimental.Profile(str(folder), options):
            yield

    def read(self, folder: Path) -> Recording:
        space = internals.PROFILE.get().FromString(next(folder.rglob("*.xplane.pb")).read_bytes())
        host, gpus = list(_events(space, "/host:CPU")), list(_events(space, "/device:GPU"))
        events = gpus if self.on_gpu else host
        spans = list(xla.kernel_spans(events, [*_programs(space)], self.scopes))
        inputs = (self.scopes.index(Place(INPUT)),)
        spans += self._operations(events, inputs)
        if not self.traced:
            spans += _eager_kernels(events)
        waits = (event for event in host if re.search("IteratorGetNext|MakeIterator", event.name))
        spans += [Span(each.start, each.end, each.name, inputs, computes=False) for each in waits]
        missed = [MissedPath("", "runs without XLA")] if self.without_xla else []
        return Recording(spans, {event.name for event in gpus}, missed + self.missed())

    def _operations(self, events: Iterable[xla.Event], inputs: tuple[int]) -> Iterator[Span]:
        """Yield those that ran outside XLA."""
        named = [
            (event, found[1], found[2])
            for event in events
            if "hlo_op" not in event.stats
            if (found := _OPERATION.fullmatch(str(event.stats.get("tf_op", event.name))))
        ]
        sources = functools.cache(Fusions(self.graphs, {path for _, path, _ in named}).sources)
        for event, path, kernel in named:
            reads = "tf_data" in event.thread
            places = inputs if reads else self.scopes.find_all(sources(path, kernel))
            backward, computes = bool(xla.BACKWARD.search(path)), not _CALLING.search(kernel)
            yield Span(event.start, event.end, kernel, places, backward, computes)


def _eager_kernels(events: Iterable[xla.Event]) -> Iterator[Span]:
    """Without a graph, an operation has its name in the event that dispatches it."""
    name = ""
    for event in sorted(events, key=lambda event: event.start):
        name = event.stats.get("eager_op", name)
        if event.name == "EagerKernelExecute":
            yield Span(event.start, event.end, name, computes=not _CALLING.search(name))


def _stats(plane: Any, stats: Any) -> dict[str, Any]:
    found = {}
    for stat in stats:
        if kind := stat.WhichOneof("value"):
            value = getattr(stat, kind)
            value = plane.stat_metadata[value].name if kind == "ref_value" else value
            found[plane.stat_metadata[stat.metadata_id].name] = value
    return found


def _events(space: Any, device: str) -> Iterator[xla.Event]:
    for plane in (plane for plane in space.planes if plane.name.startswith(device)):
        known = {id: (e.name, _stats(plane, e.stats)) for id, e in plane.event_metadata.items()}
        for line in plane.lines:
            for event in line.events:
                name, stats = known[event.metadata_id]
                start = line.timestamp_ns / 1e9 + event.offset_ps / 1e12
                end = start + event.duration_ps / 1e12
                yield xla.Event(start, end, name, line.name, stats | _stats(plane, event.stats))


def _programs(space: Any) -> Iterator[tuple[str, xla.Program]]:
    """The profile holds every program that XLA ran."""
    for plane in (plane for plane in space.planes if plane.name == "/host:metadata"):
        for metadata in plane.event_metadata.values():
            if content := _stats(plane, metadata.stats).get("Hlo Proto"):
                module = internals.XLA_PROGRAM.get().FromString(content).hlo_module
                yield (
                    module.name,
                    xla.Program({str(c.id): _instructions(c) for c in module.computations}),
                )


def _instructions(computation: Any) -> list[xla.Instruction]:
    names = {each.id: each.name for each in computation.instructions}
    return [
        xla.Instruction(
            each.name,
            each.opcode,
            each.metadata.op_name,
            [names.get(id, "") for id in each.operand_ids],
            str(each.called_computation_ids[0]) if each.opcode == "fusion" else "",
            each.parameter_number,
        )
        for each in computation.instructions
    ]
