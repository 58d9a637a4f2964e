"""Reads the inputs that a model gets beside its samples, such as a padding mask."""

import numpy as np
import pyarrow as pa

from suite.data.features import Lists
from suite.data.raw import Reading, Rows
from suite.data.table import Samples
from suite.errors import BadInput

#: The prepared files have these names already.
_RESERVED = ("x", "y", "raw", "targets")


def read_extra_inputs(samples: Samples, reading: Reading) -> dict[str, Rows]:
    """Reads the arrays and columns of lists that `--extra-inputs` names, and notes the others."""
    first = samples.first
    columns = {
        name: column
        for column, name in enumerate(first.names)
        if column not in samples.label and pa.types.is_list(first.cells[column].type)
    }
    reading.possible_inputs += columns
    extra = {}
    for name in reading.flags.extra_names:
        if not name.isidentifier() or name.lower() in _RESERVED:
            raise BadInput(
                f"{name!r} cannot name an extra input. Rename it as the model's argument."
            )
        if name in columns and (lists := Lists(samples, columns[name])).dtype is not None:
            lists.check(reading, "leave it out", padded=True)
            reading.refuse_if_needed()
            rows = lists.rows(reading, 0)
        elif all(name in table.extra for table in samples.tables):
            parts = [table.extra[name] for table in samples.tables]
            if len({part.shape[1:] for part in parts}) > 1:
                raise BadInput(f"The splits' arrays for {name} differ in shape. Make them alike.")
            rows = Rows.joined(parts)
        else:
            raise BadInput(
                f"{first.origin} lacks the input {name} in some split. Give each an array such as "
                f"{name}_train, or a column of lists of numbers with that name."
            )
        if rows.dtype.kind not in "buif" or not all(np.isfinite(c).all() for c in rows.chunks()):
            raise BadInput(
                f"The input {name} holds values that are no finite numbers. Correct them."
            )
        extra[name] = rows
    if extra:
        reading.note(f"The model also gets {' and '.join(extra)}, without any scaling.")
    return extra


def stored_type(rows: Rows) -> str:
    return {"b": "bool", "f": "float32"}.get(rows.dtype.kind, "int64")
