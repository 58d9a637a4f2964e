"""Takes a loader from the parent to the workers, as a function that returns it."""

import importlib
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from suite.contract.code_model import ModelSource
from suite.errors import BadInput
from suite.models.code.ownership import users_line
from suite.models.code.serialization import class_names, pickled_source, returning


def pack_loader(given: Any) -> ModelSource:
    """`given` is a loader, a pair of them, or a function that returns either."""
    is_function = callable(given) and not hasattr(given, "__getitem__")
    loaders = given if isinstance(given, tuple | list) else [given]
    name = getattr(given, "__name__", type(loaders[0]).__name__).strip("_")
    try:
        return pickled_source(
            name, given if is_function else partial(_all, [*map(_maker, loaders)])
        )
    except Exception as error:
        line = users_line(
            (frame.filename, frame.lineno or 0) for frame in traceback.extract_stack()
        )
        raise BadInput(
            f"Your loader cannot be sent to the workers{line}: {str(error)[:200].rstrip('.')}. "
            "Give as data a function that creates it, with any open files or generators."
        ) from None


def _all(makers: list[Callable[[], Any]]) -> tuple[Any, ...]:
    return tuple(make() for make in makers)


def _maker(loader: Any) -> Callable[[], Any]:
    """A tf.data pipeline cannot be pickled, and travels as its graph."""
    if "tensorflow.DatasetV2" not in class_names(loader):
        return returning(loader)
    tf = importlib.import_module("tensorflow")
    variant = tf.data.experimental.to_variant(loader)
    graph = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1).numpy()
    if b"PyFunc" in graph:
        raise TypeError("this tf.data pipeline calls Python")
    return partial(_from_graph, graph, loader.element_spec)


def _from_graph(graph: bytes, element_spec: Any) -> Any:
    tf = importlib.import_module("tensorflow")
    with tf.device("CPU:0"):
        variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
    return tf.data.experimental.from_variant(variant, element_spec)
