"""How the nodes find each other. Only a connection that has proved the secret becomes a link."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from suite.errors import BadInput, NodeLost
from suite.frameworks.addresses import format_address, listen_at
from suite.workers.nodes import secret
from suite.workers.nodes.link import Link, Message

Address = tuple[str, int]


@dataclass(frozen=True)
class NodeConfig:
    """What a node needs to know of the run. `suite.engine.nodes` derives it from the plan."""

    rendezvous: Address
    nodes: int
    rank: int
    join_timeout_s: float
    #: What all nodes must have in common, by name.
    facts: dict[str, str]
    #: A job travels with its interpreter, and is unpacked for the node's own network interface.
    pack_job: Callable[[Any, str | None], Message]
    unpack_job: Callable[[Message, str], tuple[Any, str | None]]
    pack_event: Callable[[object], Message]
    unpack_event: Callable[[Message], object]


class RendezvousServer:
    """Node 0 listens only at the rendezvous address, and only until all nodes have joined."""

    def __init__(self, address: Address) -> None:
        self.secret = secret.shared_secret()
        self.refused = 0
        self.links: queue.SimpleQueue[Link] = queue.SimpleQueue()
        try:
            self.listener = listen_at(*address)
        except OSError as error:
            raise BadInput(
                f"Node 0 cannot listen at {format_address(*address)}: {error.strerror or error}. "
                "Give --rendezvous a name or address of node 0 and a free port, and give "
                "--node-rank 0 only once."
            ) from None
        self.host: str = self.listener.getsockname()[0]

    def accept(self, wait_s: float) -> Iterator[Link]:
        """Yield the new links. Each handshake has a thread, so a silent client holds up no node."""
        self.listener.settimeout(wait_s)
        with contextlib.suppress(TimeoutError, ConnectionError):
            connection, _ = self.listener.accept()
            threading.Thread(target=self._shake_hands, args=(connection,), daemon=True).start()
        while not self.links.empty():
            yield self.links.get()

    def _shake_hands(self, connection: socket.socket) -> None:
        try:
            self.links.put(Link(connection, secret.challenge(connection, self.secret)))
        except (secret.HandshakeFailed, OSError):
            self.refused += 1
            connection.close()

    def close(self) -> None:
        self.listener.close()


def join(address: Address, wait_s: float) -> Link:
    """Connect to node 0, trying for up to `wait_s`."""
    shared = secret.shared_secret()
    connection = _connect(address, wait_s)
    try:
        return Link(connection, secret.respond(connection, shared))
    except (secret.HandshakeFailed, OSError):
        connection.close()
        raise BadInput(
            f"What answers at {format_address(*address)} is another program, or a node 0 with "
            f"another secret. Choose a free port. {secret.remedy()}"
        ) from None


def _connect(address: Address, wait_s: float) -> socket.socket:
    deadline = time.monotonic() + wait_s
    while True:
        try:
            return socket.create_connection(address, 5)
        except OSError as error:
            unknown_host = isinstance(error, socket.gaierror)
            if unknown_host or time.monotonic() > deadline:
                raise (BadInput if unknown_host else NodeLost)(
                    f"Node 0 does not answer at {format_address(*address)}: "
                    f"{error.strerror or error}. Check --rendezvous, and start the same command "
                    "there with --node-rank 0."
                ) from None
        time.sleep(0.25)
