"""A clock that stops only once the device has finished."""

from collections.abc import Callable
from dataclasses import dataclass

from suite.contract import Clock


@dataclass
class WaitingClock:
    clock: Clock
    synchronize: Callable[[], None]

    def start(self) -> None:
        self.clock.start()

    def stop(self, loss: float | None) -> None:
        self.synchronize()
        self.clock.stop(loss)
