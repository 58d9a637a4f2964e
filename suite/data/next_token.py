"""Makes samples for next-token prediction from running text or ids, which need no labels."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from suite.contract.task import IGNORED
from suite.data import tokens
from suite.data.raw import Flags, Reading, Rows
from suite.data.readers.archives import decompressed, head
from suite.data.splits import held_out
from suite.data.table import Part, Table
from suite.data.text_columns import record_texts
from suite.errors import BadInput
from suite.text import encoding_of

TASK = "next_token"


def is_running_text(path: Path, flags: Flags) -> bool:
    """A text file is, unless a flag or its regular columns show it to be a table."""
    if path.suffix.lower() not in (".txt", ".md", ".text") or flags.label:
        return False
    if flags.task or flags.inputs:
        return flags.task == TASK or (flags.inputs == "tokens" and not flags.task)
    content = head(path, 1 << 15)
    start = content.decode(flags.encoding or encoding_of(content), "replace").replace("\0", "")
    if sum(map(str.isalpha, start)) <= len(re.sub(r"\s", "", start)) / 2:
        return False
    lines = [line for line in start.splitlines() if line.strip()]
    for separator in ",;\t| ":
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        ((width, count),) = widths.most_common(1)
        if width > 1 and len(lines) > 2 and count >= 0.8 * len(lines):
            return False
    return not re.match(r'\s*\[?\s*\{\s*"', start)


def read_text_file(path: Path, reading: Reading) -> list[Part]:
    # A tokenizer is quickest on many texts. A cut before a line leaves the usual ones' ids alone.
    with reading.text(decompressed(path, reading), path) as file:
        texts = re.findall(r".{1,20000}(?:.*?\S(?=\n\S)|.*)", file.read(), re.DOTALL)
    ids, vocabulary = tokens.as_run(pa.chunked_array([texts or [" "]]), reading)
    return _in_windows(str(path), [ids], vocabulary, reading)


def with_next_tokens(parts: Sequence[Part], reading: Reading) -> Sequence[Part]:
    """If the task is next-token prediction and the source has no targets, its ids make them."""
    if reading.flags.task != TASK or reading.flags.label:
        return parts
    train = [table for part in parts if part.split == "train" and (table := part.read())]
    if not train or train[0].y or "labels" in train[0].keys:
        return parts
    first, splits = train[0], [train, held_out(parts, lambda part: part.read(), reading)]
    if not first.x and "input_ids" not in first.keys:
        return _from_texts([*train, *splits[1]], reading)
    runs = [np.concatenate([*map(_ids, tables)]) for tables in splits if tables]
    return _in_windows(first.origin, runs, 0, reading)


def _ids(table: Table) -> np.ndarray:
    if table.x:
        ids = table.x.whole().ravel()
    else:
        lists = table.cells[table.keys.index("input_ids")].combine_chunks()
        ids = np.asarray(lists.flatten() if pa.types.is_nested(lists.type) else lists)
    if ids.dtype.kind not in "iu":
        raise BadInput(f"{table.origin} holds no token ids. Give whole numbers from 0 up, or text.")
    return ids


def _from_texts(tables: list[Table], reading: Reading) -> list[Part]:
    chunks = [chunk for table in tables for chunk in record_texts(table, reading).chunks]
    ids, vocabulary = tokens.as_run(pa.chunked_array(chunks), reading)
    return _in_windows(tables[0].origin, [ids], vocabulary, reading)


def _in_windows(
    origin: str, runs: Sequence[np.ndarray], vocabulary: int, reading: Reading
) -> list[Part]:
    """Without a second run for the test, the last tenth of the first is held out."""
    length = reading.flags.max_length or tokens.DEFAULT_LENGTH
    if len(runs[0]) <= 2 * length:
        raise BadInput(
            f"{origin} has {len(runs[0]):,} tokens, too few for two samples of {length:,}. Give "
            "more text, or lower --max-length."
        )
    windows = [
        np.lib.stride_tricks.sliding_window_view(run, length + 1)[::length]
        for run in runs
        if len(run) > length
    ]
    if len(runs) == 1 and (held := len(windows[0]) // 10):
        reading.note("The last tenth of the tokens is held out for the perplexity.")
        windows = [windows[0][:-held], windows[0][-held:]]

    def table(rows: np.ndarray) -> Table:
        made = Table.of(origin, Rows.of(rows[:, :-1]), Rows.of(rows[:, 1:]), "")
        return replace(made, labelled_by="", task=TASK, inputs="tokens", vocabulary=vocabulary)

    splits = zip(("train", "test"), windows, strict=False)
    return [Part(split, origin, partial(table, rows)) for split, rows in splits]


def steps_ahead(x: Rows, y: Rows) -> int | None:
    """Returns 1 if the targets are the ids that follow, and 0 if they are the same ids."""
    rows = np.arange(min(len(x), len(y), 200))
    ids, targets = (each.take(rows).reshape(len(rows), -1) for each in (x, y))
    if ids.shape != targets.shape or ids.shape[1] < 3 or ids.dtype.kind not in "iu":
        return None
    for ahead in (1, 0):
        own = targets[:, : -ahead or None]
        kept = own != np.int64(IGNORED)  # With a Python int, NumPy 2.0 crashes on unsigned slices.
        if len(np.unique(own[kept])) > 2 and (own == ids[:, ahead:])[kept].all():
            return ahead
    return None
