"""Network addresses, for the processes that train together."""

import ipaddress
import socket


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen_at(host: str, port: int) -> socket.socket:
    """Opens a server socket on one address, and refuses one that means every interface."""
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if ipaddress.ip_address(address[0]).is_unspecified:
        raise OSError("that stands for every interface")
    return socket.create_server(address, family=family)
