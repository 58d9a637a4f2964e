"""Has Linux itself refuse writes outside some folders, whichever library or program makes them."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVILEGES = 38
#: Writing a file, and removing or making any kind of entry. Later versions of the interface add
#: moving between folders and truncating.
_RIGHTS, _MOVING, _TRUNCATING = 0b1_1111_1111_0010, 1 << 13, 1 << 14


def allow_writes_only_in(folders: Iterable[str]) -> bool:
    """It holds for this thread and all that it starts. Returns whether the kernel can do it."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    # The first version forbids every move between folders, which libraries need.
    if (version := libc.syscall(_CREATE_RULESET, None, 0, 1)) < 2:
        return False
    rights = _RIGHTS | _MOVING | _TRUNCATING * (version > 2)
    rules = libc.syscall(_CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for folder in filter(os.path.isdir, folders):
        opened = os.open(folder, os.O_PATH)
        libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, opened), 0)
        os.close(opened)
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    restricted = libc.syscall(_RESTRICT_SELF, rules, 0) == 0
    os.close(rules)
    return bool(restricted)
