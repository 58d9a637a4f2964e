"""Which columns are the label, which only number the rows, and which are pixels."""

import math
import re
from collections.abc import Sequence

import numpy as np

from suite.data.raw import Flags
from suite.data.readers.tables.findings import Findings, listed, quoted
from suite.data.readers.tables.numbers import Kind
from suite.data.readers.tables.survey import survey
from suite.data.readers.tables.table import Table

_LABEL_NAMES = ("label", "class", "target", "y")
_OTHER_LABEL_NAMES = ("labels", "mask", "annotation")
_INDEX = re.compile(r"|#|unnamed: \d+|__index_level_\d+__|index|idx|id|row")
_COUNTER = re.compile(r".*(id|index|no\.?|nr\.?|number)")
_PIXEL = re.compile(r"(?:pixel|pix|px)[ _.-]?\d{1,9}(?:_\d{1,9})?|\d{1,9}x\d{1,9}")


def header_names(flags: Flags) -> set[str]:
    """The names that show a row of a text file to be its header."""
    if (flags.label or "").isdigit():
        return set()  # It is likely a position, and a class may be called "target".
    given = [flags.label or "", *(flags.label or "").split(",")]
    return {*_LABEL_NAMES, *(name.strip().casefold() for name in given)}


def label_columns(table: Table, label: str | None, findings: Findings) -> list[int]:
    """Empty if there is a problem."""
    if label is None:
        columns = _usual_label(table, findings)
    else:
        columns = _columns_called(table, label, "--label", findings)
    usable = (None, "images", "lists") if len(columns) == 1 else (None,)
    if odd := [column for column in columns if table.forms.get(column) not in usable]:
        findings.problems.append(
            f"{table.origin}: {table.named(odd)} cannot be the label. Give --label one column of "
            "numbers, text, lists or masks, or several columns of numbers."
        )
        return []
    return columns


def _usual_label(table: Table, findings: Findings) -> list[int]:
    keys = table.keys
    named = [column for column, key in enumerate(keys) if key in _LABEL_NAMES]
    # Beside a column called "label", "y" is a coordinate.
    named = [column for column in named if keys[column] != "y"] or named
    if len(named) == 1:
        return named
    likely = [
        column
        for column, name in enumerate(table.names)
        if name in table.class_names or keys[column] in _OTHER_LABEL_NAMES
    ]
    if not named and len(likely) == 1:
        findings.notices.append(f"The column {table.named(likely)} is taken as the label.")
        return likely
    if not table.headed and len(keys) == 785:
        # A corner pixel is nearly always 0, and a label is not.
        zeros = survey(table, [0, 784]).counts[:, Kind.NUMBER]
        column = min((0, 784), key=zeros.__getitem__)
        findings.notices.append(f"There is no header: column {column + 1} is taken as the label.")
        return [column]
    findings.problems.append(
        f"{table.origin}: which column is the label? Add --label COLUMN, with one of: "
        f"{_choices(table)}"
    )
    return []


def feature_columns(
    table: Table, labels: Sequence[int], flags: Flags, findings: Findings
) -> list[int]:
    """All but the label, the index and what `--drop` names."""
    dropped = _columns_called(table, flags.drop, "--drop", findings) if flags.drop else []
    names = {table.names[column] for column in dropped}
    dropped = [column for column, name in enumerate(table.names) if name in names]
    if both := sorted(set(dropped) & set(labels)):
        findings.problems.append(
            f"{table.origin}: --drop names the label, {table.named(both)}. Leave it out of "
            "--drop, or choose another column with --label."
        )
    if dropped:
        findings.notices.append(f"Left out by --drop: {table.named(dropped)}.")
    taken = {*labels, *dropped}
    others = [column for column in range(len(table.names)) if column not in taken]
    unnamed = [column for column in others if not table.names[column]]
    counts = survey(table, [column for column in unnamed if column not in table.forms]).counts
    # A spreadsheet's empty margin is not data.
    taken |= {column for column in unnamed if not counts[column, Kind.MISSING :].any()}
    index = [column for column in others if column not in taken and _is_index(table, column)]
    if index:
        several = len(index) > 1
        findings.notices.append(
            f"The index column{'s' * several} {table.named(index)} "
            f"{'are' if several else 'is'} dropped."
        )
    taken.update(index)
    return [column for column in others if column not in taken]


def pixel_order(table: Table, columns: Sequence[int]) -> list[int] | None:
    """The columns row by row, if their names make them a square image."""
    keys = table.keys
    if math.isqrt(len(columns)) ** 2 != len(columns) or len(columns) < 2:
        return None
    if not all(_PIXEL.fullmatch(keys[column]) for column in columns):
        return None
    return sorted(columns, key=lambda column: list(map(int, re.findall(r"\d+", keys[column]))))


def _columns_called(table: Table, given: str, flag: str, findings: Findings) -> list[int]:
    exact = {name: column for column, name in reversed(list(enumerate(table.names)))}
    loose = {key: column for column, key in reversed(list(enumerate(table.keys)))}

    def find(name: str) -> int | None:
        return exact.get(name.strip(), exact.get(name, loose.get(name.strip().casefold())))

    # A column's own name may have a comma in it.
    names = [given] if find(given) is not None else given.strip(", ").split(",")
    found = [find(name) for name in names]
    if unknown := [name for name, column in zip(names, found, strict=True) if column is None]:
        findings.problems.append(
            f"{table.origin} has no column {quoted(unknown)}. Give {flag} one of: {_choices(table)}"
        )
        return []
    return list(dict.fromkeys(column for column in found if column is not None))


def _choices(table: Table) -> str:
    names = [name[:40] for name in table.names]
    return listed(names, 12) + f", of which the last is {names[-1]}" * (len(names) > 12)


def _is_index(table: Table, column: int) -> bool:
    key = table.keys[column]
    if table.names[column] in table.index:
        return True
    if column in table.forms:
        return False
    if table.headed and _INDEX.fullmatch(key):
        return True
    if column > 0 or (table.headed and not _COUNTER.fullmatch(key)):
        return False
    parts = [block.cells.point[block.codes[:, 0]] for block in table.blocks([0], False)]
    values = np.concatenate([np.empty(0), *parts])
    return len(values) > 2 and bool((values[1:] == values[:-1] + 1).all())
