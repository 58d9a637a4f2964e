"""Reads files as tables, whatever their format."""

from collections.abc import Sequence
from pathlib import Path

from suite.data.raw import Flags, Raw
from suite.data.readers.streams import head
from suite.data.readers.tables.delimited import open_delimited
from suite.data.readers.tables.headings import Hints
from suite.data.readers.tables.parquet import open_parquet
from suite.data.readers.tables.reading import read_tables
from suite.data.readers.tables.roles import header_names
from suite.data.readers.tables.shards import joined
from suite.data.readers.tables.table import Table

#: What the header of a file that labels images tends to hold.
_LISTING_NAMES = ("id", "image", "image_id", "image_name", "file", "filename", "file_name", "path")


def read_table_files(
    train: Sequence[Path], test: Sequence[Path], flags: Flags, scratch: Path
) -> Raw:
    """Each list holds the shards of one split, in order."""
    names = header_names(flags)
    first = _open(train[0], Hints(names), scratch)
    hints = Hints(names, first.names if first.headed else [])
    tables = [first, *(_open(path, hints, scratch) for path in [*train[1:], *test])]
    held_out = joined(tables[len(train) :]) if test else None
    return read_tables(joined(tables[: len(train)]), held_out, flags, scratch)


def read_cells(path: Path, scratch: Path) -> list[tuple[str, list[str]]]:
    """Each column's name and its cells as text, for a file that labels images."""
    table = _open(path, Hints({*header_names(Flags()), *_LISTING_NAMES}), scratch)
    table.findings.refuse_if_needed()
    cells: dict[int, list[str]] = {c: [] for c in range(len(table.names)) if c not in table.forms}
    for block in table.blocks(list(cells), True) if cells else ():
        for position, texts in enumerate(cells.values()):
            texts += block.texts(position).tolist()
    named = [(table.names[column], texts) for column, texts in cells.items()]
    return [(name, texts) for name, texts in named if any(texts) or (name and table.headed)]


def _open(path: Path, hints: Hints, scratch: Path) -> Table:
    if head(path, 4) == b"PAR1":
        return open_parquet(path)
    return open_delimited(path, hints, scratch)
