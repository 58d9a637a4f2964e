"""What a cell means: a gap, a number as people write it, a date, or a word in some spelling."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from suite.data.raw import Rows

#: What a missing value becomes when a column is converted to text.
CONVERTED_GAPS = ["", "NaN", "nan", "#N/A", "<NA>"]
GAPS = [*CONVERTED_GAPS, "NA", "N/A", "n/a", "NULL", "null", "?", "\\N"]
GAPS += ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
#: In any letter case, these are gaps among numbers. Among words, they are values.
_NOTHING = ["na", "-nan", "none", "nil", "missing", "-", "--", ".", "\u2013", "\u2014"]
_SPACE = " \t\n\r\f\v\0\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"
#: The wrong encoding turns a currency sign into another character, and the yen's into a backslash.
_SIGN = r"(?:[$\\]|[^[:ascii:]\p{Sm}\p{Pd}]{1,3})"
_DRESSED = (
    rf"^(?P<sign>[-+(]?)(?P<before>[A-Z]{{0,2}}{_SIGN})? ?(?P<minus>-?)"
    r"(?P<digits>[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?)"
    rf" ?(?P<after>[%A-Za-z][A-Za-z\d/°]*|[A-Z]?{_SIGN}[A-Za-z\p{{Cyrillic}}\d/]*)?"
    r"(?P<end>[-)]?)$"
)
#: Amounts in these have a decimal point. The last two are £ in the wrong encoding.
_POINTED = ("$", "£", "\u0141", "\u0408")
_WRITTEN = {
    ".": r"^((\d+|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$",
    ",": r"^((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?$",
}
_LETTERS = re.compile(r"[A-Za-z]|[^\W\d]{2,}")
_is = pa.types


def is_number(stored: pa.DataType) -> bool:
    return bool(_is.is_integer(stored) or _is.is_floating(stored) or _is.is_boolean(stored))


def is_text(stored: pa.DataType) -> bool:
    return bool(_is.is_string(stored))


def as_text(cells: pa.Array) -> pa.Array:
    if _is.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    return (cells.cast(pa.float32()) if _is.is_float16(cells.type) else cells).cast(pa.string())


def plain_column(values: Rows) -> pa.ChunkedArray:
    """For an array with one value in each row. One of strings is wide, so it is read in pieces."""
    if values.dtype.kind in "buif":
        return pa.chunked_array([values.whole().ravel().astype(values.dtype.newbyteorder("="))])

    def text(value: object) -> str | None:
        content = (
            value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
        )
        return None if value is None else content.decode(errors="backslashreplace")

    count = 1 + len(values) * values.dtype.itemsize // (1 << 22)
    pieces = map(values.take, np.array_split(np.arange(len(values)), count))
    return pa.chunked_array([list(map(text, piece.flat)) for piece in pieces], pa.string())


def distinct(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells as trimmed text, and each row's place among them."""
    encoded = pc.dictionary_encode(as_text(cells), null_encoding="encode")
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return pc.utf8_trim(encoded.dictionary.fill_null(""), _SPACE), encoded.indices.to_numpy()


def among(texts: pa.Array, words: Sequence[str]) -> np.ndarray:
    return np.asarray(pc.is_in(texts, pa.array(words, pa.string())))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


@dataclass(frozen=True)
class Numbers:
    #: NaN for a gap or a word.
    values: np.ndarray
    words: np.ndarray
    #: Such as $ or kg.
    unit: str = ""
    #: A row whose mark could stand for decimals or for thousands.
    doubt: int | None = None

    def are_most(self, rows: slice) -> bool:
        """Whether it is a column of numbers, which may hold two stray words or 5% of them."""
        numbers, words = np.sum(~np.isnan(self.values[rows])), np.sum(self.words[rows])
        return bool(numbers > words and words <= max(2, 0.05 * (numbers + words)))


def read_numbers(cells: pa.Array, mark: str | None, booleans: bool = True) -> Numbers:
    """`mark` is the decimal mark for cells that their own column does not explain."""
    if is_number(cells.type) or mark in (".", ""):
        try:
            cells[:50].cast(pa.float64(), safe=False)  # A cast that fails is slow.
            values = np.asarray(cells.cast(pa.float64(), safe=False))
            return Numbers(values, np.zeros(len(cells), bool))
        except pa.ArrowException:
            pass
    texts, codes = distinct(cells)
    point, comma, unit = _both_readings(texts)
    either = (point < comma) | (point > comma)
    marks = {m for m, own, other in ((".", point, comma), (",", comma, point)) if _only(own, other)}
    if not marks and (unit in _POINTED or (mark == "" and not matches(texts, ",")[either].any())):
        marks = {"."}
    marks = marks or ({mark} if mark else set())
    first, second = (comma, point) if marks == {","} else (point, comma)
    values, lower = np.where(np.isnan(first), second, first), pc.ascii_lower(texts)
    values[among(pc.ascii_ltrim(lower, "+-"), ["inf", "infinity"])] = np.inf
    if booleans:
        values[among(lower, ["true"])], values[among(lower, ["false"])] = 1, 0
    words = np.isnan(values) & ~among(lower, [*_NOTHING, *map(str.lower, GAPS)])
    doubt = int(either[codes].argmax()) if either.any() and len(marks) != 1 else None
    return Numbers(values[codes], words[codes], unit, doubt)


