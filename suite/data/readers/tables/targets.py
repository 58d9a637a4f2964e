"""Reads the label of each row, whatever form it has."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from suite.data.raw import Flags, Rows
from suite.data.readers.tables.findings import Findings, quote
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
    task: str | None = None
    names: Sequence[str] = ()
    lists: Lists | None = None


def choose_target(
    splits: Sequence[Table], columns: list[int], flags: Flags, findings: Findings
) -> Target:
    table, column = splits[0], columns[0]
    if len(columns) > 1:
        return Target(columns, "columns", names=[table.names[c] for c in columns])
    names, form = table.class_names.get(table.names[column], ()), table.forms.get(column)
    if form == "images":
        return Target(columns, "image")
    if form != "lists":
        return Target(columns, "value", names=names)
    lists = measure_lists(splits, column)
    if _are_tags(lists, bool(names), flags.task):
        if flags.task is None:
            findings.notices.append(
                f"The lists in {table.named(columns)} are taken as tags, so the task is multilabel."
            )
        return Target(columns, "tags", "multilabel", names)
    check_lists(table, lists, findings, "choose another column with --label")
    if len(lists.shape) == 1 and flags.task != "segmentation":
        names = [f"{table.names[column]}[{position}]" for position in range(lists.shape[0])]
    return Target(columns, "array", names=names, lists=lists)


def _are_tags(lists: Lists, named: bool, task: str | None) -> bool:
    """Whether they list a sample's classes, where a vector has a number for each output."""
    if lists.dtype is None:
        return True
    if len(lists.shape) > 1 or not lists.whole or task not in (None, "multilabel"):
        return False
    return bool(lists.uneven) or named or (task == "multilabel" and not lists.binary)


def number_columns(seen: Survey, target: Target, flags: Flags, findings: Findings) -> list[int]:
    """The label's columns that hold numbers."""
    if target.form == "value":
        others = [Kind.MISSING, Kind.NOTHING, Kind.WORD, Kind.TRUTH]
        plain = not seen.counts[target.columns[0], others].any()
        # Among tags, "1,2" is two of them.
        return target.columns if plain and flags.task != "multilabel" else []
    if target.form != "columns":
        return []
    for column in target.columns:
        if seen.words[column]:
            place, text = seen.example(column, Kind.WORD)
            findings.problems.append(
                f"{seen.table.at(place, column)}: {quote(text)} is no number. Several label "
                "columns must hold numbers, such as 0 and 1."
            )
    return [column for column in target.columns if not seen.words[column]]


def read_labels(
    seen: Survey, target: Target, commas: np.ndarray, numeric: bool, scratch: Path
) -> np.ndarray | Rows:
    """For every form but an image."""
    table, column = seen.table, target.columns[0]
    if target.lists:
        rows = list_rows(table, target.lists, scratch)
        return rows if len(rows.shape) > 2 else rows.take(np.arange(len(rows))).astype(np.float64)
    if target.form == "tags":
        return np.array(list(joined_tags(table, column)), object)
    if target.form == "columns":
        blocks = table.blocks(target.columns, False)
        return np.concatenate([block.values(commas[target.columns]) for block in blocks])
    labels = np.concatenate([block.texts(0) for block in table.blocks([column], True)])
    return _plainly_spelled(labels, bool(commas[column])) if numeric else labels


def unify_spellings(splits: list[np.ndarray], notices: list[str]) -> list[np.ndarray]:
    changes = usual_spellings([Counter(labels) for labels in splits], notices)
    return [_replaced(labels, changes) for labels in splits]


def _plainly_spelled(labels: np.ndarray, comma: bool) -> np.ndarray:
    """Numbers with a point for decimals, and nothing for thousands."""
    marked = [t for t in set(labels) if t.count(".") > (not comma) or _UNUSUAL.search(t)]
    cells = classify(marked)
    values = map(plainly, (cells.comma if comma else cells.point).tolist())
    changes = zip(marked, values, cells.kinds, strict=True)
    return _replaced(labels, {text: value for text, value, kind in changes if kind != Kind.TRUTH})


def _replaced(labels: np.ndarray, changes: dict[str, str]) -> np.ndarray:
    return np.array([changes.get(text, text) for text in labels], object) if changes else labels
