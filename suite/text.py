"""Decodes users' text files, and formats text, sizes and durations for display."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from suite.errors import BadInput

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


#: Those in which spreadsheets and editors save. Rarer ones would win by chance on a few words.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_ENCODINGS += ["cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs"]


def encoding_of(file: IO[bytes]) -> str:
    """Ask chardet about the first cells that are not ASCII. Numbers would drown them out."""
    blocks = iter(lambda: file.read(1 << 20), b"")
    block = next((block for block in blocks if not block.isascii()), b"")
    cells = [c for c in dict.fromkeys(re.split(rb"[\r\n,;\t]", block)) if not c.isascii()]
    file.seek(0)
    sample = file.read(1 << 16)
    file.seek(0)
    if b"\0" not in sample:  # UTF-16 must stay in one piece.
        if not cells:
            return "utf-8"
        # Among a few short words, chardet takes Japanese for Cyrillic. With one, it does not.
        sample = b" ".join(cells if len(cells) > 8 else [max(cells, key=len)]) + b" "
    import chardet  # It is slow to load, and workers that import this file need only NumPy.

    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    return "utf-8-sig" if found in (None, "ascii", "utf-8") else str(found)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return path.read_text(encoding_of(file), errors="replace")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def abridged(items: Iterable[object], most: int = 3) -> str:
    texts = list(map(str, items))
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def quoted(*texts: str) -> str:
    return abridged((repr(text if len(text) <= 40 else text[:40] + "...") for text in texts), 5)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
