"""Decides what 1.234 and 1,234 mean: by their own column, or else by the rest of the file."""

from collections.abc import Sequence

import numpy as np

from suite.data.readers.tables.findings import Findings, quote
from suite.data.readers.tables.numbers import EITHER, Kind
from suite.data.readers.tables.survey import Survey


def decimal_commas(
    seen: Survey, columns: Sequence[int], other_split: Survey | None, findings: Findings
) -> np.ndarray:
    """For each of the table's columns, whether its decimal mark is a comma."""
    table = seen.table
    usual = _usual_mark(seen)
    if not usual and other_split and other_split.table.delimiter == table.delimiter:
        usual = _usual_mark(other_split)
    commas, guessed = np.zeros(len(table.names), bool), {".": list[int](), ",": list[int]()}
    for column in (column for column in columns if seen.counts[column, EITHER].any()):
        mark, sure = _mark(seen.counts[column], usual, table.delimiter == ";")
        commas[column] = mark == ","
        if mark is None:
            place, text = seen.example(column, *EITHER)
            findings.problems.append(
                f"{table.at(place, column)}: the mark in {quote(text)} could stand for decimals "
                "or thousands. Save the table without thousands separators, with commas between "
                "the cells and points for decimals."
            )
        elif not sure:
            guessed[mark].append(column)
    for mark, name in ((".", "point"), (",", "comma")):
        if guessed[mark]:
            _, text = seen.example(guessed[mark][0], *EITHER)
            findings.notices.append(
                f"The {name} is taken as the decimal mark in {table.named(guessed[mark])}, where "
                f"{quote(text)} could be read in two ways."
            )
    return commas


def _usual_mark(seen: Survey) -> str | None:
    if seen.table.delimiter is None:
        return "."
    points, commas = seen.counts[seen.numeric][:, [Kind.POINT, Kind.COMMA]].sum(0)
    return None if not points and not commas else "," if commas > points else "."


def _mark(counts: np.ndarray, usual: str | None, semicolons: bool) -> tuple[str | None, bool]:
    """One column's decimal mark, or None if it cannot be known, and whether it is beyond doubt."""
    point, comma = bool(counts[Kind.POINT]), bool(counts[Kind.COMMA])
    if point or comma:
        return (None if point and comma else "." if point else ","), True
    whole, padded = bool(counts[Kind.WHOLE]), bool(counts[Kind.EITHER_POINT_ZERO])
    dotted = padded or bool(counts[Kind.EITHER_POINT])
    # Whoever writes 950 without decimals does not write 1.2 as 1.200.
    grouped = whole and padded
    if usual == ",":
        return ",", not (whole and counts[Kind.EITHER_COMMA])
    if usual == ".":
        return (None if grouped and semicolons else "."), not (grouped or counts[Kind.EITHER_COMMA])
    if counts[Kind.EITHER_COMMA]:
        return ("," if semicolons and not dotted else None), False
    return (None if whole and semicolons else "."), not (whole or semicolons)
