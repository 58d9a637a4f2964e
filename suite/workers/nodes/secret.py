"""The secret that nodes share, and the handshake in which each proves that it has it."""

import contextlib
import hmac
import os
import secrets
import socket
import tempfile
import time
from pathlib import Path

import platformdirs

from suite.errors import BadInput
from suite.storage import writing

_HANDSHAKE_S = 10.0
_GREETING = b"epochbench nodes 1\n"
_SHORTEST_SECRET = 16
_TOKEN_BYTES = 32  # The size of a nonce, and of a generated secret.


class HandshakeFailed(Exception):
    """The other side has not proved that it knows the secret."""


def shared_secret() -> bytes:
    """Return EPOCHBENCH_SECRET, or else a file's, which suits nodes with a common home folder."""
    text = os.environ.get("EPOCHBENCH_SECRET")
    secret = (os.fsencode(text) if text else _from_file(_file())).strip()
    if len(secret) < _SHORTEST_SECRET:
        raise BadInput(
            f"{'EPOCHBENCH_SECRET' if text else _file()} is too short to be a secret. Give it "
            f"{_SHORTEST_SECRET} random characters or more."
        )
    return secret


def remedy() -> str:
    return f"Give every node the same EPOCHBENCH_SECRET, or the same {_file()}."


def _file() -> Path:
    return platformdirs.user_config_path("epochbench") / "secret"


def _from_file(path: Path) -> bytes:
    if not path.exists():
        with writing(path, "Set EPOCHBENCH_SECRET instead."):
            path.parent.mkdir(parents=True, exist_ok=True)
            # Only its owner can read it. If nodes make one at the same time, one hard link wins.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as made:
                print(secrets.token_hex(_TOKEN_BYTES), file=made, flush=True)
                with contextlib.suppress(FileExistsError):
                    os.link(made.name, path)
    return path.read_bytes()


def challenge(connection: socket.socket, secret: bytes) -> tuple[bytes, bytes]:
    """Shake hands as node 0, which proves itself second. Return the keys to send and receive."""
    deadline = time.monotonic() + _HANDSHAKE_S
    ours = secrets.token_bytes(_TOKEN_BYTES)
    connection.sendall(_GREETING + ours)
    nonces = ours + _receive(connection, _TOKEN_BYTES, deadline)
    _expect(connection, _sign(secret, b"follower's proof", nonces), deadline)
    connection.sendall(_sign(secret, b"leader's proof", nonces))
    return _sign(secret, b"from the leader", nonces), _sign(secret, b"from the follower", nonces)


def respond(connection: socket.socket, secret: bytes) -> tuple[bytes, bytes]:
    """Shake hands as any other node. Return the keys to send and receive."""
    deadline = time.monotonic() + _HANDSHAKE_S
    ours = secrets.token_bytes(_TOKEN_BYTES)
    _expect(connection, _GREETING, deadline)
    nonces = _receive(connection, _TOKEN_BYTES, deadline) + ours
    connection.sendall(ours + _sign(secret, b"follower's proof", nonces))
    _expect(connection, _sign(secret, b"leader's proof", nonces), deadline)
    return _sign(secret, b"from the follower", nonces), _sign(secret, b"from the leader", nonces)


def _sign(secret: bytes, purpose: bytes, nonces: bytes) -> bytes:
    return hmac.digest(secret, purpose + nonces, "sha256")


def _expect(connection: socket.socket, wanted: bytes, deadline: float) -> None:
    if not hmac.compare_digest(_receive(connection, len(wanted), deadline), wanted):
        raise HandshakeFailed


def _receive(connection: socket.socket, size: int, deadline: float) -> bytes:
    received = b""
    while len(received) < size:
        connection.settimeout(max(1e-3, deadline - time.monotonic()))
        if not (part := connection.recv(size - len(received))):
            raise HandshakeFailed
        received += part
    return received
