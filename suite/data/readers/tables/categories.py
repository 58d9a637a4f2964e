"""Finds the text columns that have few values, and numbers those values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.data.readers.tables.numbers import Kind
from suite.data.readers.tables.spellings import spelling_key
from suite.data.readers.tables.survey import Survey
from suite.data.readers.tables.table import Block

MOST_CATEGORIES = 100
UNKNOWN = -1


@dataclass(frozen=True)
class Categories:
    """The values of one column."""

    #: By `spelling_key`, in its order.
    numbers: dict[str, int]
    #: Whether several spellings count as one value.
    respelled: bool

    def __len__(self) -> int:
        return len(self.numbers)

    def number(self, cells: list[str | None]) -> list[float]:
        """NaN for a gap, and `UNKNOWN` for a value that training lacks."""
        found = {
            cell: np.nan if cell is None else self.numbers.get(spelling_key(cell), UNKNOWN)
            for cell in set(cells)
        }
        return [found[cell] for cell in cells]


def find_categories(seen: Survey, columns: Sequence[int]) -> dict[int, Categories]:
    """Columns with too many values are absent."""
    spellings = {column: set[str | None]() for column in columns}
    for block in seen.table.blocks(columns, False) if columns else ():
        for column, cells in zip(columns, words(block, slice(None)), strict=True):
            if column in spellings:
                spellings[column].update(cells)
                if len(spellings[column]) > 3 * MOST_CATEGORIES:
                    del spellings[column]
        if not spellings:
            break
    # A value that hardly recurs is a name or a remark.
    most = (seen.counts[:, Kind.NOTHING :].sum(1) // 2).clip(2, MOST_CATEGORIES)
    categories = {}
    for column, texts in spellings.items():
        keys = [spelling_key(text) for text in texts if text is not None]
        numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
        if len(numbers) <= most[column]:
            categories[column] = Categories(numbers, len(numbers) < len(keys))
    return categories


def words(block: Block, columns: np.ndarray | slice) -> list[list[str | None]]:
    """Column by column, with None for a gap."""
    gaps = block.cells.kinds[block.codes[:, columns]] <= Kind.MISSING
    return list(np.where(gaps, np.array(None), block.texts(columns)).T.tolist())
