"""Chooses the columns that make a sample: images, one array, or features side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from suite.data.pixels import as_square
from suite.data.raw import Flags, Rows
from suite.data.readers.tables.features import Encoding, choose_encoding, encode
from suite.data.readers.tables.findings import Findings, counted
from suite.data.readers.tables.images import read_images
from suite.data.readers.tables.lists import Lists, check_lists, list_rows, measure_lists
from suite.data.readers.tables.roles import pixel_order
from suite.data.readers.tables.survey import Survey
from suite.data.readers.tables.table import Table

_DROP = "--drop the column"


@dataclass(frozen=True)
class Inputs:
    encoding: Encoding
    lists: list[Lists] = field(default_factory=list)
    images: int | None = None
    tokens: bool = False
    #: Whether the columns are named as the pixels of a square.
    square: bool = False

    @property
    def columns(self) -> list[int]:
        images = [] if self.images is None else [self.images]
        return images + [lists.column for lists in self.lists] + self.encoding.columns


def choose_inputs(
    seen: Survey,
    test: Sequence[Table],
    columns: list[int],
    absent: set[int],
    flags: Flags,
    findings: Findings,
) -> Inputs:
    """`absent` are the columns that the test split lacks."""
    table, tokens = seen.table, flags.inputs == "tokens"

    def alone(column: int, what: str) -> Encoding:
        if others := [other for other in columns if other != column]:
            findings.notices.append(
                f"The samples are the {what} in {table.named([column])}. Left out: "
                f"{table.named(others)}."
            )
        return choose_encoding(seen, [], tokens, findings)

    if images := [column for column in columns if table.forms.get(column) == "images"]:
        return Inputs(alone(images[0], "images"), images=images[0])
    measured = (
        measure_lists([table] if column in absent else [table, *test], column)
        for column in sorted(columns, key=lambda column: table.keys[column] != "input_ids")
        if table.forms.get(column) == "lists"
    )
    arrays = [lists for lists in measured if lists.dtype is not None and all(lists.shape)]
    for lists in arrays:
        named = table.keys[lists.column] == "input_ids"
        ids = lists.may_be_ids and bool(lists.uneven or tokens or named)
        if ids or len(lists.shape) > 1:
            check_lists(table, replace(lists, uneven=None) if ids else lists, findings, _DROP)
            if ids:
                padding = f", and padded with 0 to {counted(lists.shape[0], 'token')}"
                findings.notices.append(
                    f"The lists in {table.named([lists.column])} are taken as token ids"
                    f"{padding * bool(lists.uneven)}."
                )
            return Inputs(alone(lists.column, "token ids" if ids else "arrays"), [lists], None, ids)
    for lists in arrays:
        check_lists(table, lists, findings, _DROP)
    used = {lists.column for lists in arrays}
    if nested := [column for column in columns if column in table.forms and column not in used]:
        findings.notices.append(f"Left out, as no numbers, text or images: {table.named(nested)}.")
    encoding = choose_encoding(seen, [c for c in columns if c not in table.forms], tokens, findings)
    if not arrays and not encoding.columns:
        unusable = f" Nothing can be made of {table.named(columns)}." * bool(columns)
        findings.problems.append(
            f"{table.origin} has a label and no features.{unusable} Add columns of numbers, of "
            "token ids, or of text with few values."
        )
    pixels = pixel_order(table, encoding.columns)
    if pixels and not arrays and flags.inputs in (None, "images"):
        return Inputs(replace(encoding, columns=pixels), square=True)
    return Inputs(encoding, arrays)


def read_inputs(
    splits: Sequence[tuple[Survey, np.ndarray]],
    inputs: Inputs,
    flags: Flags,
    findings: Findings,
    scratch: Path,
) -> tuple[list[Rows], str | None]:
    """The samples of each split, and their kind if the table shows it."""
    tables = [seen.table for seen, _ in splits]
    if inputs.images is not None:
        return read_images(tables, inputs.images, flags, findings.notices, scratch), "images"
    parts = [[list_rows(table, lists, scratch) for table in tables] for lists in inputs.lists]
    changed = False
    if inputs.encoding.columns:
        features, changed = encode(splits, inputs.encoding, findings, scratch)
        parts.append(list(map(as_square, features)) if inputs.square and not changed else features)
    samples = [_side_by_side(rows) for rows in zip(*parts, strict=True)]
    if inputs.tokens or inputs.encoding.tokens:
        return samples, "tokens"
    return samples, "table" if changed or len(parts) > 1 else None


def _side_by_side(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    shape = len(parts[0]), sum(part.shape[1] for part in parts)
    dtype = np.result_type(*(part.dtype for part in parts))
    return Rows(shape, dtype, lambda rows: np.hstack([part.take(rows) for part in parts]))
