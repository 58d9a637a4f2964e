"""Finds the rows that have no label."""

from collections.abc import Sequence

import numpy as np

from suite.data.raw import Flags
from suite.data.readers.tables.findings import Findings, counted, quote, quoted
from suite.data.readers.tables.numbers import MISSING, Kind, classify
from suite.data.readers.tables.survey import survey
from suite.data.readers.tables.table import Place, Table
from suite.data.readers.tables.typed import image_bytes

#: With more distinct numbers than this, a stray word among the labels is no class.
_MOST_CLASSES_BESIDE_A_WORD = 20
#: What a missing value becomes when a column is converted to text.
_CONVERTED_GAPS = {"NaN", "nan", "#N/A", "<NA>"}


def labelled_rows(
    table: Table, columns: Sequence[int], minus_one: bool, flags: Flags, findings: Findings
) -> np.ndarray:
    """True for each row with a label. `minus_one` says whether that number marks a gap."""
    masks: list[np.ndarray] = []
    first: Place | None = None
    marks: dict[str, None] = {}
    if form := table.forms.get(columns[0]):
        for piece in table.pieces(columns[0]):
            array = image_bytes(piece.array) if form == "images" else piece.array
            masks.append(gaps := np.asarray(array.is_null()))
            first = first or (piece.place(int(gaps.argmax())) if gaps.any() else None)
    else:
        kinds = _gap_kinds(table, columns, flags, findings)
        for block in table.blocks(columns, False):
            cells = block.cells
            missing = np.isin(cells.kinds, kinds) | ((cells.point == -1) & minus_one)
            if Kind.MISSING not in kinds:
                for code in np.flatnonzero(cells.kinds == Kind.MISSING).tolist():
                    missing[code] = cells.text(code) in _CONVERTED_GAPS
            masks.append(gaps := missing[block.codes].any(1))
            first = first or (block.place(int(gaps.argmax())) if gaps.any() else None)
            used = np.unique(block.codes[missing[block.codes]])
            marks |= dict.fromkeys(map(cells.text, used[used < len(cells.texts)]))
    labelled = ~np.concatenate([np.empty(0, bool), *masks])
    if first and labelled.any():
        written = f" ({quoted(filter(None, marks), 3)})" * any(marks)
        findings.notices.append(
            f"Skipped, for having no label{written}: {counted(int((~labelled).sum()), 'row')}, "
            f"starting with {first.brief}."
        )
    return labelled


def _gap_kinds(
    table: Table, columns: Sequence[int], flags: Flags, findings: Findings
) -> list[Kind]:
    among_numbers = [Kind.EMPTY, Kind.MISSING, Kind.NOTHING]
    if len(columns) > 1:
        return among_numbers
    seen, column = survey(table, columns), columns[0]
    if seen.numbers[column] and not seen.words[column]:
        return among_numbers
    if seen.numeric[column] and flags.task not in ("classification", "multilabel"):
        if flags.task == "regression" or _are_measurements(_distinct(table, column)):
            return [*among_numbers, Kind.WORD]
        place, text = seen.example(column, Kind.WORD)
        findings.notices.append(
            f"The label {quote(text)} in {place.brief} is taken as a class, beside numbers."
        )
    if table.delimiter is not None:
        return [Kind.EMPTY, Kind.MISSING]
    # A table that stores types has gaps of its own, so its text means what it says.
    texts = _distinct(table, column) if seen.counts[column, Kind.MISSING] else set()
    if kept := sorted(texts.intersection(MISSING.split()) - _CONVERTED_GAPS):
        findings.notices.append(
            f"The label {quoted(kept)} is stored as text, so it is taken as a class."
        )
    return [Kind.EMPTY]


def _distinct(table: Table, column: int) -> set[str]:
    return {text for block in table.blocks([column], True) for text in block.texts(0)}


def _are_measurements(labels: set[str]) -> bool:
    values = classify(list(labels)).point
    values = values[np.isfinite(values)]
    return len(values) > _MOST_CLASSES_BESIDE_A_WORD or bool((values % 1).any())
