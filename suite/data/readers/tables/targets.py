"""Reads the label of each row, whatever form it has."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from suite.data.raw import Flags, Rows
from suite.data.readers.tables.findings import Findings, quote
from suite.data.readers.tables.images import read_masks
from suite.data.readers.tables.lists import (
    Lists,
    check_lists,
    joined_tags,
    list_rows,
    measure_lists,
)
from suite.data.readers.tables.numbers import Kind, classify, plainly
from suite.data.readers.tables.spellings import usual_spellings
from suite.data.readers.tables.survey import Survey
from suite.data.readers.tables.table import Table

_UNUSUAL = re.compile(r"[^0-9.eE+-]")


@dataclass(frozen=True)
class Target:
    columns: list[int]
    #: One value, a number in each of several columns, a list of tags, an array, or an image.
    form: Literal["value", "columns", "tags", "array", "image"]
    names: Sequence[str] = ()
    lists: Lists | None = None
    #: The columns that hold numbers.
    numeric: list[int] = field(default_factory=list)


def choose_target(
    splits: Sequence[Survey], columns: list[int], flags: Flags, findings: Findings
) -> Target:
    table, column = splits[0].table, columns[0]
    if len(columns) > 1:
        worded = [c for c in columns if _refuse_words(splits, c, findings)]
        names: Sequence[str] = [table.names[c] for c in columns]
        return Target(columns, "columns", names, numeric=[c for c in columns if c not in worded])
    names, form = table.class_names.get(table.names[column], ()), table.forms.get(column)
    if form == "images":
        return Target(columns, "image")
    if form != "lists":
        worded_kinds = [Kind.MISSING, Kind.NOTHING, Kind.WORD, Kind.TRUTH]
        # Among tags, "1,2" is two of them.
        words = flags.task == "multilabel" or any(
            seen.counts[column, worded_kinds].any() for seen in splits
        )
        return Target(columns, "value", names, numeric=[] if words else columns)
    lists = measure_lists([seen.table for seen in splits], column)
    if _are_tags(lists, bool(names), flags.task):
        if flags.task is None:
            findings.notices.append(
                f"The lists in {table.named(columns)} are taken as tags, so the task is multilabel."
            )
        return Target(columns, "tags", names)
    check_lists(table, lists, findings, "choose another column with --label")
    return Target(columns, "array", names, lists)


def _are_tags(lists: Lists, named: bool, task: str | None) -> bool:
    """Whether they list a sample's classes, where a vector has a number for each output."""
    if lists.dtype is None or not all(lists.shape):
        return True
    if not lists.may_be_ids or task not in (None, "multilabel"):
        return False
    return bool(lists.uneven) or named or (task == "multilabel" and lists.high > 1)


def _refuse_words(splits: Sequence[Survey], column: int, findings: Findings) -> bool:
    for seen in splits:
        if seen.words[column]:
            place, text = seen.example(column, Kind.WORD)
            findings.problems.append(
                f"{seen.table.at(place, column)}: {quote(text)} is no number. Several label "
                "columns must hold numbers, such as 0 and 1."
            )
            return True
    return False


def read_targets(
    splits: Sequence[tuple[Survey, np.ndarray]],
    target: Target,
    flags: Flags,
    findings: Findings,
    scratch: Path,
) -> Sequence[np.ndarray | Rows]:
    """Takes each split with its decimal commas."""
    tables, column = [seen.table for seen, _ in splits], target.columns[0]
    if target.form == "image":
        return read_masks(tables, column, flags, scratch)
    if target.lists:
        return [list_rows(table, target.lists, scratch) for table in tables]
    if target.form == "tags":
        return [np.array(list(joined_tags(table, column)), object) for table in tables]
    if target.form == "columns":
        return [_numbers(seen.table, target.columns, commas) for seen, commas in splits]
    labels = [np.concatenate([b.texts(0) for b in t.blocks([column], True)]) for t in tables]
    if target.numeric:
        pairs = zip(labels, splits, strict=True)
        return [_plainly_spelled(own, bool(commas[column])) for own, (_, commas) in pairs]
    changes = usual_spellings([Counter(own) for own in labels], findings.notices)
    return [_replaced(own, changes) for own in labels]


def _numbers(table: Table, columns: list[int], commas: np.ndarray) -> np.ndarray:
    return np.concatenate([block.values(commas[columns]) for block in table.blocks(columns, False)])


def _plainly_spelled(labels: np.ndarray, comma: bool) -> np.ndarray:
    """Numbers with a point for decimals, and nothing for thousands."""
    marked = [t for t in set(labels) if t.count(".") > (not comma) or _UNUSUAL.search(t)]
    cells = classify(marked)
    values = map(plainly, (cells.comma if comma else cells.point).tolist())
    changes = zip(marked, values, cells.kinds, strict=True)
    return _replaced(labels, {text: value for text, value, kind in changes if kind != Kind.TRUTH})


def _replaced(labels: np.ndarray, changes: dict[str, str]) -> np.ndarray:
    return np.array([changes.get(text, text) for text in labels], object) if changes else labels
