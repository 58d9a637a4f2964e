"""Numbers as people and spreadsheets write them, and the words that stand for a gap."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Kind(IntEnum):
    EMPTY = 0
    #: `NA` and its like, which are a gap in any column.
    MISSING = 1
    #: `none` or `-`, which are a gap among numbers and a value among words.
    NOTHING = 2
    WORD = 3
    INFINITE = 4
    TRUTH = 5
    #: Zero, or a value that was stored as a number. It says nothing about the decimal mark.
    NUMBER = 6
    WHOLE = 7
    #: A number under one decimal mark only, as `1.5` and `1,5` are.
    POINT = 8
    COMMA = 9
    #: A number under either mark: `1.234`, `1.200` and `1,234`.
    EITHER_POINT = 10
    EITHER_POINT_ZERO = 11
    EITHER_COMMA = 12


EITHER = [Kind.EITHER_POINT, Kind.EITHER_POINT_ZERO, Kind.EITHER_COMMA]
_MISSING = "NA N/A n/a #N/A <NA> NaN nan NULL null ? \\N #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL!"
_NOTHING = "na n/a #n/a nan -nan null none nil missing - -- . \u2013 \u2014"
_INFINITE = "inf +inf -inf infinity +infinity -infinity"
_PLAIN = r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SPELLED = r"^[+-]?((\d+|[1-9]\d{0,2}([G]\d{3})+)([D]\d*)?|[D]\d+)([eE][+-]?\d+)?$"
_EITHER = r"^-?[1-9]\d{0,2}\.\d{3}([eE][+-]?\d+)?$"
_GROUPING = "\\b[ '\u2019\u00a0\u202f](\\d{3})\\b"
_SPACE = " \t\n\r\f\v\0\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"


@dataclass(frozen=True)
class Cells:
    """Distinct cells. Values that were stored as numbers come last, and have no text."""

    texts: pa.Array
    kinds: np.ndarray
    #: The value if the decimal mark is a point, and if it is a comma. NaN for no number.
    point: np.ndarray
    comma: np.ndarray

    def text(self, code: int) -> str:
        if code < len(self.texts):
            return str(self.texts[code].as_py())
        return "" if self.kinds[code] == Kind.EMPTY else plainly(self.point[code].item())

    def with_numbers(self, numbers: np.ndarray) -> "Cells":
        kinds = np.full(len(numbers), Kind.NUMBER, np.uint8)
        kinds[np.isnan(numbers)] = Kind.EMPTY
        kinds[np.isinf(numbers)] = Kind.INFINITE
        point = np.concatenate([self.point, numbers])
        comma = point if self.comma is self.point else np.concatenate([self.comma, numbers])
        return Cells(self.texts, np.concatenate([self.kinds, kinds]), point, comma)


def plainly(value: float) -> str:
    return repr(value).removesuffix(".0")


def classify(cells: pa.Array | Sequence[str]) -> Cells:
    texts = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.large_string())
    texts = pc.utf8_trim(texts, _SPACE)
    kinds, point = np.full(len(texts), Kind.WORD, np.uint8), np.full(len(texts), np.nan)
    plain = _matches(texts, _PLAIN)
    kinds[plain], point[plain] = _plain(texts.filter(plain))
    comma = point
    # Few cells are anything but plain numbers, and only those go through the slower rules.
    others = np.flatnonzero(~plain | (kinds == Kind.EITHER_POINT))
    if len(others):
        comma = point.copy()
        kinds[others], point[others], comma[others] = _spelled(texts.take(others))
    kinds[(kinds == Kind.WHOLE) & (point == 0)] = Kind.NUMBER
    kinds[np.isinf(point)] = Kind.INFINITE
    return Cells(texts, kinds, point, comma)


def _plain(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    dot = pc.find_substring(texts, ".").to_numpy()
    kinds = np.where(dot < 0, Kind.WHOLE, Kind.POINT)
    values = texts.cast(pa.float64()).to_numpy()
    decimals = pc.binary_length(texts).to_numpy() - dot - 1
    suspects = np.flatnonzero((dot > 0) & (decimals == 3))
    kinds[suspects[_matches(texts.take(suspects), _EITHER)]] = Kind.EITHER_POINT
    return kinds, values


def _spelled(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lower = pc.ascii_lower(texts)
    bare = pc.replace_substring(pc.replace_substring_regex(texts, _GROUPING, r"\1"), "\u2212", "-")
    point, comma = _values(bare, ".", ","), _values(bare, ",", ".")
    as_point, as_comma = ~np.isnan(point), ~np.isnan(comma)
    dotted, either = _matches(bare, r"\."), as_point & as_comma
    true, infinite = _among(lower, "true"), _among(lower, _INFINITE)
    rules = {
        Kind.EMPTY: pc.binary_length(texts).to_numpy() == 0,
        Kind.MISSING: _among(texts, _MISSING),
        Kind.NOTHING: _among(lower, _NOTHING),
        Kind.INFINITE: infinite,
        Kind.TRUTH: true | _among(lower, "false"),
        Kind.EITHER_POINT_ZERO: either & dotted & _matches(bare, "0$"),
        Kind.EITHER_POINT: either & dotted,
        Kind.EITHER_COMMA: either & _matches(bare, ","),
        Kind.WHOLE: either,
        Kind.POINT: as_point,
        Kind.COMMA: as_comma,
    }
    kinds = np.select(list(rules.values()), list(rules), Kind.WORD)
    point = np.select([as_point, kinds == Kind.TRUTH, infinite], [point, true, np.inf], comma)
    return kinds, point, np.where(as_comma, comma, point)


def _values(texts: pa.Array, decimal: str, group: str) -> np.ndarray:
    found = _matches(texts, _SPELLED.replace("D", decimal).replace("G", group))
    plain = pc.replace_substring(pc.replace_substring(texts.filter(found), group, ""), decimal, ".")
    values = np.full(len(texts), np.nan)
    values[found] = pc.ascii_ltrim(plain, "+").cast(pa.float64()).to_numpy()
    return values


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def _among(texts: pa.Array, words: str) -> np.ndarray:
    return np.asarray(pc.is_in(texts, pa.array(words.split(), texts.type)))
