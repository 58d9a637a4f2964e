"""Finds the columns of a table that hold running text."""

import pyarrow as pa
import pyarrow.compute as pc

from suite.data.cells import as_text, is_text, matches
from suite.data.labels import columns_called, is_index, no_such_column
from suite.data.raw import Reading
from suite.data.table import Table
from suite.errors import BadInput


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


def record_texts(table: Table, reading: Reading) -> pa.ChunkedArray:
    """All that each row says, such as a prompt and its answer, with a line break after each."""
    drop, texts = reading.flags.drop, {}
    if not (dropped := columns_called(table, drop) if drop else []) and drop:
        raise BadInput(no_such_column(table, drop, "--drop"))
    for column, cells in enumerate(table.cells.columns):
        own = pc.binary_join(cells, "\n") if cells.type == pa.list_(pa.string()) else cells
        wanted = is_text(own.type) and column not in dropped and not is_index(table, column)
        if wanted and matches(own, r"\pL").any():
            texts[column] = pc.if_else(pc.equal(own, ""), None, own)
    if not texts:
        raise BadInput(f"{table.origin} has no column of text, and none called input_ids. Add one.")
    reading.note(f"The texts in {table.named(texts)} are joined, with a line break after each.")
    reading.left_out([table.named([c]) for c in range(len(table.names)) if c not in texts])
    return pc.binary_join_element_wise(*texts.values(), "", "\n", null_handling="skip")
