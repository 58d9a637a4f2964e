"""Classes that are part of the files' names, as in cat.12.jpg."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from suite.data.readers.folders.listing import Labelled
from suite.data.readers.folders.mask_pairs import IMAGE_WORDS
from suite.data.readers.names import other_words, split_named, words

_GAP = r"[ ._-]"
_FORMS = (
    re.compile(rf"(\D*[^\W\d_]){_GAP}*\(?\d[\d ._-]*\)?"),  # cat.12, great_dane_3, cat (4)
    re.compile(rf"\d+{_GAP}+([^\W\d_]\D*)"),  # 12_cat
    re.compile(rf"(\d{{1,3}}){_GAP}\d+"),  # 7_12
    re.compile(rf"([^\W_]+){_GAP}.+"),  # n01440764_18, cat_9f3a
)
#: What cameras and scripts put before a number.
_NO_CLASSES = {"dsc", "dscn", "dscf", "pxl", "screenshot", "scan", "copy", "sample", *IMAGE_WORDS}


def by_file_names(paths: Sequence[Path], known: Collection[str] = ()) -> Labelled:
    """Empty unless nearly all names have one form. `known` are the training split's classes."""
    for form in _FORMS:
        matches = ((path, form.fullmatch(_without_split(path.stem))) for path in paths)
        found = {path: match[1] for path, match in matches if match}
        names = {name for name in set(found.values()) if _is_class(name)}
        labelled: Labelled = {path: name for path, name in found.items() if name in names}
        if len(labelled) < 0.9 * len(paths):
            continue
        if names.intersection(known) if known else 2 <= len(names) <= len(labelled) / 2:
            return labelled
    return {}


def split_of_file(path: Path) -> str | None:
    """For train_cat_1.jpg. A name like train_1.jpg gives a class, if anything."""
    return split_named(path.stem.split("_")[0]) if _without_split(path.stem) != path.stem else None


def _without_split(stem: str) -> str:
    return re.sub(r"(?i)^(train|test|val|valid)_(?=[^_]+_\d)", "", stem)


def _is_class(name: str) -> bool:
    if name.isdigit():
        return len(name) <= 3  # A longer number is a date or an id.
    # "train" is a class beside "bus". Beside "test" it is the only one, which is too few.
    held_out = split_named(name) not in (None, "train")
    own = other_words(name) if held_out else words(name)
    return not _NO_CLASSES.issuperset(word for word in own if not word.isdigit())
