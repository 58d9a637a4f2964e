"""Reads tables: text files, and those that store types, which are Parquet, JSON and DataFrames."""

import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from suite.data.cells import is_number, plain_column
from suite.data.images import SIGNATURE
from suite.data.labels import LABEL_NAMES
from suite.data.raw import Flags, Reading, Rows
from suite.data.readers import delimited
from suite.data.readers.archives import decompressed, head
from suite.data.readers.layout import Hints
from suite.data.table import Table, spool
from suite.errors import BadInput
from suite.text import quoted

_is = pa.types
_STRING_OR_NAN = re.compile(r'("(?:[^"\\\n]|\\.)*+")|NaN')


def header_names(flags: Flags) -> set[str]:
    """The names that show a row of a text file to be its header."""
    label = (flags.label or "label").casefold()
    given = {name.strip() for name in [label, *label.split(",")]}
    # With a label's position, there is likely no header, and a class may be called "target".
    return given if label.isdigit() else {*LABEL_NAMES, "y", *given}


def read_table(path: Path, hints: Hints, reading: Reading) -> Table:
    if (start := head(path)).startswith(b"PAR1"):
        return _read_parquet(path, reading)
    if re.search(rb"\0\0\0|[\1-\10]\0?[\1-\10]", start):
        raise BadInput(
            f"{path} is not a kind of data that epochbench reads. Give IDX files, an .npz, a "
            "folder of images, or a CSV, TSV, JSON Lines or Parquet table."
        )
    encoding = json.detect_encoding(start)  # By the standard: UTF-8, or else UTF-16 or UTF-32.
    top = _strict_json(head(path, 4000).decode(encoding, "ignore"))
    is_json = re.match(r'\s*\[?\s*\{\s*"', top)
    with reading.text(decompressed(path, reading), path, encoding if is_json else None) as file:
        if is_json:
            return _read_json(path, file, "[" in is_json[0], reading)
        return delimited.read_delimited(path, file, hints, reading)


def _strict_json(text: str) -> str:
    """Without comments, and with null for the NaN that Python writes."""
    text = re.sub(r"(?m)^(#|//|```).*", "", text)
    return _STRING_OR_NAN.sub(lambda found: found[1] or "null", text) if "NaN" in text else text


def _read_json(path: Path, file: TextIO, is_array: bool, reading: Reading) -> Table:
    try:
        if is_array:
            file = io.StringIO("\n".join(map(json.dumps, json.load(file))))
        copy = delimited.as_utf8(path, file, reading, _strict_json)
        cells = pa.json.read_json(str(copy), pa.json.ReadOptions(block_size=delimited.LONGEST_LINE))
    except (pa.ArrowException, json.JSONDecodeError, RecursionError, OverflowError) as error:
        raise BadInput(
            f"{path} cannot be read as JSON Lines ({str(error)[:200]}). Give one object on each "
            "line, with one type of value under each key."
        ) from None
    return Table(str(path), _typed(str(path), iter(cells.to_batches()), reading))


