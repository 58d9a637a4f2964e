"""Tables that store their columns' types, as Parquet files and DataFrames do."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suite.data.readers.tables.numbers import classify
from suite.data.readers.tables.table import Block, Form, Piece, Table

#: Takes columns, and yields their arrays for one batch of rows after another.
Batches = Callable[[Sequence[int]], Iterator[list[pa.Array]]]
_IMAGE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|RIFF....WEBP|P[1-6]\s+[#\d]",
    re.DOTALL,
)
_is = pa.types


def typed_table(origin: str, schema: pa.Schema, batches: Batches) -> Table:
    def numbered(columns: Sequence[int]) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        end = 1
        for arrays in batches(columns):
            if len(arrays[0]):
                yield np.arange(end, end := end + len(arrays[0])), arrays

    def blocks(columns: Sequence[int], as_text: bool) -> Iterator[Block]:
        for numbers, arrays in numbered(columns):
            yield _block(origin, numbers, [_unwrapped(array) for array in arrays], as_text)

    def pieces(column: int) -> Iterator[Piece]:
        for numbers, (array,) in numbered([column]):
            yield Piece(origin, numbers, _unwrapped(array))

    forms = {
        column: form
        for column, stored in enumerate(schema.types)
        if (form := _form(stored, pieces(column)))
    }
    return Table(origin, schema.names, blocks, pieces, forms)


def is_list(stored: pa.DataType) -> bool:
    return bool(_is.is_list(stored) or _is.is_large_list(stored) or _is.is_fixed_size_list(stored))


def is_number(stored: pa.DataType) -> bool:
    return bool(_is.is_integer(stored) or _is.is_floating(stored) or _is.is_boolean(stored))


def innermost(stored: pa.DataType) -> tuple[pa.DataType, int]:
    """The type of the values in nested lists, and how deep they lie."""
    depth = 0
    while is_list(stored):
        stored, depth = stored.value_type, depth + 1
    return stored, depth


def as_texts(array: pa.Array) -> pa.Array:
    array = _unwrapped(array)
    if _is.is_boolean(array.type):
        array = pc.if_else(array, "True", "False")
    elif _is.is_float16(array.type):
        array = array.cast(pa.float32())
    elif not _is.is_duration(array.type):
        with contextlib.suppress(pa.ArrowException):
            return array.cast(pa.large_string()).fill_null("")
    if _is.is_duration(array.type) or _is_bytes(array.type):
        array = pa.array(map(str, array.to_pandas()), mask=np.asarray(array.is_null()))
    return array.cast(pa.large_string()).fill_null("")


def image_bytes(array: pa.Array) -> pa.Array:
    return pc.struct_field(array, "bytes") if _is.is_struct(array.type) else array


def _is_bytes(stored: pa.DataType) -> bool:
    checks = _is.is_binary, _is.is_large_binary, _is.is_fixed_size_binary, _is.is_binary_view
    return any(check(stored) for check in checks)


def _unwrapped(array: pa.Array) -> pa.Array:
    if isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
        tensors = array.to_numpy_ndarray()
        array = pa.array(tensors.ravel())
        for length in reversed(tensors.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, length)
    if isinstance(array.type, pa.BaseExtensionType):
        array = array.storage
    return array.dictionary_decode() if _is.is_dictionary(array.type) else array


def _form(stored: pa.DataType, pieces: Iterator[Piece]) -> Form | None:
    stored = getattr(stored, "storage_type", stored)
    if is_list(stored):
        values, depth = innermost(stored)
        flat = not _is.is_nested(values) and not _is_bytes(values)
        return "lists" if is_number(values) or (flat and depth == 1) else "other"
    wrapped = _is.is_struct(stored) and stored.get_field_index("bytes") >= 0
    if not wrapped and not _is_bytes(stored):
        return "other" if _is.is_nested(stored) else None
    present = (image_bytes(piece.array).drop_null() for piece in pieces)
    first = next((cells[:100].to_pylist() for cells in present if len(cells)), None)
    if first is None:
        return "images" if wrapped else None  # Paths without bytes, which are refused later.
    if any(isinstance(cell, bytes) and _IMAGE.match(cell) for cell in first):
        return "images"
    # Older writers store text as bytes.
    return "other" if wrapped or any(b"\0" in cell for cell in first) else None


def _block(origin: str, numbers: np.ndarray, arrays: list[pa.Array], as_text: bool) -> Block:
    numeric = np.array([not as_text and is_number(array.type) for array in arrays])
    texts = [as_texts(arrays[column]) for column in np.flatnonzero(~numeric)]
    encoded = pa.concat_arrays([pa.array([], pa.large_string()), *texts]).dictionary_encode()
    values = np.empty((numeric.sum(), len(numbers)))
    for row, column in zip(values, np.flatnonzero(numeric), strict=True):
        row[:] = arrays[column].to_numpy(zero_copy_only=False)
    codes = np.empty((len(arrays), len(numbers)), np.int32)
    codes[~numeric] = encoded.indices.to_numpy().reshape(-1, len(numbers))
    codes[numeric] = np.arange(values.size).reshape(values.shape) + len(encoded.dictionary)
    cells = classify(encoded.dictionary).with_numbers(values.ravel())
    return Block(origin, "row", numbers, codes.T, cells)
