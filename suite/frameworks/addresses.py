"""Network addresses, for the processes that train together."""

import ipaddress
import os
import socket

from suite.contract.replicas import ProcessRank


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen_at(host: str, port: int) -> socket.socket:
    """Opens a server socket on one address, and refuses one that means every interface."""
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if ipaddress.ip_address(address[0]).is_unspecified:
        raise OSError("that stands for every interface")
    return socket.create_server(address, family=family)


def confine_exchange(place: ProcessRank) -> None:
    """Has Gloo and NCCL listen on the interface that leads to the other replicas.

    Left to itself, NCCL prefers an outer interface, even for the GPUs of a single process.
    """
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        # Between machines, the user may know a faster network.
        own = place.addresses and os.environ.get(name)
        os.environ[name] = own or place.interface or "lo"  # NCCL runs only on Linux.
