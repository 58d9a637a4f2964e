"""pandas DataFrames, which get the same treatment as a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from suite.data.raw import CHUNK_VALUES
from suite.data.readers.tables.table import BLOCK_CELLS, Table
from suite.data.readers.tables.typed import typed_table


def open_frame(frame: pd.DataFrame) -> Table:
    if not isinstance(frame, pd.DataFrame):
        frame = frame.to_pandas()  # Polars and Arrow tables have `columns` too.
    names = list(map(str, frame.columns))
    arrays = [_array(series) for _, series in frame.items()]
    # A named index may be the label, so it is a column, which is left out otherwise.
    index = {
        str(name): _array(frame.index.get_level_values(level).to_series())
        for level, name in enumerate(frame.index.names)
        if name is not None and str(name) not in names
    }
    names, arrays = names + list(index), arrays + list(index.values())

    def batches(columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        step = max(1, BLOCK_CELLS // len(columns), min(1024, 2 * CHUNK_VALUES // len(columns)))
        for first in range(0, len(frame), step):
            yield [arrays[column].slice(first, step) for column in columns]

    schema = pa.schema([(name, array.type) for name, array in zip(names, arrays, strict=True)])
    return replace(typed_table("the DataFrame", schema, batches), index=frozenset(index))


def _array(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    dtype = series.dtype
    values = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    if not isinstance(values, pd.PeriodDtype | pd.IntervalDtype):
        if dtype == np.dtype(object) and any(getattr(c, "ndim", 0) > 1 for c in series[:1]):
            series = series.map(lambda cell: np.asarray(cell).tolist())
        try:
            array = pa.array(series, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass  # Mixed or unusual values, which are read from their text.
    texts = [str(cell).encode(errors="replace").decode() for cell in series]
    return pa.array(texts, pa.large_string(), mask=series.isna().to_numpy())
