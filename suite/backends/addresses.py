"""How a host and a port are written, and where to listen for those who are given them."""

import contextlib
import ipaddress


def spell_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listening_host(host: str) -> str:
    """Empty for every interface. A machine's own name often leads to loopback on that machine."""
    with contextlib.suppress(ValueError):
        return host if host == "localhost" or ipaddress.ip_address(host).is_loopback else ""
    return ""
