"""A worker's peak memory, with and without what the steady allocator merely keeps."""

import ctypes
import re
import threading
import time
from pathlib import Path

from suite.workers.bootstrap import peak_rss_bytes

#: Counting locks the heap, so it gets at most this share of the time.
_COUNTING_SHARE = 0.02
_SHORTEST_PAUSE_S = 0.001
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo2(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS.split()]


class PeakMemory:
    """With a `steady` allocator, a thread counts the heap's bytes in use during the first epoch."""

    def __init__(self, steady: bool) -> None:
        self.steady, self.before_bytes = steady, peak_rss_bytes() or 0
        self.most_in_use = 0
        self.stopped = threading.Event()
        # glibc has had this function since 2.33.
        self.mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) if steady else None
        if self.mallinfo:
            self.mallinfo.restype = _Mallinfo2
            threading.Thread(target=self._watch, daemon=True).start()

    def peak(self) -> int | None:
        """Each epoch ends with this call, so no timed one is disturbed by the counting."""
        self.stopped.set()
        return peak_rss_bytes()

    def needed(self) -> int | None:
        """Return the peak without the part of the heap that was never in use all at once."""
        if not self.mallinfo:
            return None if self.steady else self.peak()
        self._count()
        maps = Path("/proc/self/smaps").read_bytes()
        heap_kb = re.findall(rb"\[heap\]\n.*?^Rss: +(\d+)", maps, re.MULTILINE | re.DOTALL)
        spare_bytes = max(0, 1024 * sum(map(int, heap_kb)) - self.most_in_use)
        return max(self.before_bytes, (self.peak() or 0) - spare_bytes)

    def _count(self) -> None:
        assert self.mallinfo
        self.most_in_use = max(self.most_in_use, self.mallinfo().uordblks)

    def _watch(self) -> None:
        pause_s = 0.0
        while not self.stopped.wait(pause_s):
            began_s = time.thread_time()
            self._count()
            pause_s = max(_SHORTEST_PAUSE_S, (time.thread_time() - began_s) / _COUNTING_SHARE)