def _read_parquet(path: Path, reading: Reading) -> Table:
    try:
        # With a buffer, a row group of many images is not read in one piece.
        buffer = 1 << 20 if (metadata := pq.read_metadata(path)).num_columns < 100 else 0
        delimited.refuse_too_wide(path, metadata.num_columns)
        with pq.ParquetFile(path, metadata=metadata, pre_buffer=False, buffer_size=buffer) as file:
            schema = file.schema_arrow
            if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
                raise BadInput(
                    f"{path} has several columns called {quoted(*repeated)}. Rename them."
                )
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            row_bytes = max((g.total_byte_size // max(1, g.num_rows) for g in groups), default=0)
            rows = max(1, (1 << 25) // max(row_bytes, 8 * metadata.num_columns, 512))
            cells = _typed(path, file.iter_batches(rows, use_threads=False), reading)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):
            raise  # The system's own, such as a full disk.
        raise BadInput(
            f"{path} is damaged or cut off ({error}). Copy or export it again."
        ) from None
    index = _noted(schema, b"pandas", "index_columns")
    features = _noted(schema, b"huggingface", "info", "features")
    described = features.items() if isinstance(features, dict) else ()
    return Table(
        str(path),
        cells,
        index=frozenset(name for name in schema.names if isinstance(index, list) and name in index),
        class_names={name: names for name, kind in described if (names := _class_names(kind))},
    )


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
    feature = feature[0] if isinstance(feature, list) and feature else feature
    feature = feature.get("feature", feature) if isinstance(feature, dict) else feature
    names = feature.get("names") if isinstance(feature, dict) else None
    return list(map(str, names)) if isinstance(names, list) else []


def read_frame(frame: Any, reading: Reading) -> Table:
    if not hasattr(frame, "iloc"):
        frame = frame.to_pandas()  # Polars and Arrow tables have `columns` too.
    columns = [(str(name), series) for name, series in frame.items()]
    # A named index may be the label, so it is a column, which is left out otherwise.
    index = {
        str(name): frame.index.get_level_values(level).to_series()
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    }
    columns += index.items()
    cells = pa.table([_from_series(own) for _, own in columns], [name for name, _ in columns])
    cells = _typed("the DataFrame", iter(cells.to_batches()), reading)
    return Table("the DataFrame", cells, index=frozenset(index))


def _from_series(series: Any) -> pa.Array:
    series = series.sparse.to_dense() if hasattr(series, "sparse") else series
    if any(getattr(cell, "ndim", 0) > 1 for cell in series.iloc[:1]):
        series = series.map(lambda cell: np.asarray(cell).tolist())
    try:
        array = pa.array(series, from_pandas=True)
        if "extension<pandas" not in str(array.type):
            return array
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        pass
    # Periods, intervals and mixed values are read from their text.
    return plain_column(Rows.of(series.astype(object).to_numpy(na_value=None)))


def _typed(origin: object, batches: Iterator[pa.RecordBatch], reading: Reading) -> pa.Table:
    """With only a few types: numbers, text, lists of those, and images."""
    if (first := next(batches, None)) is None:
        return pa.table({})
    changes, names = list(map(_conversion, first.columns)), first.schema.names

    def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
        pairs = zip(changes, batch.columns, strict=True)
        return pa.record_batch([change(cells) for change, cells in pairs], names)

    return spool(origin, map(converted, itertools.chain([first], batches)), reading)


def _conversion(first: pa.Array) -> Callable[[pa.Array], pa.Array]:
    """Chosen by a column's first cells. A column of no use becomes empty structures."""
    stored = first.type
    if isinstance(stored, pa.FixedShapeTensorType) and not first.null_count:
        return lambda cells: pa.array(cells.to_numpy_ndarray().tolist())
    if isinstance(stored, pa.BaseExtensionType):
        inner = _conversion(first.storage)
        return lambda cells: inner(cells.storage)
    wrapped = _is.is_struct(stored) and stored.get_field_index("bytes") >= 0
    if wrapped or re.match(r"(large_|fixed_size_)?binary", str(stored)):
        start = _bytes(first).drop_null()[:100].to_pylist()
        if any(map(SIGNATURE.match, start)) or (wrapped and not start):
            return lambda cells: pa.StructArray.from_arrays(
                [own := _bytes(cells)], ["bytes"], mask=own.is_null()
            )
        if not wrapped and not any(b"\0" in cell for cell in start):  # Older writers' text.
            return lambda cells: plain_column(Rows.of(np.asarray(cells))).combine_chunks()
    elif re.search(r"struct<(.*, )?(role|from): ", str(stored)):  # A chat's messages.
        return lambda cells: pa.array(map(_all_text, cells.to_pylist()), pa.string())
    elif _is.is_decimal(stored):
        return lambda cells: cells.cast(pa.string()).cast(pa.float64())
    elif (plain := _plain_type(stored)) is not None:
        return lambda cells: cells.cast(plain)
    return lambda cells: pa.repeat(pa.scalar({}, pa.struct([])), len(cells))


def _all_text(value: Any) -> str:
    if isinstance(value, dict):  # The speaker comes first.
        value = [value[key] for key in sorted(value, key=lambda key: key not in ("role", "from"))]
    if isinstance(value, list):
        return "\n".join(filter(None, map(_all_text, value)))
    return "" if value is None else str(value)


def _bytes(cells: pa.Array) -> pa.Array:
    return (pc.struct_field(cells, "bytes") if _is.is_struct(cells.type) else cells).cast(
        pa.binary()
    )


def _plain_type(stored: pa.DataType) -> pa.DataType | None:
    if _is.is_dictionary(stored):
        return _plain_type(stored.value_type)
    if _is.is_list(stored) or _is.is_large_list(stored) or _is.is_fixed_size_list(stored):
        inner = _plain_type(stored.value_type)
        return None if inner is None or inner == pa.list_(pa.string()) else pa.list_(inner)
    if _is.is_nested(stored) or "binary" in str(stored):
        return None
    return stored if is_number(stored) else pa.string()
