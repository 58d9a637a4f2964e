"""Finds the rows that have no label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.data.raw import Flags
from suite.data.readers.tables.findings import Findings, counted, quote, quoted
from suite.data.readers.tables.numbers import Cells, Kind
from suite.data.readers.tables.survey import survey
from suite.data.readers.tables.table import Place, Table
from suite.data.readers.tables.typed import image_bytes

#: With more distinct numbers than this, a stray word among the labels is no class.
_MOST_CLASSES_BESIDE_A_WORD = 20
#: What a missing value becomes when a column is converted to text.
_CONVERTED_GAPS = {"NaN", "nan", "#N/A", "<NA>"}


@dataclass(frozen=True)
class Gaps:
    """What stands for a missing label. The training split decides it for both."""

    #: Those up to this one.
    kind: Kind
    #: Hugging Face writes -1 in a column of named classes.
    minus_one: bool = False

    def among(self, cells: Cells) -> np.ndarray:
        gaps = (cells.kinds <= self.kind) | ((cells.point == -1) & self.minus_one)
        for code in np.flatnonzero(~gaps & (cells.kinds == Kind.MISSING)).tolist():
            gaps[code] = cells.text(code) in _CONVERTED_GAPS
        return np.asarray(gaps)


def choose_gaps(table: Table, columns: Sequence[int], flags: Flags, findings: Findings) -> Gaps:
    if len(columns) > 1 or (column := columns[0]) in table.forms:
        return Gaps(Kind.NOTHING)
    seen = survey(table, columns)
    if seen.numbers[column] and not seen.words[column]:
        return Gaps(Kind.NOTHING, table.names[column] in table.class_names)
    if seen.numeric[column] and flags.task not in ("classification", "multilabel"):
        distinct = {text for block in table.blocks(columns, True) for text in block.texts(0)}
        if flags.task == "regression" or len(distinct) > _MOST_CLASSES_BESIDE_A_WORD:
            return Gaps(Kind.WORD)
        place, text = seen.example(column, Kind.WORD)
        findings.notices.append(
            f"The label {quote(text)} in {place.brief} is taken as a class, beside numbers."
        )
    if table.delimiter is not None:
        return Gaps(Kind.MISSING)
    # A table that stores types has gaps of its own, so its text means what it says.
    if seen.counts[column, Kind.MISSING]:
        _, text = seen.example(column, Kind.MISSING)
        if text not in _CONVERTED_GAPS:
            findings.notices.append(f"The label {quote(text)} is stored as text, so it is a class.")
    return Gaps(Kind.EMPTY)


def labelled_rows(
    table: Table, columns: Sequence[int], gaps: Gaps, findings: Findings
) -> np.ndarray:
    """True for each row with a label."""
    parts = [np.empty(0, bool)]
    first: Place | None = None
    marks: dict[str, None] = {}
    if form := table.forms.get(columns[0]):
        for piece in table.pieces(columns[0]):
            array = image_bytes(piece.array) if form == "images" else piece.array
            parts.append(rows := np.asarray(array.is_null()))
            first = first or (piece.place(int(rows.argmax())) if rows.any() else None)
    else:
        for block in table.blocks(columns, False):
            missing = gaps.among(block.cells)[block.codes]
            parts.append(rows := missing.any(1))
            first = first or (block.place(int(rows.argmax())) if rows.any() else None)
            marks |= dict.fromkeys(map(block.cells.text, np.unique(block.codes[missing])))
    labelled = ~np.concatenate(parts)
    if first and labelled.any():
        written = f" ({quoted(filter(None, marks), 3)})" * any(marks)
        findings.notices.append(
            f"Skipped, for having no label{written}: {counted(int((~labelled).sum()), 'row')}, "
            f"starting with {first.brief}."
        )
    return labelled
