"""Messages between two nodes: JSON, in a store of torch.distributed's. Nothing is unpickled."""

import contextlib
import functools
import importlib
import itertools
import json
import os
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from suite.engine.peer import PATIENCE_S

Message = dict[str, Any]
#: Each node says every second that it lives, and is given up after this long without a word.
SILENCE_S = 10
_BEAT_S, _PARTING_S = 1.0, 3.0


def joining_s(timeout: float | None) -> float:
    """How long the nodes wait for each other at the start."""
    return max(timeout or PATIENCE_S, 60)


@functools.cache
def stores() -> ModuleType:
    """Only a run on several machines brings torch into the parent."""
    quiet = {} if "TORCH_CPP_LOG_LEVEL" in os.environ else {"TORCH_CPP_LOG_LEVEL": "FATAL"}
    os.environ.update(quiet)  # It would print a stack trace for each connection that ends.
    try:
        return importlib.import_module("suite.backends.torch.stores")
    finally:
        for name in quiet:
            del os.environ[name]


class Link:
    """`receive` is called in another thread. Its last message is of the kind "bye"."""

    def __init__(
        self, address: tuple[str, int], ours: int, theirs: int, receive: Callable[[Message], None]
    ) -> None:
        # One connection waits for messages, and would hold up those that are sent.
        self.outgoing, incoming = (stores().visit_store(*address, SILENCE_S) for _ in range(2))
        self.keys = (f"{ours}/{theirs}/{number}" for number in itertools.count())
        self.lock, self.over = threading.Lock(), threading.Event()
        self.threads = [
            threading.Thread(
                target=self._read, args=(incoming, f"{theirs}/{ours}", receive), daemon=True
            ),
            threading.Thread(target=self._beat, daemon=True),
        ]
        for thread in self.threads:
            thread.start()

    def send(self, kind: str, **content: Any) -> None:
        with self.lock, contextlib.suppress(RuntimeError):  # The reader will notice too.
            if not self.over.is_set():
                self.outgoing.set(next(self.keys), json.dumps({"kind": kind, **content}))
            if kind == "bye":
                self.over.set()

    def close(self, **parting: Any) -> None:
        """It waits for the other side's answer, since the store goes with node 0."""
        self.send("bye", **parting)
        for thread in self.threads:
            thread.join(_PARTING_S)

    def _beat(self) -> None:
        while not self.over.wait(_BEAT_S):
            self.send("alive")

    def _read(self, store: Any, prefix: str, receive: Callable[[Message], None]) -> None:
        message: Message = {}
        for number in itertools.count():
            try:
                message = json.loads(store.get(key := f"{prefix}/{number}"))
                if message["kind"] == "bye":
                    break
                store.delete_key(key)
                if message["kind"] != "alive":
                    receive(message)
            except RuntimeError:
                message = {"kind": "bye", "lost": "it died, or the network failed"}
                break
            except (ValueError, TypeError, LookupError):
                message = {"kind": "bye", "lost": "it sent something that epochbench does not"}
                break
        self.send("bye")
        receive(message)
