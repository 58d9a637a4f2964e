"""Counts the kinds of cell in each column, over all rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from suite.data.readers.tables.findings import quote
from suite.data.readers.tables.numbers import EITHER, Kind
from suite.data.readers.tables.table import Place, Table

#: A column of numbers stays one with this many words in it, or with this share.
_STRAY_WORDS, _STRAY_SHARE = 2, 0.05
_QUOTED = [Kind.MISSING, Kind.WORD, Kind.INFINITE, *EITHER]


@dataclass(frozen=True)
class Survey:
    table: Table
    #: For each column and `Kind`.
    counts: np.ndarray
    #: The first cell of a column and a kind, for the kinds that a message may quote.
    examples: dict[tuple[int, int], tuple[Place, str]]

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.asarray(self.counts[:, Kind.INFINITE :].sum(1))

    @property
    def words(self) -> np.ndarray:
        return self.counts[:, Kind.WORD]

    @cached_property
    def numeric(self) -> np.ndarray:
        strays = np.maximum(_STRAY_WORDS, _STRAY_SHARE * (self.numbers + self.words))
        return np.asarray((self.numbers > self.words) & (self.words <= strays))

    def example(self, column: int, *kinds: Kind) -> tuple[Place, str]:
        return next(self.examples[column, k] for k in kinds if (column, k) in self.examples)

    def first_word(self, column: int) -> str:
        place, text = self.example(column, Kind.WORD)
        return f"{quote(self.table.names[column])} ({quote(text)} in {place.brief})"


def survey(table: Table, columns: Sequence[int]) -> Survey:
    counts = np.zeros((len(columns), len(Kind)), np.int64)
    examples = {}
    offsets = np.arange(len(columns)) * len(Kind)
    for block in table.blocks(columns, False) if columns else ():
        kinds = block.cells.kinds[block.codes]
        found = np.bincount((kinds + offsets).ravel("K"), minlength=counts.size)
        found = found.reshape(counts.shape)
        for position, which in np.argwhere((found[:, _QUOTED] > 0) & (counts[:, _QUOTED] == 0)):
            row = int((kinds[:, position] == _QUOTED[which].value).argmax())
            text = block.cells.text(block.codes[row, position])
            examples[columns[position], _QUOTED[which].value] = block.place(row), text
        counts += found
    everywhere = np.zeros((len(table.names), len(Kind)), np.int64)
    everywhere[list(columns)] = counts
    return Survey(table, everywhere, examples)
