"""Epochs of inference, in which each batch is one request whose latency is timed."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from suite.contract import Workload
from suite.contract.interface import Predicts
from suite.workers.events import Stopwatch

#: A trial keeps at most so many latencies, evenly spread over its timed epochs.
_MOST_LATENCIES = 400
#: Each other way to predict is tried so many times, and for about so long.
_TRIES, _TRYING_S = 3, 0.2


def _seconds(request: Callable[[], object]) -> float:
    began = time.perf_counter()
    request()
    return time.perf_counter() - began


class Requests:
    def __init__(self, trainer: Predicts, workload: Workload) -> None:
        samples, size = workload.data.split("train"), workload.batch_size
        batches = (samples.take(slice(row, row + size)) for row in range(0, samples.size, size))
        self.requests = [trainer.request(batch.map(np.array).x) for batch in batches]
        self.alternatives = trainer.alternatives(samples.take(slice(size)).map(np.array).x)
        self.predicting = trainer.predicting
        self.epochs: list[list[float]] = []

    def run(self, epochs: int, clock: Stopwatch) -> None:
        for _ in range(epochs):
            with self.predicting():
                # After another contender's turn, the first request would find the caches cold.
                clock.start(self.requests[-1] if self.epochs else lambda: None)
                self.epochs.append([*map(_seconds, self.requests)])
                clock.stop(None)

    def latencies_s(self) -> tuple[float, ...]:
        timed = [seconds for epoch in self.epochs[1:] for seconds in epoch]
        stride = max(1, -(-len(timed) // _MOST_LATENCIES))
        return tuple(float(f"{seconds:.4g}") for seconds in timed[::stride])

    def time_alternatives(self) -> dict[str, float]:
        """Return the median latency of each way to predict. They take turns, after a warm-up."""
        times: dict[str, list[float]] = {name: [] for name in self.alternatives}
        for _ in range(_TRIES):
            for name, request in self.alternatives.items():
                request()
                deadline = time.perf_counter() + _TRYING_S / _TRIES
                while time.perf_counter() < deadline:
                    times[name].append(_seconds(request))
        return {name: statistics.median(own) for name, own in times.items() if own}
