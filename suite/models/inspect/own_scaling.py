"""Finds whether a model scales its own input, and what input it was then written for."""

import math

import numpy as np

from suite.contract import Dataset
from suite.models.inspect.examination import ExaminedModel
from suite.models.inspect.graph import Trace

_SCALING = {"mul", "rmul", "imul", "multiply", "div", "idiv", "divide", "truediv", "true_divide"}
_SHIFTING = {"add", "radd", "iadd", "sub", "rsub", "isub", "subtract"}
_SAMPLES = 4


def wanted_normalize(model: ExaminedModel, data: Dataset) -> str | None:
    """Returns the `--normalize` with which the first weights get values of a size nearest to 1."""
    is_image = data.inputs == "images"
    # A sequence often has a table of positions added to it, which is no scaling.
    arithmetic = _SCALING | _SHIFTING if is_image else _SCALING
    if data.loader or data.inputs == "tokens" or not _applies_constant(model.trace, arithmetic):
        return None
    rows = np.linspace(0, data.samples - 1, _SAMPLES).astype(int)
    batch, raw = data.read_batch(rows), data.array("raw_train")[rows].astype(np.float32)
    # A model that scales pixels expects none that are centred already.
    other = {"unit": raw / np.float32(data.scaling.divisor)} if is_image else {}
    sizes = {}
    for name, x in (other | {"none": raw, "": batch.inputs["x"]}).items():
        trace = model.port.trace(batch.updated({"x": x}), deterministic=True, checksums=True)
        sizes[name] = _log_size(trace, 0), _log_size(trace, _first_weights_input(trace))
    if all(math.isclose(*two, abs_tol=1e-3) for two in sizes.values()):
        return None
    if not is_image:
        return "none" if abs(sizes["none"][1]) <= max(1, abs(sizes[""][1])) else None
    return min(("unit", "none"), key=lambda name: abs(sizes[name][1]))


def _first_weights_input(trace: Trace) -> int:
    first = next(group for group in trace.groups.values() if group.trainable or not group.bare)
    return trace.steps[first.step].inputs[0]


def _applies_constant(trace: Trace, arithmetic: set[str]) -> bool:
    steps = [trace.steps[number] for number in trace.walk_back([_first_weights_input(trace)])]
    return any(step.op in arithmetic and len(step.inputs) == 1 for step in steps)


def _log_size(trace: Trace, number: int) -> float:
    """The logarithm of the root mean square of a step's values."""
    step = trace.steps[number]
    return math.log(max(step.checksum.squares / step.size, 1e-30)) / 2
