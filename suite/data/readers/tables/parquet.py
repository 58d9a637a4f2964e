"""Parquet files, with what pandas and Hugging Face note in their metadata."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from suite.data.raw import CHUNK_VALUES
from suite.data.readers.tables.findings import quoted
from suite.data.readers.tables.table import BLOCK_CELLS, Table
from suite.data.readers.tables.typed import typed_table
from suite.errors import BadInput

_BATCH_BYTES = 1 << 25
#: Each column of a batch has a fixed cost, which needs so many rows to fade.
_WIDE_BATCH_ROWS = 1024


def open_parquet(path: Path) -> Table:
    with _reading(path):
        metadata = pq.read_metadata(path)
        schema = metadata.schema.to_arrow_schema()
        names = schema.names
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BadInput(f"{path} has several columns called {quoted(repeated)}. Rename them.")
    values, size = _usage(metadata, set(names))

    def batches(columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        wanted = [names[column] for column in columns]
        cells = max(len(wanted), sum(values[name] for name in wanted))
        rows = min(
            max(BLOCK_CELLS / cells, min(_WIDE_BATCH_ROWS, 2 * CHUNK_VALUES / cells)),
            _BATCH_BYTES / max(1, sum(size[name] for name in wanted)),
        )
        # With a buffer, a row group of many images is not read in one piece.
        buffer = 1 << 20 if len(wanted) < 100 else 0
        with (
            _reading(path),
            pq.ParquetFile(path, metadata=metadata, pre_buffer=False, buffer_size=buffer) as file,
        ):
            for batch in file.iter_batches(max(1, int(rows)), columns=wanted, use_threads=False):
                arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
                yield [arrays[name] for name in wanted]

    index = _noted(schema, b"pandas", "index_columns")
    features = _noted(schema, b"huggingface", "info", "features")
    described = features.items() if isinstance(features, dict) else ()
    return replace(
        typed_table(str(path), schema, batches),
        index=frozenset(name for name in names if isinstance(index, list) and name in index),
        class_names={name: found for name, kind in described if (found := _class_names(kind))},
    )


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise BadInput(
            f"{path} is damaged or cut off ({error}). Copy or export it again."
        ) from None


def _usage(metadata: Any, names: set[str]) -> tuple[dict[str, float], dict[str, float]]:
    """For each column, the values and the bytes in one row of its heaviest row group."""
    values, size = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0.0)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    group = max(groups, key=lambda g: g.total_byte_size / max(1, g.num_rows), default=None)
    if group is not None and group.num_rows:
        for chunk in map(group.column, range(group.num_columns)):
            name = chunk.path_in_schema
            while name not in names and name:
                name = name.rpartition(".")[0]
            values[name] = values.get(name, 0) + chunk.num_values / group.num_rows
            size[name] = size.get(name, 0) + chunk.total_uncompressed_size / group.num_rows
    return values, size


def _noted(schema: pa.Schema, writer: bytes, *keys: str) -> Any:
    """A value from a writer's JSON. The columns can be read without it."""
    try:
        value = json.loads((schema.metadata or {})[writer])
        for key in keys:
            value = value[key]
    except (KeyError, TypeError, ValueError, RecursionError):
        return None
    return value


def _class_names(feature: Any) -> list[str]:
    """The names of a ClassLabel, or of a list of them."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if isinstance(feature, dict):
        feature = feature.get("feature", feature)
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return []
    names = feature.get("names")
    return list(map(str, names)) if isinstance(names, list) else []
