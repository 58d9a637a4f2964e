"""Labels that people typed."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from suite.data.raw import Split


def unify_spellings(splits: Sequence[Split], notices: list[str]) -> None:
    """In a table that was typed, "Cat" and "cat." are one class. "A" and "a" stay two."""
    usual: dict[str, str] = {}
    for split in splits:
        spellings, places, counts = np.unique(
            np.asarray(split.y), return_inverse=True, return_counts=True
        )
        unified = spellings.tolist()
        for place in np.argsort(-counts, kind="stable"):
            text = unified[place]
            key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
            unified[place] = usual.setdefault(key if len(key) > 2 else text, text)
            if unified[place] != text:
                notices.append(f"The label {text!r} is read as {unified[place]!r}.")
        split.y = np.array(unified)[places]
