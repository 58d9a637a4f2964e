"""Decides which samples are for training, and which for the score."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from suite.data.cells import distinct, is_text
from suite.data.raw import Reading
from suite.data.table import Part, Samples, Table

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


def split_column(tables: Sequence[Table]) -> tuple[int, np.ndarray] | None:
    """The column that names each row's split, with those splits."""
    first = tables[0]
    for column, cells in enumerate(first.cells.columns):
        if column in (first.label or ()) or not is_text(cells.type):
            continue
        if split_named(cells[0].as_py() or ""):
            texts, codes = distinct(Samples(tables, []).column(column))
            splits = [split_named(text) if text else "other" for text in texts[:8].to_pylist()]
            named = len({*splits} - {"other"}) > 1 or "split" in words(first.names[column])
            if named and len(texts) < 8 and "train" in splits and None not in splits:
                return column, np.array(splits)[codes]
    return None


def divided(tables: Sequence[Table], reading: Reading) -> list[Part]:
    """The parts into which a column divides the training tables. Empty if none does."""
    if not (found := split_column(tables)):
        return []
    (column, splits), parts = found, []
    if tables[0].keys[column] in map(str.strip, (reading.flags.drop or "").casefold().split(",")):
        return []
    reading.note(f"The splits are taken from the column {tables[0].named([column])}.")
    for table, own in zip(tables, np.split(splits, np.cumsum([*map(len, tables)])), strict=False):
        table = replace(table, index=table.index | {table.names[column]})
        for split in np.unique(own).tolist():
            parts.append(
                Part(split, f"the {split} split", partial(table.only, own == split, reading))
            )
    return parts


def held_out(
    parts: Sequence[Part], read: Callable[[Part], Table | None], reading: Reading
) -> list[Table]:
    """The test split if it has labels, and otherwise the validation split."""
    tables, tried = list[Table](), {"train"}
    for split in HELD_OUT:
        if not tables and (own := [part for part in parts if part.split == split]):
            tried.add(split)
            known = len(reading.problems)
            if not (tables := [table for part in own if (table := read(part))]):
                del reading.problems[known:]  # They matter only in a split that is used.
                reading.note(f"{own[0].name} has no labels, so it is not used.")
    reading.left_out(list(dict.fromkeys(part.name for part in parts if part.split not in tried)))
    return tables
