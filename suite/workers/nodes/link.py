"""Messages between two nodes that have shaken hands: signed lines of JSON. Nothing is unpickled."""

import contextlib
import hmac
import itertools
import json
import socket
import threading
from collections.abc import Callable
from typing import Any

from suite.workers.network import interface_of
from suite.workers.peer import PATIENCE_S

Message = dict[str, Any]
#: Each node says every second that it lives, and is given up after this long without a word.
SILENCE_S = 10
_BEAT_S, _PARTING_S, _LONGEST = 1.0, 3.0, 1 << 26


def joining_s(timeout: float | None) -> float:
    """How long the nodes wait for each other at the start."""
    return max(timeout or PATIENCE_S, 60)


def _signature(key: bytes, number: int, content: bytes) -> bytes:
    """With the message's number in it, none can be replayed or left out."""
    return hmac.digest(key, b"%d %s" % (number, content), "sha256").hex().encode()


class Link:
    def __init__(self, connection: socket.socket, keys: tuple[bytes, bytes]) -> None:
        connection.settimeout(SILENCE_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.connection, (self.sending_key, self.receiving_key) = connection, keys
        #: The address at which the other node reaches this one.
        self.own_host: str = connection.getsockname()[0]
        self.is_local = bool(interface_of(connection.getpeername()[0]))
        self.numbers, self.lock, self.over = itertools.count(), threading.Lock(), threading.Event()
        self.reader: threading.Thread | None = None
        threading.Thread(target=self._beat, daemon=True).start()

    def listen(self, receive: Callable[[Message], None]) -> None:
        """`receive` is called in another thread. Its last message is of the kind "bye"."""
        self.reader = threading.Thread(target=self._read, args=(receive,), daemon=True)
        self.reader.start()

    def send(self, kind: str, **content: Any) -> None:
        text = json.dumps({"kind": kind, **content}).encode()
        with self.lock, contextlib.suppress(OSError):  # The reader will notice too.
            if not self.over.is_set():
                if kind == "bye":
                    self.over.set()
                signature = _signature(self.sending_key, next(self.numbers), text)
                self.connection.sendall(b"%s %s\n" % (signature, text))

    def close(self, **parting: Any) -> None:
        """It waits for the other side's answer, since closing at once could lose the parting."""
        self.send("bye", **parting)
        if self.reader:
            self.reader.join(_PARTING_S)
        self.connection.close()

    def _beat(self) -> None:
        while not self.over.wait(_BEAT_S):
            self.send("alive")

    def _read(self, receive: Callable[[Message], None]) -> None:
        last: Message = {"kind": "bye", "lost": "it died, or the network failed"}
        try:
            with self.connection.makefile("rb") as lines:
                for number, line in enumerate(iter(lambda: lines.readline(_LONGEST), b"")):
                    signature, _, text = line.removesuffix(b"\n").partition(b" ")
                    if not hmac.compare_digest(
                        signature, _signature(self.receiving_key, number, text)
                    ):
                        raise ValueError
                    if (message := json.loads(text))["kind"] == "bye":
                        last = message
                        break
                    if message["kind"] != "alive":
                        receive(message)
        except OSError:
            pass
        except (ValueError, TypeError, LookupError):
            last["lost"] = "it sent something that epochbench does not"
        self.send("bye")
        receive(last)
