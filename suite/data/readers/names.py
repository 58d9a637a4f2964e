"""What the name of a file, a folder or an array says about its split."""

import re
from collections.abc import Iterable, Sequence

#: In the order in which they are tried, so "train_val" is for validation. "other" is a split that
#: is never used.
_SPLITS = (
    ("test", {"test", "testing", "t10k"}),
    ("val", {"val", "valid", "validation"}),
    ("train", {"train", "training", "trainval", "trn", "treino", "entrenamiento", "训练集"}),
    ("test", {"tst", "teste", "prueba", "测试集"}),
    ("val", {"validate", "eval", "evaluation", "dev", "holdout", "heldout", "验证集"}),
    ("other", {"pred", "predict", "prediction", "extra", "unlabeled", "unlabelled"}),
)
_SPLIT_WORDS = set().union(*(own for _, own in _SPLITS))
_FILLERS = {"set", "sets", "data", "dataset", "split", "files", "folder", "dir"}
_AFFIX = r"[xy]|seg|set|data(?:set)?|images?|imgs?|labels?|masks?|annot"
_GLUED = re.compile(
    rf"({_AFFIX})?(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?)({_AFFIX}|[ab])?"
)
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
#: Where accuracy is measured, by preference.
HELD_OUT = ("test", "val")


def words(name: str) -> list[str]:
    """In lower case. "trainSet2", "trainset_2" and "TRAIN SET 2" have the same three."""
    found: list[str] = []
    for word in re.findall(r"t10k|[^\W\d_]+|\d+", _CAMEL.sub(" ", name).lower()):
        glued = _GLUED.fullmatch(word)
        found += filter(None, glued.groups()) if glued else [word]
    return found


def split_named(name: str) -> str | None:
    """The split that something is named for: train, test, val, other or None."""
    own = words(name)
    return next((split for split, names in _SPLITS if names.intersection(own)), None)


def split_of_path(parts: Sequence[str]) -> str | None:
    """The innermost name that has one decides."""
    return next(filter(None, map(split_named, reversed(parts))), None)


def other_words(name: str) -> tuple[str, ...]:
    """What a name says besides its split."""
    return tuple(w for w in words(name) if w not in _SPLIT_WORDS and w not in _FILLERS)


def listed(names: Iterable[object], most: int = 3) -> str:
    texts = list(map(str, names))
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def left_out(names: Sequence[object]) -> list[str]:
    """The notice, if there are any."""
    return [f"Left out: {listed(names, 6)}."] if names else []
