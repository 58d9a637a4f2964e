"""torch's key-value store, in which processes on several machines find each other."""

import socket
from datetime import timedelta

from torch.distributed import TCPStore

from suite.backends.addresses import listening_host


def host_store(host: str, port: int) -> TCPStore:
    """Left to itself it would listen on every interface, even for a meeting on loopback."""
    family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
    listener = socket.create_server((listening_host(host), port), family=family)
    return TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def visit_store(host: str, port: int, patience_s: float = 600) -> TCPStore:
    return TCPStore(host, port, timeout=timedelta(seconds=patience_s))
