"""Finds whether a model scales its own input, and what input it was then written for."""

import math

import numpy as np

from suite.contract import Dataset
from suite.models.inspect.examination import ExaminedModel
from suite.models.inspect.graph import Step, Trace

_SCALING = {"mul", "rmul", "imul", "multiply", "div", "idiv", "divide", "truediv", "true_divide"}
_SHIFTING = {"add", "radd", "iadd", "sub", "rsub", "isub", "subtract"}
_SAMPLES = 4
#: Arithmetic that leaves a table's values more spread out than this does not standardise them.
_LARGEST_DEVIATION = 10


def wanted_normalize(model: ExaminedModel, data: Dataset) -> str | None:
    """Returns the `--normalize` with which the first weights get the most standard values."""
    is_image = data.inputs == "images"
    # A sequence often has a table of positions added to it, which is no scaling.
    arithmetic = _SCALING | _SHIFTING if is_image else _SCALING
    if data.loader or data.inputs == "tokens" or not _applies_constant(model.trace, arithmetic):
        return None
    rows = np.linspace(0, data.samples - 1, _SAMPLES).astype(int)
    batch, raw = data.read_batch(rows), data.array("raw_train")[rows].astype(np.float32)
    # A model that scales pixels expects none that are centred already.
    given = {"unit": raw / np.float32(data.scaling.divisor)} if is_image else {}
    scaled = {}
    for name, x in (given | {"none": raw}).items():
        trace = model.port.trace(batch.updated({"x": x}), deterministic=True, checksums=True)
        scaled[name] = trace.steps[_first_weights_input(trace)]
        if scaled[name].checksum.distance(trace.steps[0].checksum) < 1e-3:
            return None  # Such as a Normalization that was never adapted.
    best = min(scaled, key=lambda name: _distance_from_standard(scaled[name]))
    return best if is_image or _moments(scaled[best])[1] <= _LARGEST_DEVIATION else None


def _first_weights_input(trace: Trace) -> int:
    first = next(group for group in trace.groups.values() if group.trainable or not group.bare)
    return trace.steps[first.step].inputs[0]


def _applies_constant(trace: Trace, arithmetic: set[str]) -> bool:
    steps = [trace.steps[number] for number in trace.walk_back([_first_weights_input(trace)])]
    return any(step.op in arithmetic and len(step.inputs) == 1 for step in steps)


def _moments(step: Step) -> tuple[float, float]:
    """Returns the mean and the standard deviation of its values."""
    mean = step.checksum.total / step.size
    return mean, math.sqrt(max(step.checksum.squares / step.size - mean**2, 1e-30))


def _distance_from_standard(step: Step) -> float:
    mean, deviation = _moments(step)
    return abs(math.log(deviation)) + math.log1p(abs(mean) / deviation)
