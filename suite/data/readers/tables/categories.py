"""Finds the text columns that have few values, and numbers those values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.data.readers.tables.numbers import Kind
from suite.data.readers.tables.spellings import spelling_key
from suite.data.readers.tables.survey import Survey
from suite.data.readers.tables.table import Block

MOST_CATEGORIES = 100
GAP, UNKNOWN = -1, -2


@dataclass(frozen=True)
class Categories:
    #: How many values each column has. Columns with too many are absent.
    sizes: dict[int, int]
    #: The columns in which several spellings count as one value.
    respelled: list[int]
    #: Numbers for the spellings' keys, in their order.
    vocabulary: dict[str, int]
    #: Sorted pairs of a column and one of those numbers, as `_pairs` packs them.
    pairs: np.ndarray

    def number(self, block: Block, codes: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each cell's place among the values of its column, or `GAP` or `UNKNOWN`."""
        used, places = np.unique(codes, return_inverse=True)
        absent = len(self.vocabulary)
        words = [self.vocabulary.get(spelling_key(text), absent) for text in _texts(block, used)]
        pairs = _pairs(columns, np.array(words)[places])
        found = np.searchsorted(self.pairs, pairs).clip(max=len(self.pairs) - 1)
        numbers = found - np.searchsorted(self.pairs, _pairs(columns, 0))
        numbers[self.pairs[found] != pairs] = UNKNOWN
        numbers[block.cells.kinds[codes] <= Kind.MISSING] = GAP
        return np.asarray(numbers)


def find_categories(seen: Survey, columns: Sequence[int]) -> Categories:
    pairs, texts = _spellings(seen, columns)
    keys = list(map(spelling_key, texts))
    vocabulary = {key: number for number, key in enumerate(sorted(set(keys)))}
    words = np.array([vocabulary[key] for key in keys], np.int64)
    merged = np.unique(_pairs(pairs >> 32, words[pairs & 0xFFFFFFFF]))
    spelled, sizes = (np.bincount(p >> 32, minlength=len(seen.counts)) for p in (pairs, merged))
    # A value that hardly recurs is a name or a remark.
    most = (seen.counts[:, Kind.NOTHING :].sum(1) // 2).clip(2, MOST_CATEGORIES)
    few = [column for column in columns if 0 < sizes[column] <= most[column]]
    respelled = [column for column in few if spelled[column] > sizes[column]]
    return Categories({column: int(sizes[column]) for column in few}, respelled, vocabulary, merged)


def _spellings(seen: Survey, columns: Sequence[int]) -> tuple[np.ndarray, list[str]]:
    """Pairs of a column and a position in the texts, for the columns that have few of them."""
    texts: dict[str, int] = {}
    pairs, hopeful = np.empty(0, np.int64), np.array(columns, np.int64)
    alive = np.ones(len(seen.counts), bool)

    def few(pairs: np.ndarray) -> np.ndarray:
        alive[np.bincount(pairs >> 32, minlength=len(alive)) > 3 * MOST_CATEGORIES] = False
        return np.asarray(pairs[alive[pairs >> 32]])

    for block in seen.table.blocks(columns, False) if columns else ():
        present = (block.cells.kinds[block.codes] > Kind.MISSING) & alive[hopeful]
        found = few(np.unique(_pairs(hopeful, block.codes)[present]))
        used, places = np.unique(found & 0xFFFFFFFF, return_inverse=True)
        words = np.array([texts.setdefault(t, len(texts)) for t in _texts(block, used)], np.int64)
        pairs = few(np.union1d(pairs, _pairs(found >> 32, words[places])))
        if not alive[hopeful].any():
            break
    return pairs, list(texts)


def _pairs(columns: np.ndarray, numbers: np.ndarray | int) -> np.ndarray:
    return np.asarray(columns.astype(np.int64) << 32 | numbers)


def _texts(block: Block, codes: np.ndarray) -> list[str]:
    """`codes` are sorted."""
    written = codes < len(block.cells.texts)
    texts: list[str] = block.cells.texts.take(codes[written]).to_pylist()
    return texts + [block.cells.text(code).removesuffix(".0") for code in codes[~written]]
