"""Replays a whole training step from a CUDA graph, so that one launch replaces dozens."""

import gc
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from suite.contract import Unavailable, Workload
from suite.models.code.loading import describe

Step = Callable[..., Any]
Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Graph:
    """`replay` reads `inputs` and writes `output`, always at the same addresses."""

    replay: Callable[[], None]
    inputs: Tensors
    output: Any


class Capturer(Protocol):
    def warm_up(self, step: Step, tensors: Tensors) -> Any:
        """Takes a real step."""

    def capture(self, step: Step, inputs: Tensors) -> Graph:
        """Runs the step's Python, and notes its kernels without running them."""


class CudaCapturer:
    """A capture needs a stream of its own, on which the libraries have been warmed up."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()

    def warm_up(self, step: Step, tensors: Tensors) -> Any:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            output = step(*tensors)
        torch.cuda.current_stream().wait_stream(self.stream)
        return output

    def capture(self, step: Step, inputs: Tensors) -> Graph:
        # Parity builds several trainers. Freeing an earlier one's graph must not fall into this.
        gc.collect()
        graph = torch.cuda.CUDAGraph()
        # Keras' callbacks and the DataLoader's pinning use the device from other threads.
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            output = step(*inputs)
        return Graph(graph.replay, inputs, output)


class Replayed:
    """`step(x, y)`, with one graph for each size of batch. All are captured in the first epoch.

    The calls before a capture are real training steps, and a capture runs no kernel, so no state
    has to be restored. Python inside `step` runs only until the capture: count steps outside.
    """

    def __init__(self, step: Step, workload: Workload) -> None:
        self.step = step
        self.capturer: Capturer = CudaCapturer()
        self.graphs: dict[int, Graph] = {}
        # The first step makes the optimizer's state, and the second is the first usual one. A
        # size that comes only once in an epoch cannot wait for that.
        twice = workload.data.samples >= 2 * workload.batch_size
        self.further_warm_ups = Counter({workload.batch_size: int(twice)})

    def __call__(self, x: torch.Tensor, y: torch.Tensor) -> Any:
        if graph := self.graphs.get(len(y)):
            for buffer, tensor in zip(graph.inputs, (x, y), strict=True):
                buffer.copy_(tensor)
            graph.replay()
            return graph.output
        output = self.capturer.warm_up(self.step, (x, y))
        if self.further_warm_ups[len(y)]:
            self.further_warm_ups[len(y)] -= 1
        else:
            self.graphs[len(y)] = self._capture((x.clone(), y.clone()))
        return output

    def _capture(self, inputs: Tensors) -> Graph:
        try:
            return self.capturer.capture(self.step, inputs)
        except RuntimeError as error:
            # A failed capture leaves the stream and the random generator unfit for eager steps.
            # Ending it raises a second error, which hides the one that tells.
            first = error.__context__ or error
            if isinstance(first, torch.OutOfMemoryError):
                raise first from None
            raise Unavailable(
                f"its step cannot be captured in a CUDA graph ({describe(first)}). Add graph=off"
            ) from None
