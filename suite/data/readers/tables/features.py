"""Turns columns of numbers and text into features. All that is learnt comes from training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from suite.data.raw import Rows, scratch_file
from suite.data.readers.tables.categories import UNKNOWN, Categories, find_categories, words
from suite.data.readers.tables.findings import Findings, counted, listed, quote
from suite.data.readers.tables.numbers import Kind
from suite.data.readers.tables.survey import Survey


@dataclass(frozen=True)
class Encoding:
    columns: list[int]
    categories: dict[int, Categories]
    #: Token ids are not one-hot encoded, and their gaps are padding.
    tokens: bool

    @property
    def numeric(self) -> list[int]:
        return [column for column in self.columns if column not in self.categories]


def choose_encoding(
    seen: Survey, columns: Sequence[int], tokens: bool, findings: Findings
) -> Encoding:
    empty = [c for c in columns if not seen.numbers[c] and not seen.words[c]]
    text = [c for c in columns if seen.words[c] and not seen.numeric[c]]
    categories = find_categories(seen, [] if tokens else text)
    named, say = seen.table.named, findings.notices.append
    if empty:
        say(f"Left out, for having no values: {named(empty)}.")
    if mixed := [seen.first_word(c) for c in text if 4 * seen.numbers[c] >= seen.words[c]]:
        say(f"Taken as text, for having many words among the numbers: {listed(mixed, 3)}.")
    if prose := [column for column in text if column not in categories]:
        say(f"Left out, as text{' with too many values' * (not tokens)}: {named(prose)}.")
    if features := sum(map(len, categories.values())):
        say(f"One-hot encoded, into {counted(features, 'feature')}: {named([*categories])}.")
    if respelled := [column for column, values in categories.items() if values.respelled]:
        say(f"Values that differ only in spelling count as one in {named(respelled)}.")
    return Encoding([c for c in columns if seen.numeric[c] or c in categories], categories, tokens)


def check_numbers(seen: Survey, columns: Sequence[int], findings: Findings) -> None:
    """Of columns that are read as numbers."""
    for column in columns:
        if seen.counts[column, Kind.INFINITE]:
            place, text = seen.example(column, Kind.INFINITE)
            findings.problems.append(
                f"{seen.table.at(place, column)}: the value {quote(text)} is not finite. Correct "
                "it, or empty its cell."
            )
        if seen.words[column] > max(2, seen.numbers[column]):
            place, text = seen.example(column, Kind.WORD)
            findings.problems.append(
                f"{seen.table.at(place, column)}: there is text, such as {quote(text)}, where "
                "training has numbers. Make the splits alike."
            )
    if strays := [seen.first_word(column) for column in columns if seen.words[column]]:
        findings.notices.append(f"Stray words among numbers count as gaps: {listed(strays, 3)}.")


def encode(
    splits: Sequence[tuple[Survey, np.ndarray]],
    encoding: Encoding,
    findings: Findings,
    scratch: Path,
) -> tuple[list[Rows], bool]:
    """Takes each split with its decimal commas. Also returns whether anything was made up."""
    sizes = np.array([len(encoding.categories.get(column, ())) for column in encoding.columns])
    spooled = [_spool(seen, commas, encoding, sizes > 0, scratch) for seen, commas in splits]
    train, table = spooled[0], splits[0][0].table
    means = train.sums / np.maximum(1, len(train.rows) - train.gaps)
    fill = np.where((sizes > 0) | encoding.tokens, 0, means)
    gaps, unknown = sum(s.gaps for s in spooled), sum(s.unknown for s in spooled)
    filling = "0" if encoding.tokens else "the column's mean in training"
    for counts, noun, outcome in (
        (gaps * (sizes == 0), "missing number", f"Filled with {filling}"),
        (gaps * (sizes > 0), "missing text", "Encoded as all zeros"),
        (unknown, "test value", "Encoded as all zeros, for being absent from training"),
    ):
        if len(found := np.array(encoding.columns)[np.flatnonzero(counts)]):
            findings.notices.append(
                f"{outcome}: {counted(int(np.sum(counts)), noun)} in {table.named(found)}."
            )
    if not sizes.any() and not np.any(gaps):
        return [split.rows for split in spooled], False
    return [_expanded(split.rows, sizes, fill) for split in spooled], True


@dataclass(frozen=True)
class _Spooled:
    #: One value for each cell: its number, NaN for a gap, or the number of its category.
    rows: Rows
    sums: np.ndarray
    gaps: np.ndarray
    unknown: np.ndarray


def _spool(
    seen: Survey, commas: np.ndarray, encoding: Encoding, text: np.ndarray, scratch: Path
) -> _Spooled:
    columns, count = np.array(encoding.columns), 0
    categories = [encoding.categories[column] for column in columns[text]]
    sums, gaps, unknown = np.zeros((3, len(columns)))
    with scratch_file(scratch) as file:
        for block in seen.table.blocks(encoding.columns, False):
            values = block.values(commas[columns])
            if text.any():
                pairs = zip(categories, words(block, text), strict=True)
                values[:, text] = np.array([known.number(cells) for known, cells in pairs]).T
                unknown[text] += (values[:, text] == UNKNOWN).sum(0)
            values = np.ascontiguousarray(values)
            missing = np.isnan(values)
            with np.errstate(over="ignore", invalid="ignore"):
                sums += values.sum(0, where=~missing)
            gaps += missing.sum(0)
            count += len(values)
            file.write(values.data)
    rows = Rows.in_file(Path(file.name), np.dtype(np.float64), (count, len(columns)))
    return _Spooled(rows, sums, gaps, unknown)


def _expanded(rows: Rows, sizes: np.ndarray, fill: np.ndarray) -> Rows:
    widths, text = np.maximum(sizes, 1), sizes > 0
    starts = np.cumsum(widths) - widths

    def expand(chunk: np.ndarray) -> np.ndarray:
        features = np.zeros((len(chunk), widths.sum()))
        features[:, starts[~text]] = np.where(np.isnan(chunk), fill, chunk)[:, ~text]
        row, column = np.nonzero((chunk >= 0) & text)
        features[row, starts[column] + chunk[row, column].astype(np.int64)] = 1
        return features

    return rows.mapped(expand)
