"""Finds the kind of input that the user's models take, where the data could be read as several."""

from collections.abc import Mapping

from suite.contract import Dataset
from suite.contract.code_model import ModelSource
from suite.contract.dataset import sample_type
from suite.contract.layers import Shape
from suite.models.inspect.inspection import load_port

#: A number that no layer is likely to take for its channels, if it reads the batch as one sample.
_SAMPLES = 5
#: How well a model fits samples. With `_RUNS` it takes them although it declares another shape.
_FAILS, _RUNS, _FITS = range(3)


def better_input_kind(sources: Mapping[str, ModelSource], data: Dataset) -> str | None:
    """Returns the kind of input that fits the models best, or None if the present one does."""
    if not data.readings:
        return None
    best, best_fit = None, _FAILS
    for kind, shape in ((data.inputs, data.shape), *data.readings):
        fit = min(_fit(api, source, data, kind, shape) for api, source in sources.items())
        if fit > best_fit:
            best, best_fit = kind, fit
        if best_fit == _FITS:
            break
    return None if best == data.inputs else best


def _fit(api: str, source: ModelSource, data: Dataset, kind: str, shape: Shape) -> int:
    try:
        port = load_port(api, source.for_samples(api, shape))
        port.task = data.task
        declared = port.declared_shape(shape) if api == "keras" else shape
        trace = port.trace_zeros(data, shape, sample_type(kind), _SAMPLES)
    except Exception:
        return _FAILS
    if not data.task.model_gives_loss and trace.output.shape[:-1] != (_SAMPLES, *data.task.places):
        return _FAILS
    embeds = bool(trace.input_embeddings())
    if embeds != (kind == "tokens") and not kind == data.inputs == "tokens":
        return _FAILS
    as_declared = len(declared) == len(shape) and all(
        side in (None, given) for side, given in zip(declared, shape, strict=True)
    )
    return _FITS if as_declared else _RUNS
