"""Replays a whole training step from a CUDA graph, so that one launch replaces dozens."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from suite.contract import Batch, Unavailable
from suite.errors import describe_error

Step = Callable[..., Any]
Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Graph:
    """`replay` reads `inputs` and writes `output`, always at the same addresses."""

    replay: Callable[[], None]
    inputs: Tensors
    output: Any


class Capturer(Protocol):
    """Tests have a capturer for the CPU, which keeps a real one's rules."""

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
        # Parity builds several trainers. An earlier one's graph must not be freed during a capture.
        gc.collect()
        graph = torch.cuda.CUDAGraph()
        # Keras' callbacks and the DataLoader's pinning use the device from other threads.
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            output = step(*inputs)
        return Graph(graph.replay, inputs, output)


class Replayer:
    """Wraps a step, with one graph for each batch size. All are captured in the first epoch.

    The calls before a capture are real training steps, and a capture runs no kernel, so no state
    has to be restored. Python inside `step` runs only until the capture: count steps outside.
    """

    def __init__(self, step: Step, samples: int, batch_size: int) -> None:
        self.step = step
        self.capturer: Capturer = CudaCapturer()
        self.graphs: dict[int, Graph] = {}
        # The first step makes the optimizer's state, so full batches warm up once more. A size
        # that comes only once in an epoch cannot wait for that.
        self.needs_another_warm_up = {batch_size} if samples >= 2 * batch_size else set()

    def run(self, *tensors: torch.Tensor) -> Any:
        size = len(tensors[0])
        if graph := self.graphs.get(size):
            for buffer, tensor in zip(graph.inputs, tensors, strict=True):
                buffer.copy_(tensor)
            graph.replay()
            return graph.output
        output = self.capturer.warm_up(self.step, tensors)
        if size in self.needs_another_warm_up:
            self.needs_another_warm_up.remove(size)
        else:
            self.graphs[size] = self._capture([tensor.clone() for tensor in tensors])
        return output

    def _capture(self, inputs: Tensors) -> Graph:
        try:
            return self.capturer.capture(self.step, inputs)
        except RuntimeError as error:
            # A failed capture leaves the stream and the random generator unfit for eager steps.
            # Ending it raises a second error, which hides the first.
            first = error.__context__ or error
            if isinstance(first, torch.OutOfMemoryError):
                raise first from None
            raise Unavailable(
                f"its step cannot be captured in a CUDA graph ({describe_error(first)}). "
                "Add graph=off"
            ) from None


class GraphedStep(Replayer):
    """Replays `step(x, y)`, where either may be a dictionary of tensors."""

    def __init__(self, step: Step, samples: int, batch_size: int) -> None:
        super().__init__(
            lambda *flat: step(*Batch.named(*self.names, flat).pair), samples, batch_size
        )
        self.names: tuple[list[str], list[str]] = [], []

    def __call__(self, x: Any, y: Any) -> Any:
        batch = Batch.of(x, y)
        self.names = [*batch.inputs], [*batch.targets]
        return self.run(*batch.arrays.values())
