"""Looks up this machine's network interfaces and free ports."""

import socket

import psutil


def interface_of(address: str) -> str:
    """Return the name of the interface with this address, or "" if this machine has none."""
    if address.startswith("127."):  # Loopback answers at all of these, but lists only one.
        address = "127.0.0.1"
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if address in (a.address for a in own)), "")


def free_port(address: str) -> int:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        return int(probe.getsockname()[1])
