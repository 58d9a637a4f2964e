"""Detects the encoding of users' text files, and formats text, sizes and durations for display."""

import re
from collections.abc import Iterable

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


#: Those in which spreadsheets and editors save. Rarer ones would win by chance on a few words.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_ENCODINGS += ["cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "big5hkscs"]


def encoding_of(content: bytes) -> str:
    import chardet  # It is slow to load, and workers that import this file need only NumPy.

    found = chardet.detect(content, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    return found if found and found != "ascii" else "utf-8"


def abridged(items: Iterable[object], most: int = 3) -> str:
    texts = list(map(str, items))
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def line_numbers(numbers: Iterable[int]) -> str:
    text = abridged(numbers, 5)
    return f"line{'s' if ',' in text else ''} {text}"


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
