"""Labels and categories that people typed."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from suite.data.readers.tables.findings import listed, quote


def spelling_key(text: str) -> str:
    """In a table that was typed, "Cat" and "cat." are one value. "A" and "a" stay two."""
    key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    return key if len(key) > 2 else unicodedata.normalize("NFC", text)


def usual_spellings(splits: Iterable[Counter[str]], notices: list[str]) -> dict[str, str]:
    """For each label that has a commoner spelling, that spelling."""
    usual: dict[str, str] = {}
    changes = {}
    for counts in splits:
        for text in sorted(counts, key=lambda text: (-counts[text], text)):
            if usual.setdefault(key := spelling_key(text), text) != text:
                changes[text] = usual[key]
    if changes:
        said = [f"{quote(text)} is read as {quote(other)}" for text, other in changes.items()]
        notices.append(f"The label {listed(said, 3)}.")
    return changes
