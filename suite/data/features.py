"""Makes samples of a table's columns. All that is learnt about a column comes from training."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suite.data.cells import GAPS, Numbers, among, distinct, is_date, is_number, usual_spellings
from suite.data.images import holds_images, pictures_in, read_images
from suite.data.labels import columns_called, is_index, no_such_column
from suite.data.raw import CHUNK_VALUES, Reading, Rows
from suite.data.splits import words
from suite.data.table import Samples
from suite.text import abridged, counted

MOST_CATEGORIES = 100
_PIXEL = re.compile(r"(?:pixel|pix|px)[ _.-]?\d{1,9}(?:_\d{1,9})?|\d{1,9}x\d{1,9}")


def read_columns(samples: Samples, reading: Reading) -> tuple[Rows, str | None]:
    """The samples, and their kind if the table shows it. "files" is for decoded images."""
    first, columns = samples.first, _feature_columns(samples, reading)
    tokens = reading.flags.inputs == "tokens"

    def alone(column: int, what: str) -> None:
        _check_present(samples, column, reading)
        reading.refuse_if_needed()
        others = first.named(other for other in columns if other != column)
        reading.note(f"The samples are the {what} in {first.named([column])}.")
        reading.left_out([others] if others else [])

    if images := [column for column in columns if holds_images(first.cells[column])]:
        alone(images[0], "images")
        return read_images(pictures_in(samples, images[0], []), reading), "files"
    nested = [column for column in columns if pa.types.is_nested(first.cells[column].type)]
    found = [Lists(samples, c) for c in sorted(nested, key=lambda c: first.keys[c] != "input_ids")]
    arrays = [lists for lists in found if lists.dtype is not None]
    for lists in arrays:
        named = first.keys[lists.column] == "input_ids"
        ids = lists.may_be_ids and (lists.uneven is not None or tokens or named)
        if ids or len(lists.shape) > 1:
            lists.check(reading, "--drop the column", padded=ids)
            padding = f", padded with 0 to {counted(lists.shape[0], 'token')},"
            what = f"token ids{'' if lists.uneven is None else padding}"
            alone(lists.column, what if ids else "arrays")
            return lists.rows(reading, 0), "tokens" if ids else None
    if unusable := [lists.column for lists in found if lists.dtype is None]:
        reading.note(f"Left out, as no numbers, text or images: {first.named(unusable)}.")
    for lists in arrays:
        _check_present(samples, lists.column, reading)
        lists.check(reading, "--drop the column")
    plain = sorted({*columns} - {*nested})
    side = math.isqrt(len(plain))
    square = side * side == len(columns) > 1 and all(_PIXEL.fullmatch(first.keys[c]) for c in plain)
    if square := square and reading.flags.inputs in (None, "images"):
        plain.sort(key=lambda column: list(map(int, re.findall(r"\d+", first.keys[column]))))
    encoder = _Encoder(samples, reading)
    features = encoder.encode(plain)
    if not features and not arrays:
        reading.problems.append(
            f"{first.origin} has a label and no features. Add columns of numbers, of token ids, "
            "or of text with few values. For running text, add --inputs tokens."
        )
    reading.refuse_if_needed()
    parts = [lists.rows(reading, 0) for lists in arrays] + ([features] if features else [])
    if len(parts) > 1:
        shape = len(samples), sum(part.shape[1] for part in parts)
        x = Rows(shape, np.dtype(float), lambda rows: np.hstack([p.take(rows) for p in parts]))
    elif square and not encoder.said:
        return parts[0].mapped(lambda chunk: chunk.reshape(-1, side, side, 1)), None
    else:
        x = parts[0]
    return x, "tokens" if tokens else "table" if encoder.invented or len(parts) > 1 else None


def _feature_columns(samples: Samples, reading: Reading) -> list[int]:
    """All but the label, the ids and what `--drop` names."""
    first, drop = samples.first, reading.flags.drop
    names = {first.names[column] for column in columns_called(first, drop)} if drop else set()
    if drop and not names:
        reading.problems.append(no_such_column(first, drop, "--drop"))
    if dropped := [column for column, name in enumerate(first.names) if name in names]:
        reading.note(f"Left out by --drop: {first.named(dropped)}.")
    if both := {*dropped} & {*samples.label}:
        reading.problems.append(
            f"{first.origin}: --drop names the label, {first.named(both)}. Leave it out of "
            "--drop, or choose another column with --label."
        )
    extra = [c for c, name in enumerate(first.names) if name in reading.flags.extra_names]
    others = sorted({*range(len(first.names))} - {*dropped, *extra, *samples.label})
    if index := [column for column in others if is_index(first, column)]:
        reading.note(f"Left out, as an index or id: {first.named(index)}.")
    return sorted({*others} - {*index})


def _check_present(samples: Samples, column: int, reading: Reading) -> None:
    for table in samples.tables:
        if column in table.absent:
            reading.problems.append(
                f"{table.origin} lacks {table.named([column])}, or holds another kind of value "
                "there. Make the files alike, or use --drop."
            )


class _Encoder:
    """Turns a column of numbers into one feature, and a column of few words into one for each."""

    def __init__(self, samples: Samples, reading: Reading) -> None:
        self.samples, self.reading, self.train = samples, reading, slice(samples.trained)
        self.tokens = reading.flags.inputs == "tokens"
        #: For each notice, what it is about.
        self.said = defaultdict[str, list[str]](list)
        #: Whether any feature is not a number from the table.
        self.invented = False
        #: For each row, how many columns of numbers have a number there, and how many a word.
        self.numbers, self.words = np.zeros((2, len(samples)), np.int32)

    def encode(self, columns: list[int]) -> Rows | None:
        count = 0
        with self.reading.file() as file, ThreadPoolExecutor(2) as pool:
            groups = (columns[first : first + 4] for first in range(0, len(columns), 4))
            each: Any = pool.map if len(self.samples) > 50_000 else map  # Threads have a cost.
            parsed = (own for group in groups for own in each(self.samples.numbers, group))
            for column, numbers in zip(columns, parsed, strict=True):
                before = count
                for feature in self._features(column, numbers):
                    count += 1
                    file.write(np.ascontiguousarray(feature, np.float64).data)
                if count > before:
                    _check_present(self.samples, column, self.reading)
        for text, about in self.said.items():
            self.reading.note(f"{text}: {abridged(about, 5)}.")
        if (no_sample := (self.words > 1) & (self.numbers == 0)).any():
            self.reading.problems.append(
                f"There are only words in {self.samples.place(int(no_sample.argmax()))}, where "
                "other rows have numbers. Delete that row if it is a header or a note."
            )
        shape = len(self.samples), count
        return Rows.in_file(file.name, np.dtype(np.float64), shape, "F") if count else None

    def _say(self, text: str, column: int, detail: str = "") -> None:
        self.said[text].append(self.samples.first.named([column]) + (detail and f" ({detail})"))

    def _example(self, rows: np.ndarray, column: int) -> str:
        row = int(rows.argmax())
        return f"{self.samples.cell(row, column)} in {self.samples.place(row)}"

    def _features(self, column: int, numbers: Numbers) -> Iterator[np.ndarray]:
        samples, values, present = self.samples, numbers.values, ~np.isnan(numbers.values)
        if not numbers.are_most(self.train):
            if 4 * present[self.train].sum() >= numbers.words[self.train].sum() > 0:
                text = "Taken as text, for having many words among the numbers"
                self._say(text, column, self._example(numbers.words, column))
            if numbers.words[self.train].any():
                yield from self._one_hot(column)
            else:
                self._say("Left out, for having no values", column)
            return
        name = words(samples.first.names[column])
        if (name[-1:] == ["date"] or name == ["day"]) and (abs(values[present] - 4e4) < 2e4).all():
            self._say("Left out, as dates", column)  # As spreadsheets count them.
            return
        samples.check_mark(numbers.doubt, column, self.reading)
        self._check_numbers(column, np.isinf(values), numbers.words, present)
        self.numbers += present
        if not present.all():
            self.words += numbers.words
            filling = "0" if self.tokens else "the column's mean in training"
            self._say(f"Filled with {filling}", column, counted(int(np.sum(~present)), "gap"))
            with np.errstate(over="ignore", invalid="ignore"):
                known = values[self.train][present[self.train]]
                # Unlike `mean`, it adds in order. The last bit counts in the data's digest.
                mean = 0 if self.tokens else known.cumsum()[-1] / len(known)
            values, self.invented = np.where(present, values, mean), True
        yield values

    def _check_numbers(
        self, column: int, infinite: np.ndarray, strays: np.ndarray, present: np.ndarray
    ) -> None:
        samples, test = self.samples, slice(self.samples.trained, None)
        if infinite.any():
            row = int(infinite.argmax())
            self.reading.problems.append(
                f"{samples.at(row, column)}: the value {samples.cell(row, column)} is not finite. "
                "Correct it, or empty its cell."
            )
        if strays[test].sum() > max(2, present[test].sum()):
            self.reading.problems.append(
                f"{samples.at(test.start + int(strays[test].argmax()), column)}: there is text "
                "where training has numbers. Make the splits alike."
            )
        if strays.any():
            self._say("Words among numbers count as gaps", column, self._example(strays, column))

    def _one_hot(self, column: int) -> Iterator[np.ndarray]:
        cells, codes = distinct(self.samples.column(column))
        gaps = among(cells, GAPS)
        counts = np.where(gaps, 0, np.bincount(codes[self.train], minlength=len(cells)))
        few = np.count_nonzero(counts) <= 3 * MOST_CATEGORIES and not self.tokens
        texts = (
            cells.filter(~gaps).to_pylist() if few else cells.filter(counts > 0)[:20].to_pylist()
        )
        if sum(map(is_date, texts[:20])) > 0.8 * len(texts[:20]):
            self._say("Left out, as dates", column)
            return
        usual = np.full(len(cells), None, object)
        if few:
            usual[~gaps] = usual_spellings(texts, counts[~gaps])
        values = sorted({*usual[counts > 0]} if few else (), key=_alphabetical)
        # A value that hardly recurs is a name or a remark.
        if not 0 < len(values) <= np.clip(counts.sum() // 2, 2, MOST_CATEGORIES):
            self._say(f"Left out, as text{'' if self.tokens else ' with too many values'}", column)
            return
        self._say("One-hot encoded", column, counted(len(values), "feature"))
        if len(values) < len({text for text, n in zip(texts, counts[~gaps], strict=True) if n}):
            self._say("Values that differ only in spelling count as one", column)
        places = np.array([values.index(text) if text in values else -1 for text in usual])[codes]
        if zeros := int((places < 0).sum()):
            text = "Encoded as all zeros, for being missing or absent from training"
            self._say(text, column, counted(zeros, "cell"))
        self.invented = True
        yield from (places == place for place in range(len(values)))


def _alphabetical(text: str) -> str:
    return key if len(key := text.casefold().removesuffix(".")) > 2 else text


class Lists:
    """A column in which each row holds a list: a vector, a series, token ids or tags."""

    def __init__(self, samples: Samples, column: int) -> None:
        self.samples, self.column = samples, column
        self.chunks = [c for c in samples.chunks(column) if len(c) and c.type != pa.null()]
        types, self.low, self.high, start = set(), 0.0, 0.0, 0
        #: For each axis, the first length and the greatest.
        first, longest = dict[int, int](), dict[int, int]()
        #: The first row with other lengths than those above it, and the first with a gap.
        self.uneven: int | None = None
        self.gap: int | None = None
        for values in self.chunks:
            rows, axis = np.arange(start, start := start + len(values)), 0
            while pa.types.is_list(values.type):
                lengths = pc.list_value_length(values).fill_null(-1).to_numpy()
                self.gap = _earliest(self.gap, rows[lengths < 0])
                if (present := lengths >= 0).any():
                    usual = first.setdefault(axis, int(lengths[present.argmax()]))
                    longest[axis] = max(longest.get(axis, 0), int(lengths.max()))
                    self.uneven = _earliest(self.uneven, rows[present & (lengths != usual)])
                values, rows, axis = values.flatten(), rows.repeat(lengths.clip(0)), axis + 1
            if axis and is_number(values.type):
                types.add(np.dtype(values.type.to_pandas_dtype()))
                numbers = np.asarray(values.cast(pa.float64(), safe=False))
                self.gap = _earliest(self.gap, rows[~np.isfinite(numbers)])
                self.low = min(self.low, numbers.min(initial=0))
                self.high = max(self.high, numbers.max(initial=0))
        self.shape = tuple(longest.values())
        #: None unless the lists hold numbers.
        self.dtype = np.result_type(*types) if types and self.shape and all(self.shape) else None
        whole = self.dtype is not None and self.dtype.kind in "iu"
        self.may_be_ids = whole and len(self.shape) == 1 and self.low == 0

    def check(self, reading: Reading, otherwise: str, padded: bool = False) -> None:
        """Whether they make an array. `otherwise` is how to do without the column."""
        if self.uneven is not None and not (padded and len(self.shape) == 1):
            reading.problems.append(
                f"{self.samples.at(self.uneven, self.column)}: the list's length differs from the "
                f"first's. Only token ids are padded: give all lists one length, or {otherwise}."
            )
        if self.gap is not None:
            reading.problems.append(
                f"{self.samples.at(self.gap, self.column)}: the list, or a value in it, is missing "
                f"or not finite. Fill it in, remove the row, or {otherwise}."
            )

    def rows(self, reading: Reading, padding: int) -> Rows:
        dtype = np.result_type(self.dtype, *([np.int8] if padding else []))

        def dense(values: pa.Array) -> np.ndarray:
            present = np.arange(self.shape[0]) < pc.list_value_length(values).to_numpy()[:, None]
            while pa.types.is_list(values.type):
                values = values.flatten()
            padded = np.full((len(present), *self.shape), padding, dtype)
            padded[present] = np.asarray(values).reshape(-1, *self.shape[1:])
            return padded

        step = max(1, CHUNK_VALUES // math.prod(self.shape))
        return reading.stack(
            dense(c[n : n + step]) for c in self.chunks for n in range(0, len(c), step)
        )


def _earliest(row: int | None, later: np.ndarray) -> int | None:
    return int(later[0]) if row is None and len(later) else row
