"""Messages between two nodes that have shaken hands: signed lines of JSON. Nothing is unpickled."""

import contextlib
import hmac
import itertools
import json
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

from suite.errors import describe_error
from suite.workers.network import interface_of

Message = dict[str, Any]
#: Each node sends heartbeats, and counts as lost after a long silence.
_HEARTBEAT_S, _SILENCE_S = 1.0, 10
_CLOSE_TIMEOUT_S = 3.0
_MAX_LINE_BYTES = 1 << 26


def _signature(key: bytes, number: int, content: bytes) -> bytes:
    """Sign the message's number too, so that no message can be replayed or left out."""
    return hmac.digest(key, b"%d %s" % (number, content), "sha256").hex().encode()


def farewell(error: BaseException) -> Message:
    """Return what to tell the other node, if this one ends by `error`."""
    failed = isinstance(error, Exception)
    return {"lost": f"it failed ({describe_error(error)})" if failed else "it was stopped"}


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
        #: The error of a thread that served this link.
        self.error: BaseException | None = None
        self.start_thread(self._send_heartbeats)

    def start_thread(self, work: Callable[[], object]) -> None:
        """If the work fails, the link ends, and both nodes learn why."""
        threading.Thread(target=self._guarded, args=(work,), daemon=True).start()

    def _guarded(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            self.error = self.error or error
            self.send("bye", **farewell(error))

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

        def pass_on() -> None:
            nonlocal last
            for message in self._messages():
                if message["kind"] == "bye":
                    last = message
                    return
                if message["kind"] != "alive":
                    receive(message)

        self._guarded(pass_on)
        self.send("bye")
        if self.error:
            cause = describe_error(self.error)
            last = {"kind": "bye", "failure": f"This node failed ({cause}). Start all nodes again."}
        receive(last)

    def _messages(self) -> Iterator[Message]:
        with contextlib.suppress(OSError), self.connection.makefile("rb") as lines:
            for number, line in enumerate(iter(lambda: lines.readline(_MAX_LINE_BYTES), b"")):
                signature, _, text = line.removesuffix(b"\n").partition(b" ")
                if hmac.compare_digest(signature, _signature(self.receiving_key, number, text)):
                    yield json.loads(text)
                else:
                    yield {"kind": "bye", "lost": "it sent something that epochbench does not"}
