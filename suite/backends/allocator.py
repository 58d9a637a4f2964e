"""The `malloc` option."""

import ctypes

from suite.contract import Options

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def configure(options: Options) -> None:
    """Stop glibc from returning each step's activations to the kernel, to be faulted in again."""
    if options["malloc"] != "keep":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    mallopt(_M_TOP_PAD, 1 << 26)
    mallopt(_M_MMAP_THRESHOLD, 1 << 25)  # The largest that every glibc accepts.
