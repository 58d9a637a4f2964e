"""Finds the kind of input that the user's models take, where the data could be several."""

from collections.abc import Mapping

import numpy as np

from suite.contract import Dataset
from suite.contract.code_model import Source
from suite.contract.dataset import sample_type
from suite.contract.network import Shape
from suite.models.inspect.inspection import open_port

#: A number that no layer is likely to take for its channels, if it reads the batch as one sample.
_SAMPLES = 5


def other_reading(sources: Mapping[str, Source], data: Dataset) -> str | None:
    """None if the data's present kind fits as well as any."""
    if not data.readings:
        return None
    best, best_fit = None, 0
    for kind, shape in ((data.inputs, data.shape), *data.readings):
        fit = min(_fit(api, source, data, kind, shape) for api, source in sources.items())
        if fit > best_fit:
            best, best_fit = kind, fit
        if best_fit == 2:
            break
    return None if best == data.inputs else best


def _fit(api: str, source: Source, data: Dataset, kind: str, shape: Shape) -> int:
    """2 if the model takes such samples, 1 if it does though it declares others, and else 0."""
    try:
        port = open_port(api, source.for_samples(api, shape))
        port.task = data.task
        declared = (
            getattr(port.model, "input_shape", (None, *shape))[1:] if api == "keras" else shape
        )
        trace = port.trace(np.zeros((_SAMPLES, *shape), sample_type(kind)), silent=False)
    except Exception:
        return 0
    embeds = bool(trace.first_embeddings())
    if trace.output.shape[:-1] != (_SAMPLES, *data.task.places):
        return 0
    if embeds != (kind == "tokens") and not kind == data.inputs == "tokens":
        return 0
    as_declared = len(declared) == len(shape) and all(
        side in (None, given) for side, given in zip(declared, shape, strict=True)
    )
    return 1 + as_declared
