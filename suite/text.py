"""Decodes users' text files, and formats text, sizes and durations for display."""

import codecs
import re
from pathlib import Path

from suite.errors import BadInput

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def detect_encoding(path: Path) -> str:
    """Guess whether a file is in UTF-16, UTF-8 or else Windows-1252."""
    with path.open("rb") as file:
        head = file.read(4096)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        # Without a byte order mark, UTF-16 shows as zeros in every second byte.
        for encoding, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
            if len(head) / 4 < high_bytes.count(0) == head.count(0):
                return encoding
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while head:
                decoder.decode(head)
                head = file.read(1 << 20)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8-sig"


def read_text(path: Path) -> str:
    try:
        return path.read_text(detect_encoding(path), errors="replace")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def printable(text: str) -> str:
    """Escape the control characters that a terminal would act on, except line breaks."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_bytes(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:.1f} MB" if count < 1e7 else f"{count / 1e6:.0f} MB"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
