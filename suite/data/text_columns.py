"""Finds the column of a table that holds running text."""

import pyarrow.compute as pc

from suite.data.cells import as_text, is_text
from suite.data.labels import columns_called
from suite.data.raw import Reading
from suite.data.table import Table


def text_column(table: Table, reading: Reading) -> int | None:
    """The one with the longest texts, among those that are no labels, numbers or dropped."""
    flags, lengths = reading.flags, {}
    skipped = {*(table.label or ()), *(columns_called(table, flags.drop) if flags.drop else ())}
    for column, cells in enumerate(table.cells.columns):
        if column not in skipped and is_text(cells.type):
            texts = as_text(cells[:1000])
            if (pc.mean(pc.match_substring_regex(texts, r"\pL")).as_py() or 0) > 0.5:
                lengths[column] = pc.mean(pc.utf8_length(texts)).as_py()
    return max(lengths, key=lengths.__getitem__, default=None)
