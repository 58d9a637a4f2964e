"""Runs torch's profiler, and finds the layer of each operation that it recorded."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.profiler import ProfilerActivity, record_function

from suite.contract import Layer, Network, Options, Workload
from suite.contract.profile import INPUT, UPDATE, MissedPath, Place
from suite.frameworks.options import ONEDNN_MATMUL
from suite.frameworks.patching import Patches
from suite.frameworks.torch import internals
from suite.frameworks.torch.fx import mark_modules
from suite.frameworks.torch.kernels import MATMUL, onednn_gain
from suite.profiling.profiler import Profiler, Recording
from suite.profiling.scopes import Scopes
from suite.profiling.spans import Span

_BACKWARD_NODE = "autograd::engine::evaluate_function"
#: The kernels that torch.compile writes for a CPU have no events of their own.
_COMPILED = ("CompiledFunction", "Torch-Compiled Region", "## Call CompiledFxGraph")
_LARGE_PRODUCT_S, _CLEAR_GAIN = 1e-4, 1.25
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")


class TorchProfiler(Profiler):
    """`marking` marks the model's layers while it is entered, and `source` gives the batches."""

    def __init__(
        self,
        workload: Workload,
        api: str,
        device: str,
        options: Options,
        source: Any,
        marking: Callable[[Scopes], contextlib.AbstractContextManager[object]],
    ) -> None:
        self.scopes = Scopes(record_function, workload, api)
        self.on_gpu, self.source, self.marking = device.startswith("cuda"), source, marking
        self.compiles, self.replays = options["compile"] != "off", options["graph"]
        in_mkl = device == "cpu" and workload.precision == "float32" and not self.compiles
        self.may_miss_onednn = in_mkl and not options["onednn_matmul"]

    @contextlib.contextmanager
    def recording(self, folder: Path) -> Iterator[None]:
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if self.on_gpu else [])]
        with Patches() as patches:
            patches.set(self.source, "batches", partial(self._batches, self.source.batches))
            # A mark would make the compiler start again, and a replay runs none.
            if not (self.compiles or self.replays):
                patches.enter_context(self.marking(self.scopes))
            with torch.profiler.profile(activities=activities) as profile:
                yield
        profile.export_chrome_trace(str(folder / "trace.json"))

    def compilations(self) -> int:
        return int(self._count("stats")["unique_graphs"]) if self.compiles else 0

    @staticmethod
    def _count(group: str) -> Any:
        return internals.DYNAMO_COUNTERS.get()[group]

    def _batches(self, batches: Callable[[int], Any], epoch: int) -> Iterator[Any]:
        iterator = self.scopes.around(INPUT, lambda: iter(batches(epoch)))()
        return iter(self.scopes.around(INPUT, lambda: next(iterator, None)), None)

    def read(self, folder: Path) -> Recording:
        events = json.loads((folder / "trace.json").read_bytes())["traceEvents"]
        recording = read_events(events, self.scopes, self.on_gpu)
        if self.compiles and any(self._count("graph_break").values()):
            what = "fell back from torch.compile to Python for parts of its step"
            recording.missed.append(MissedPath("", what))
        products = (span for span in recording.spans if span.name in MATMUL)
        # A disturbance can make one or two of them long, but a large one is long in every pass.
        large = sum(span.end - span.start > _LARGE_PRODUCT_S for span in products) > 2
        if self.may_miss_onednn and large and onednn_gain() > _CLEAR_GAIN:
            what = "multiplies matrices without oneDNN, which is faster on this processor"
            recording.missed += [MissedPath(kind, what) for kind in ONEDNN_MATMUL.helps]
        return recording


def read_events(events: Sequence[Mapping[str, Any]], scopes: Scopes, on_gpu: bool) -> Recording:
    """A backward node has the sequence number of the forward operation that made it."""
    recording, on_host = Recording(), ("cpu_op", "user_annotation")
    origin_us = min((event["ts"] for event in events if event.get("cat") in on_host), default=0)
    open_spans: dict[object, list[Span]] = {}
    by_sequence: dict[int, tuple[int, ...]] = {}
    launchers: dict[int, Span] = {}
    node_places: tuple[int, ...] = ()

    def span_of(event: Mapping[str, Any]) -> Span:
        start_us = event["ts"] - origin_us
        return Span(start_us / 1e6, (start_us + event["dur"]) / 1e6, event["name"])

    hosted = (event for event in events if event.get("cat") in on_host)
    for event in sorted(hosted, key=lambda event: (event["ts"], -event["dur"])):
        span, args = span_of(event), event.get("args", {})
        stack = open_spans.setdefault(event["tid"], [])
        while stack and stack[-1].end <= span.start:
            stack.pop()
        outer = stack[-1] if stack else Span(0, 0, "", computes=False)
        name, number = span.name, args.get("Sequence number")
        places, backward, computes = outer.places, outer.backward, False
        if (place := scopes.find(name)) is not None:
            places, name = (place,), ""
        elif name.startswith("Optimizer."):
            places = (scopes.index(Place(UPDATE)),)
        elif name.startswith(_BACKWARD_NODE):
            # A weight's gradient is stored right after the node that computed it.
            places = node_places = by_sequence.get(number, node_places if number is None else ())
            backward = True
        else:
            computes = name.startswith(_COMPILED) or ("::" in name and "Grad" not in name[-4:])
            if number is not None and not backward:
                by_sequence[number] = places
        recording.inner_kernels.add(name)
        span = Span(span.start, span.end, name.removeprefix("aten::"), places, backward, computes)
        if outer.computes and not outer.name.startswith(_COMPILED):
            span = replace(outer, end=span.end)  # It is a piece of that operation.
        else:
            recording.spans.append(span)
        launchers[args.get("External id")] = span
        stack.append(span)
    if on_gpu:  # The host only launches kernels.
        recording.spans = [replace(span, computes=False) for span in recording.spans]
        for event in (event for event in events if event.get("cat") in _ON_DEVICE):
            kernel = span_of(event)
            recording.inner_kernels.add(kernel.name)
            launcher = launchers.get(event["args"].get("External id"), kernel)
            name = launcher.name if launcher.computes else kernel.name
            recording.spans.append(
                Span(kernel.start, kernel.end, name, launcher.places, launcher.backward)
            )
    return recording


def _layer_names(layers: Sequence[Layer], chain: Any) -> Iterator[tuple[nn.Module, str]]:
    for layer, module in zip(layers, chain, strict=True):
        yield from ((each, layer.name) for each in module.modules())
        if layer.kind == "residual":
            yield from _layer_names(layer.body, module.body)
            yield from _layer_names(layer.shortcut, module.shortcut)


@contextlib.contextmanager
def marking_modules(model: nn.Module, workload: Workload, scopes: Scopes) -> Iterator[None]:
    """Patch each `forward`. Hooks would switch off the fast path of torch's Transformer layers."""
    names: dict[nn.Module, tuple[str, int | str]]
    if isinstance(workload.model, Network):
        names = {
            module: (name, name) for module, name in _layer_names(workload.model.layers, model)
        }
    else:
        names = {module: (name, n) for n, (name, module) in enumerate(model.named_modules())}

    def call(module: nn.Module, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with scopes.model(model) if module is model else scopes.layer(module, *names[module]):
            return run(*args, **kwargs)

    with Patches() as patches:
        mark_modules(model, call, patches)
        yield
