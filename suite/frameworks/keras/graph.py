"""Lists the calls of a Keras model's training pass, through nested models and custom layers."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partialmethod
from typing import Any
from unittest import mock

import keras


@dataclass
class Call:
    """One call of a layer or of a function in `keras.ops`."""

    op: Any
    #: The call that made its only input, if nothing else reads that or calls either layer.
    source: "Call | None" = None
    inputs: list[Any] = field(default_factory=list)
    output: Any = None


def calls_of(model: keras.Model, x: Any) -> list[Call]:
    """Calls the model on symbolic tensors like `x`. A layer that refuses those stays whole."""
    calls: list[Call] = []

    def record(op: Any, whole: Any, /, *args: Any, **kwargs: Any) -> Any:
        count = len(calls)
        if isinstance(op, keras.Model) or not type(op).__module__.startswith("keras."):
            try:
                return op.call(*args, **kwargs)
            except Exception:
                del calls[count:]
        output = whole(op, *args, **kwargs)
        tensors = [
            t for t in keras.tree.flatten((args, kwargs)) if isinstance(t, keras.KerasTensor)
        ]
        calls.append(Call(op, None, tensors, output))
        return output

    symbols = keras.tree.map_structure(lambda a: keras.Input(a.shape[1:], dtype=a.dtype.name), x)
    try:
        with ExitStack() as patches:
            for kind in (keras.Layer, keras.Operation):
                recording = partialmethod(record, kind.symbolic_call)
                patches.enter_context(mock.patch.object(kind, "symbolic_call", recording))
            outputs = keras.tree.flatten(model(symbols, training=True))
    except Exception:
        return []
    reads = [id(tensor) for call in calls for tensor in call.inputs] + [*map(id, outputs)]
    ops = [id(call.op) for call in calls]
    alone = [call for call in calls if ops.count(id(call.op)) == 1]
    makers = {id(c.output): c for c in alone if not getattr(c.op, "activity_regularizer", None)}
    for call in alone:
        if len(call.inputs) == 1 and reads.count(id(call.inputs[0])) == 1:
            call.source = makers.get(id(call.inputs[0]))
    return alone
