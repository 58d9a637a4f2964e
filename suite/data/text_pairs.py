"""Reads a table of source and target texts, for a model that writes the one from the other."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suite.contract import IGNORED, Dataset
from suite.data import tokens
from suite.data.labels import columns_called, no_such_column
from suite.data.raw import Reading
from suite.data.splits import held_out
from suite.data.table import Part, Table
from suite.data.text_columns import text_column
from suite.data.unlabelled import save_as_they_are
from suite.errors import BadInput

TASK = "text_to_text"


def read_pairs(parts: Sequence[Part], name: str, reading: Reading, folder: Path) -> Dataset | None:
    """Returns None unless `--task` asks for it, or an encoder-decoder model gets such a table."""
    flags = reading.flags
    if flags.task != TASK and (flags.task or not _is_encoder_decoder(reading)):
        return None
    train = [table for part in parts if part.split == "train" and (table := part.read())]
    if not (columns := train and _columns(train[0], reading)):
        if flags.task:
            raise BadInput(f"{name} lacks two columns of text. Name the targets' one in --label.")
        return None
    names = [train[0].names[column] for column in columns]
    tests = held_out(parts, lambda part: part.read(), reading)
    random, chosen = np.random.default_rng([flags.seed, 2]), {}
    for split, tables in {"train": train, "test": tests}.items():
        own = [each.cells.select(names) for each in tables if {*names} <= {*each.names}]
        if own and len(rows := pa.concat_tables(own, promote_options="permissive").drop_null()):
            kept = np.sort(random.permutation(len(rows))[: flags.samples])
            chosen[split] = rows.take(kept).cast(pa.schema((n, pa.string()) for n in names))
    # One call gives both columns the same ids.
    texts = pa.chunked_array([c for n in names for t in chosen.values() for c in t[n].chunks])
    made = tokens.as_rows(texts, reading)
    ids, masks = (np.split(rows.whole(), 2) for rows in (made.ids, made.extra["attention_mask"]))
    source, target = (np.s_[:, : mask.sum(1).max()] for mask in masks)
    arrays = {"x": ids[0][source], "attention_mask": masks[0][source]}
    arrays["labels"] = np.where(masks[1], ids[1], IGNORED)[target]
    count = len(chosen["train"])
    rows_of = {"train": slice(count), "test": slice(count, None)}
    splits = {split: {k: a[rows_of[split]] for k, a in arrays.items()} for split in chosen}
    reading.note(
        f"The model reads {train[0].named(columns[:1])} and writes {train[0].named(columns[1:])}, "
        f"padded or cut off to {arrays['x'].shape[1]:,} and {arrays['labels'].shape[1]:,} tokens."
    )
    return replace(
        save_as_they_are(folder, name, splits, TASK),
        vocabulary=made.vocabulary,
        structure=repr({"input_ids": "x", "attention_mask": "attention_mask", "labels": "labels"}),
        notices=tuple(map(reading.shown, reading.notices)),
    )


def _is_encoder_decoder(reading: Reading) -> bool:
    folder = tokens.tokenizer_folder(reading.flags)
    if not (folder and (file := folder / "config.json").exists()):
        return False
    return bool(json.loads(file.read_bytes()).get("is_encoder_decoder"))


def _columns(table: Table, reading: Reading) -> list[int] | None:
    """The source's and the target's. Without `--label`, the target is the later of two texts."""
    label, found = reading.flags.label, []
    if label and not (found := columns_called(table, label)[:1]):
        raise BadInput(no_such_column(table, label, "--label"))
    while len(found) < 2:
        if (column := text_column(replace(table, label=found), reading)) is None:
            return None
        found = [column, *found]
    found = found if label else sorted(found)
    are_classes = 2 * pc.count_distinct(table.cells[found[1]]).as_py() <= len(table)
    return None if are_classes and not reading.flags.task else found
