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

Message = dict[str, Any]
#: Each node sends heartbeats, and counts as lost after a long silence.
_HEARTBEAT_S, _SILENCE_S = 1.0, 10
_CLOSE_TIMEOUT_S = 3.0
_MAX_LINE_BYTES = 1 << 26


def _signature(key: bytes, number: int, content: bytes) -> bytes:
    """Sign the message's number too, so that no message can be replayed or left out."""
    return hmac.digest(key, b"%d %s" % (number, content), "sha256").hex().encode()


class Link:
    def __init__(self, connection: socket.socket, keys: tuple[bytes, bytes]) -> None:
        connection.settimeout(_SILENCE_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.connection = connection
        self.sending_key, self.receiving_key = keys
        #: The address at which the other node reaches this one.
        self.own_host: str = connection.getsockname()[0]
        self.is_local = bool(interface_of(connection.getpeername()[0]))
        self.numbers = itertools.count()
        self.lock = threading.Lock()
        self.said_bye = threading.Event()
        self.reader: threading.Thread | None = None
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def listen(self, receive: Callable[[Message], None]) -> None:
        """Call `receive` with each message, in another thread. The last one is always a "bye"."""
        self.reader = threading.Thread(target=self._read, args=(receive,), daemon=True)
        self.reader.start()

    def send(self, kind: str, **content: Any) -> None:
        text = json.dumps({"kind": kind, **content}).encode()
        with self.lock, contextlib.suppress(OSError):  # The reader will notice too.
            if not self.said_bye.is_set():
                if kind == "bye":
                    self.said_bye.set()
                signature = _signature(self.sending_key, next(self.numbers), text)
                self.connection.sendall(b"%s %s\n" % (signature, text))

    def close(self, **outcome: Any) -> None:
        """Send "bye" and wait for the reply, since closing at once could lose that message."""
        self.send("bye", **outcome)
        if self.reader:
            self.reader.join(_CLOSE_TIMEOUT_S)
        self.connection.close()

    def _send_heartbeats(self) -> None:
        while not self.said_bye.wait(_HEARTBEAT_S):
            self.send("alive")

    def _read(self, receive: Callable[[Message], None]) -> None:
        last: Message = {"kind": "bye", "lost": "it died, or the network failed"}
        try:
            with self.connection.makefile("rb") as lines:
                for number, line in enumerate(iter(lambda: lines.readline(_MAX_LINE_BYTES), b"")):
                    signature, _, text = line.removesuffix(b"\n").partition(b" ")
                    expected = _signature(self.receiving_key, number, text)
                    if not hmac.compare_digest(signature, expected):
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
