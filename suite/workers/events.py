"""The commands and events that pass between a worker and its parent.

Jobs and events are pickled between the parent and its own child, and are never stored.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

#: The parent's commands, one byte each: read the job file, and go on after `Waiting`.
NEW_JOB, GO_ON = b"j", b"g"
#: Sends an event. In a worker, sending `Waiting` returns once the parent has said `GO_ON`.
Emit = Callable[[object], None]


@dataclass(frozen=True)
class Waiting:
    """The worker is idle, and needs the machine to itself for what comes next."""

    #: If `python=` names a wrapper script, this is not the process that the parent started.
    pid: int = field(default_factory=os.getpid)


@dataclass(frozen=True)
class Epoch:
    seconds: float
    loss: float | None
    #: A reading of `time.perf_counter`, which all processes share on Linux.
    began: float = 0.0
    #: The CPU time of all the process's threads.
    cpu_s: float = 0.0
    #: The most memory that the process has needed so far.
    peak_rss_bytes: int | None = None
    peak_device_bytes: int | None = None


@dataclass(frozen=True)
class Stage:
    """What a long job is doing, and how far it has got with that."""

    text: str
    done: int = 0
    total: int = 0


@dataclass(frozen=True)
class Finished:
    answer: Any


@dataclass(frozen=True)
class Failure:
    status: str
    reason: str
    out_of_memory: bool = False
    #: The process is gone, and did not report this itself.
    died: bool = False
    #: The reason without what it quotes of others' messages, which can hold the user's data.
    summary: str = ""


@dataclass
class Stopwatch:
    """The clock that trainers are given. It waits for its turn before each epoch."""

    emit: Emit
    peaks: Callable[[], tuple[int | None, int | None]] = lambda: (None, None)
    began: float = 0.0
    cpu_began: float = 0.0
    epochs: int = 0

    def start(self, warm_up: Callable[[], object] = lambda: None) -> None:
        self.emit(Waiting())
        warm_up()
        self.cpu_began, self.began = time.process_time(), time.perf_counter()

    def stop(self, loss: float | None, share: float = 1.0) -> None:
        """`share` is the part of the time that belongs to the epoch."""
        seconds, cpu_s = time.perf_counter() - self.began, time.process_time() - self.cpu_began
        self.epochs += 1
        self.emit(Epoch(share * seconds, loss, self.began, share * cpu_s, *self.peaks()))
