"""Holds glibc's allocator steady, so that no contender's time depends on the state of its heap.

Left alone, glibc returns each step's activations to the kernel and faults them in again, at a rate
that depends on what the process happened to free earlier. See docs/method.md.
"""

import ctypes
import platform

from suite.errors import Unavailable

AVAILABLE = platform.libc_ver()[0] == "glibc"
#: By environment variable: the parameter's number in malloc.h, and its value.
STEADY = {
    "MALLOC_TRIM_THRESHOLD_": (-1, -1),  # It never shrinks the heap.
    "MALLOC_TOP_PAD_": (-2, 1 << 26),
    # Large blocks would be mapped anew each time. Only the main arena can hold them instead.
    "MALLOC_MMAP_MAX_": (-4, 0),
    "MALLOC_ARENA_MAX": (-8, 1),
}


def steady_environment() -> dict[str, str]:
    """The environment variables with which any other program gets the same allocator."""
    return {name: str(value) for name, (_, value) in STEADY.items()}


def hold_steady() -> None:
    """A process that has threads already needs `steady_environment` from its start too."""
    for name, (parameter, value) in STEADY.items():
        if not ctypes.CDLL(None).mallopt(parameter, value):
            raise Unavailable(f"the allocator refuses {name}={value}. Add malloc=system")
