"""CSV, TSV and space-separated files, however a spreadsheet or a script saved them.

No library finds the layout. csv.Sniffer, CleverCSV 0.8.5 and DuckDB 2.0.1 each misread aligned
columns, a header of numbers and rows between stray quotation marks, and raised no error. CleverCSV
finds separators as well as this code, but not title rows.
"""

import contextlib
import csv
import itertools
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from suite.data.raw import scratch_file
from suite.data.readers.streams import GZIP, unpacked
from suite.data.readers.tables.findings import Findings, lines_named
from suite.data.readers.tables.headings import Heading, Hints, find_heading
from suite.data.readers.tables.numbers import Cells, Kind, classify
from suite.data.readers.tables.records import Record, regular_rows, split_records
from suite.data.readers.tables.separators import find_separator
from suite.data.readers.tables.table import BLOCK_CELLS, Block, Table
from suite.errors import BadInput
from suite.text import detect_encoding

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 300, 1 << 20
_BLOCK_CHARACTERS, _LONGEST_CELL = 1 << 23, 1 << 24


def open_delimited(path: Path, hints: Hints, scratch: Path) -> Table:
    plain, findings = _decompressed(path, scratch), Findings()
    with _long_cells(), plain.open(encoding=detect_encoding(plain), errors="replace") as file:
        lines = _first_lines(path, file)
        separator = find_separator("".join(lines))
        top = list(split_records(path, lines, separator)) if separator else []
        rows = [[cell.strip() for cell in record.cells] for record in top]
        if not separator or sum(len(row) > 1 for row in rows) < 2:
            raise BadInput(
                f"{path} has no rows of several columns. Give a table with a label and features, "
                "separated by commas, semicolons, tabs or spaces."
            )
        heading = find_heading(rows, hints)
        _describe(path, heading, top, findings)
        records = split_records(path, itertools.chain(lines, file), separator)
        with scratch_file(scratch) as spool:
            regular = regular_rows(path, records, heading, separator, findings)
            count, filled = _spool(regular, heading.width, spool)

    def blocks(columns: Sequence[int], as_text: bool) -> Iterator[Block]:
        with Path(spool.name).open("rb") as file:
            for _ in range(count):
                numbers, codes, ends, letters, kinds, point, comma = (
                    np.load(file, allow_pickle=False) for _ in range(7)
                )
                texts = pa.LargeStringArray.from_buffers(
                    len(kinds), pa.py_buffer(ends), pa.py_buffer(letters)
                )
                cells = Cells(texts, kinds, point, comma if len(comma) else point)
                yield Block(str(path), "line", numbers, codes.take(columns, axis=1), cells)

    # Without a header, the empty columns at the right are a spreadsheet's margin.
    names = heading.names or [str(number) for number in range(1, filled + 1)]
    return Table(
        str(path), names, blocks, delimiter=separator, headed=bool(heading.names), findings=findings
    )


def _decompressed(path: Path, scratch: Path) -> Path:
    with path.open("rb") as file:
        if file.read(2) != GZIP:
            return path
    with unpacked(path) as stream, scratch_file(scratch) as copy:
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    before = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _first_lines(path: Path, file: IO[str]) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < _SAMPLE_LINES and (size < _SAMPLE_CHARACTERS or len(lines) < 30):
        if not (line := file.readline(_LONGEST_CELL)):
            break
        binary = "\0" in line and re.search("[\x01-\x08\ufffd]|^\0", line)
        if binary or len(line) == _LONGEST_CELL:
            raise BadInput(
                f"{path} is not a kind of data that epochbench reads. Give IDX files, an .npz, "
                "a folder of images, or a CSV, TSV or Parquet table."
            )
        lines.append(line)
        size += len(line)
    return lines


def _describe(path: Path, heading: Heading, top: list[Record], findings: Findings) -> None:
    above = [record.line for n, record in enumerate(top[: heading.start]) if n != heading.header]
    if above:
        findings.notices.append(
            f"Skipped, as a title or units: {lines_named(above)} of {path.name}."
        )
    if heading.header is not None and heading.guessed:
        findings.notices.append(
            f"Line {top[heading.header].line} of {path.name} is taken as the header, although it "
            "holds numbers."
        )


def _spool(records: Iterator[Record], width: int, file: IO[bytes]) -> tuple[int, int]:
    """Write the rows as blocks. Returns how many there are, and how many columns are in use."""
    count = filled = 0
    for batch in _batches(records, max(16, BLOCK_CELLS // width)):
        flat = list(itertools.chain.from_iterable(record.cells for record in batch))
        encoded = pa.array(flat, pa.large_string()).dictionary_encode()
        codes, cells = encoded.indices.to_numpy().reshape(-1, width), classify(encoded.dictionary)
        used = np.flatnonzero((cells.kinds != Kind.EMPTY)[codes].any(0))
        count, filled = count + 1, max(filled, int(used.max(initial=-1)) + 1)
        _, ends, letters = cells.texts.buffers()
        for array in (
            np.array([record.line for record in batch]),
            codes,
            np.frombuffer(ends, np.int64),
            np.frombuffer(letters, np.uint8),
            cells.kinds,
            cells.point,
            np.empty(0) if cells.comma is cells.point else cells.comma,
        ):
            np.save(file, array)
    return count, filled


def _batches(records: Iterator[Record], most_rows: int) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += record.size
        if len(batch) == most_rows or size > _BLOCK_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
