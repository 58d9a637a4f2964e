"""Reads files as tables, whatever their format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from suite.data.raw import Flags, Raw
from suite.data.readers.delimited import open_delimited
from suite.data.readers.streams import head
from suite.data.readers.tables import Table, open_parquet, read_tables
from suite.errors import BadInput


def read_table_files(
    train: Sequence[Path], test: Sequence[Path], flags: Flags, scratch: Path
) -> Raw:
    """Each list holds the shards of one split, in order."""
    held_out = _joined(test, scratch) if test else None
    return read_tables(_joined(train, scratch), held_out, flags, scratch)


def _joined(paths: Sequence[Path], scratch: Path) -> Table:
    first, *others = shards = [_open(path, scratch) for path in paths]
    for shard in others:
        if shard.keys != first.keys:
            raise BadInput(
                f"{shard.origin} has other columns than {first.origin}. Give all shards the same."
            )
    return replace(first, chunks=lambda text: (c for shard in shards for c in shard.chunks(text)))


def read_cells(path: Path, scratch: Path) -> list[tuple[str, list[str]]]:
    """Each column's name and its cells as text, for a file that labels images."""
    table = _open(path, scratch)
    columns = [column for column in range(len(table.names)) if column not in table.ignored]
    cells: dict[int, list[str]] = {column: [] for column in columns}
    for chunk in table.chunks(columns):
        for column in columns:
            cells[column] += chunk[column].fillna("").astype(str).str.strip().tolist()
    return [(table.names[column], cells[column]) for column in columns]


def _open(path: Path, scratch: Path) -> Table:
    return open_parquet(path) if head(path, 4) == b"PAR1" else open_delimited(path, scratch)