def usual_mark(cells: pa.Table, separator: str | None, given: str | None) -> str | None:
    """The decimal mark in a table's first rows.

    If they show none, it is "", under which 1.234 is a fraction and 1,234 is in doubt. Between
    semicolons, it is None, under which both are.
    """
    if given:
        return {"point": ".", "comma": ","}[given]
    texts = [c for own in cells[:200].columns[:200] if is_text(own.type) for c in own.chunks]
    point, comma, _ = _both_readings(distinct(pa.chunked_array(texts, pa.string()))[0])
    if (points := _only(point, comma)) != (commas := _only(comma, point)):
        return "." if points > commas else ","
    return None if separator == ";" else ""


def _only(own: np.ndarray, other: np.ndarray) -> int:
    return int(np.sum(~np.isnan(own) & np.isnan(other)))


def _both_readings(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, str]:
    """Each text's value with a decimal point, that with a decimal comma, and their one unit."""
    signs, unit = np.ones(len(texts)), ""
    point, comma = np.full((2, len(texts)), np.nan)
    if not (digits := matches(texts, "^.{0,5}[0-9\uff10-\uff19]")).any():
        return point, comma, unit
    # Few cells have a unit, brackets or unusual characters, and only those take the slow way.
    if (dressed := digits & ~matches(texts, r"^-?[\d.,]*$")).any():
        bare, signs[dressed], unit = _undressed(texts.filter(dressed), len(texts))
        texts = pc.replace_with_mask(texts, dressed, bare)
    signs[np.asarray(pc.starts_with(texts, "-"))] = -1
    texts = pc.ascii_ltrim(texts, "-")
    for values, mark, group in ((point, ".", ","), (comma, ",", ".")):
        found = matches(texts, _WRITTEN[mark])
        plain = pc.replace_substring(pc.replace_substring(texts.filter(found), group, ""), ",", ".")
        values[found] = plain.cast(pa.float64())
    return signs * point, signs * comma, unit


def _undressed(texts: pa.Array, total: int) -> tuple[pa.Array, np.ndarray, str]:
    """The digits, signs and unit of cells such as $1 200, (3.5) and 12 kg."""
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "\u2212", "-")
    texts = pc.replace_substring_regex(texts, "\\b[ '\u2019](\\d{3})\\b", r"\1")
    parts = pc.extract_regex(texts, _DRESSED).flatten()
    sign, before, minus, digits, after, end = (part.fill_null("") for part in parts)
    units = pc.binary_join_element_wise(before, after, "")
    with_unit, names = matches(units, "."), [name for name in units.unique().to_pylist() if name]
    # Letters are a unit only if most cells have them. Those in 1st, 2nd, or in 1, 2, 5more are not.
    usable = len(names) == 1 and (2 * with_unit.sum() > total or not _LETTERS.fullmatch(names[0]))
    wrong = (among(sign, ["("]) != among(end, [")"])) | (with_unit & (not usable))
    negative = among(sign, ["-", "("]) | among(minus, ["-"]) | among(end, ["-"])
    return pc.if_else(wrong, "", digits), 1 - 2 * negative, names[0] if usable else ""


def is_date(text: str) -> bool:
    """Whether it gives a year and a month. March, 10-19 and 12:30 do not."""
    if len(re.findall(r"\d+|[A-Za-z]{3,}", text)) < 3 and not re.search(r"(19|20)\d\d", text):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # About unknown time zones.
            one, other = (parser.parse(text, default=datetime(n, n, 1)) for n in (4, 8))
    except (ValueError, OverflowError):
        return False
    return (one.year, one.month) == (other.year, other.month)


def usual_spellings(texts: Sequence[str], counts: np.ndarray) -> list[str]:
    """For each text, the commonest spelling of its value. "Cat" and "cat." are one value.

    Letter case counts in single letters, and in a column of short codes such as AA, Aa and aa.
    It does not in a column of initials for true and false, yes and no, or male and female.
    """
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    keys = [unicodedata.normalize("NFKC", text).casefold().removesuffix(".") for text in texts]
    longest_code = 2 if max(map(len, keys), default=0) == 2 else int(not {*keys} <= {*"tfynm"})
    keys = [
        text if len(key) <= longest_code else key for text, key in zip(texts, keys, strict=True)
    ]
    totals, usual = Counter[str](), dict[str, str]()
    for text, count in zip(texts, counts.tolist(), strict=True):
        totals[text] += count
    for key, text in sorted(zip(keys, texts, strict=True), key=lambda p: (-totals[p[1]], p[1])):
        usual.setdefault(key, text)
    return [usual[key] for key in keys]
