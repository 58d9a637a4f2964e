"""This machine's addresses and ports."""

import socket

import psutil


def address_towards(host: str) -> str:
    """The one from which `host` is reached. Connecting a datagram socket sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def interface_of(address: str) -> str:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if address in (a.address for a in own)), "")


def free_port(address: str) -> int:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        return int(probe.getsockname()[1])
