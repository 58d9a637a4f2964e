"""Gathers a source's tables under one set of columns, and keeps the rows that are samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from suite.data.cells import distinct, is_text, matches, read_numbers
from suite.data.labels import has_labels, unlabelled, with_label
from suite.data.raw import Reading
from suite.data.splits import divided, held_out
from suite.data.table import Part, Samples, Table
from suite.errors import BadInput
from suite.text import abridged, counted

_TOTAL = (
    r"(?i)^(grand |sub[ -]?)?(total[es]?|sum|summe|gesamt|somme|totaal|average|mean|"
    r"合計|合计|总计|итого|всего|합계)[:.]?$"
)


def read_samples(parts: Sequence[Part], reading: Reading) -> Samples:
    def read(part: Part) -> Table | None:
        table = part.read()
        return _without_totals(table, reading) if table and table.x is None else table

    def labelled(part: Part) -> Table | None:
        table = read(part)
        table = table and _aligned(table, first)
        return table if table and has_labels(table) else None

    training = [part for part in parts if part.split == "train"]
    if not (train := list(filter(None, map(read, training)))):
        raise BadInput(f"{training[0].name} has no rows. Export the table again.")
    first = with_label(train[0], reading)
    train = [first, *(_aligned(table, first) for table in train[1:])]
    if len(training) == len(parts) and (by_column := divided(train, reading)):
        parts = by_column
        train = list(filter(None, (part.read() for part in parts if part.split == "train")))
    test = held_out(parts, labelled, reading)
    marks = [table.usual_mark(reading) for table in (*train[:2], *test[:1])]
    return _labelled_rows(Samples(train, test, next(filter(None, marks), marks[0])), reading)


def _aligned(table: Table, like: Table) -> Table:
    """With its columns under the positions and names that they have in `like`."""
    if table.label is None and table.headed and like.headed:
        theirs = {key: column for column, key in enumerate(_unique_keys(table))}
        places = [theirs.get(key) for key in _unique_keys(like)]
    elif len(table.names) == len(like.names):
        places = list(range(len(like.names)))
    else:
        places = [None] * len(like.names)
    kinds = [pa.types.is_nested(stored) for stored in table.cells.schema.types]
    for column, stored in enumerate(like.cells.schema.types):
        if kinds[places[column] or 0] != pa.types.is_nested(stored):
            places[column] = None
    for column in like.label or ():
        ours = like.class_names.get(like.names[column])
        other = table.class_names.get(table.names[places[column] or 0])
        if places[column] is not None and ours and other and ours != other:
            raise BadInput(
                f"{table.origin} names other classes than {like.origin}. Check that they belong "
                "together."
            )
    nothing = pa.nulls(len(table))
    columns = [nothing if place is None else table.cells[place] for place in places]
    absent = frozenset(column for column, place in enumerate(places) if place is None)
    own = {
        name: getattr(table, name) for name in ("origin", "x", "y", "extra", "separator", "lines")
    }
    return replace(like, cells=pa.table(columns, like.names), absent=absent, **own)


def _unique_keys(table: Table) -> list[tuple[str, str, int]]:
    """Letter case counts only where it tells two columns apart. Equal names are numbered."""
    shared, seen, keys = Counter(table.keys), Counter[str](), []
    for key, name in zip(table.keys, table.names, strict=True):
        seen[name] += 1
        keys.append((key, name if shared[key] > 1 else "", seen[name]))
    return keys


def _labelled_rows(samples: Samples, reading: Reading) -> Samples:
    missing, first = unlabelled(samples, reading), samples.first
    if missing[: samples.trained].all():
        raise BadInput(
            f"{first.origin} has no labels in {first.labelled_by}. Choose another column with "
            "--label, or give the training split."
        )
    if len(rows := np.flatnonzero(missing)):
        marks = {samples.cell(row, samples.label[0]) for row in rows[:100].tolist()} - {"''"}
        written = f" ({abridged(sorted(marks))})" if marks and len(samples.label) == 1 else ""
        reading.note(
            f"Skipped, for having no label{written}: {counted(len(rows), 'row')}, starting with "
            f"{samples.place(int(rows[0]))}."
        )
    return samples.only(~missing, reading)


def _without_totals(table: Table, reading: Reading) -> Table:
    """A row is a total if it says so, and is the last or has a number that adds up.

    A last row that does not say so is one if most of its numbers are sums.
    """
    ends = [0, *range(max(1, len(table) - 3), len(table))]
    columns = [c for c in table.cells.columns[:30] if not pa.types.is_nested(c.type)]
    totals = np.zeros(len(table), bool)
    for cells in (cells for cells in columns if is_text(cells.type)):
        if matches(distinct(pa.array([cells[row] for row in ends], pa.string()))[0], _TOTAL).any():
            texts, codes = distinct(cells)
            totals |= matches(texts, _TOTAL)[codes]
    if not (named := bool(totals.any())):
        totals[-1] = len(table) > 5
    rows = np.flatnonzero(totals)
    last = named and rows.tolist() == [len(table) - 1]
    if not 0 < len(rows) < len(table) / 3:
        return table
    mark = table.usual_mark(reading)
    found = [_sum_up(cells, totals, named, mark) for cells in (columns if named else columns[:4])]
    agreeing = np.array([own for own in found if own]).reshape(-1, len(rows))
    if last or (agreeing.any(0).all() if named else 2 * agreeing.sum() > agreeing.size):
        places = abridged(map(table.place, rows.tolist()))
        reading.note(f"Skipped, as a total: {places} of {Path(table.origin).name}.")
        return table.only(~totals, reading)
    return table


def _sum_up(cells: pa.Array, totals: np.ndarray, named: bool, mark: str | None) -> list[bool]:
    """For each total, whether it is the sum or mean of the samples, or of those just above it.

    Empty if the last total has no number in this column.
    """
    rows, found = np.flatnonzero(totals), []
    *above, last = np.abs(read_numbers(cells[max(0, rows[-1] - 50) : rows[-1] + 1], mark).values)
    if not np.isfinite(last) or (not named and np.fmax.reduce(above) >= last):
        return [False] if np.isfinite(last) else []
    values = read_numbers(cells, mark).values
    for start, row in zip([-1, *rows], rows, strict=False):
        groups = [own[np.isfinite(own)] for own in (values[start + 1 : row], values[~totals])]
        sums = [group.sum() for group in groups if np.count_nonzero(group) > (1 if named else 4)]
        means = [group.mean() for group in groups if named and len(group) > 1]
        found.append(bool(np.isclose([*sums, *means], values[row], 2e-3 if named else 1e-5).any()))
    return found
