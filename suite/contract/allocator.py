"""Holds glibc's allocator steady, so that no contender's time depends on the state of its heap.

Left alone, glibc returns each step's activations to the kernel and faults them in again, at a rate
that depends on what the process happened to free earlier. See docs/method.md.
"""

import ctypes
import platform

from suite.errors import Unavailable

AVAILABLE = platform.libc_ver()[0] == "glibc"
#: By environment variable: the parameter's number in malloc.h, and its value in bytes.
STEADY = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 1 << 30),
    "MALLOC_TOP_PAD_": (-2, 1 << 26),
    "MALLOC_MMAP_THRESHOLD_": (-3, 1 << 25),  # The largest that every glibc accepts.
}


def steady_environment() -> dict[str, str]:
    """The environment variables with which any other program gets the same allocator."""
    return {name: str(value) for name, (_, value) in STEADY.items()}


def hold_steady() -> None:
    for name, (parameter, value) in STEADY.items():
        if not ctypes.CDLL(None).mallopt(parameter, value):
            raise Unavailable(f"the allocator refuses {name}={value}. Add malloc=system")
