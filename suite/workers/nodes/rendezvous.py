"""How the nodes find each other. Only a connection that has proved the secret becomes a link."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Iterator

from suite.errors import BadInput, NodeLost
from suite.frameworks.addresses import listen_at, spell_address
from suite.workers.nodes import secret
from suite.workers.nodes.link import Link

Address = tuple[str, int]


class Door:
    """Node 0 listens at the rendezvous alone, and only until all nodes have joined."""

    def __init__(self, address: Address) -> None:
        self.secret, self.strangers = secret.shared_secret(), 0
        self.links: queue.SimpleQueue[Link] = queue.SimpleQueue()
        try:
            self.listener = listen_at(*address)
        except OSError as error:
            raise BadInput(
                f"Node 0 cannot listen at {spell_address(*address)}: {error.strerror or error}. "
                "Give --rendezvous a name or address of node 0 and a free port, and give "
                "--node-rank 0 only once."
            ) from None
        self.host: str = self.listener.getsockname()[0]

    def arrivals(self, wait_s: float) -> Iterator[Link]:
        """Each handshake has its own thread, so that a silent stranger holds up no node."""
        self.listener.settimeout(wait_s)
        with contextlib.suppress(TimeoutError, ConnectionError):
            connection, _ = self.listener.accept()
            threading.Thread(target=self._greet, args=(connection,), daemon=True).start()
        while not self.links.empty():
            yield self.links.get()

    def _greet(self, connection: socket.socket) -> None:
        try:
            self.links.put(Link(connection, secret.challenge(connection, self.secret)))
        except (secret.Stranger, OSError):
            self.strangers += 1
            connection.close()

    def close(self) -> None:
        self.listener.close()


def join(address: Address, wait_s: float) -> Link:
    shared, connection = secret.shared_secret(), _connect(address, wait_s)
    try:
        return Link(connection, secret.respond(connection, shared))
    except (secret.Stranger, OSError):
        connection.close()
        raise BadInput(
            f"What answers at {spell_address(*address)} is another program, or a node 0 with "
            f"another secret. Choose a free port. {secret.remedy()}"
        ) from None


def _connect(address: Address, wait_s: float) -> socket.socket:
    deadline = time.monotonic() + wait_s
    while True:
        try:
            return socket.create_connection(address, 5)
        except OSError as error:
            unknown = isinstance(error, socket.gaierror)
            if unknown or time.monotonic() > deadline:
                raise (BadInput if unknown else NodeLost)(
                    f"Node 0 does not answer at {spell_address(*address)}: "
                    f"{error.strerror or error}. Check --rendezvous, and start the same command "
                    "there with --node-rank 0."
                ) from None
        time.sleep(0.25)
