"""A trial that needs no framework, so that its worker starts in a moment."""

import time
from dataclasses import dataclass
from types import SimpleNamespace

from suite.workers.events import Stopwatch, Waiting
from suite.workers.jobs import Measurement


@dataclass
class Spin:
    """Each epoch computes, then sleeps. The answer's readback holds the moments at which it ran."""

    cpu_s: float
    sleep_s: float = 0.0
    all_epochs: int = 3
    peak_bytes: tuple = (None, None)
    hurries: bool = False
    assignment = SimpleNamespace(processes=1)

    @property
    def epochs(self):
        return self.all_epochs - 1

    def run(self, emit):
        clock, moments = Stopwatch(emit, lambda: self.peak_bytes), []
        for _ in range(self.all_epochs):
            clock.start()
            end = time.process_time() + self.cpu_s
            while time.process_time() < end:
                sum(range(20_000))
                moments.append(time.perf_counter())
            time.sleep(self.sleep_s)
            clock.stop(None)
        emit(Waiting())
        return Measurement(moments, {}, 1, None, None)
