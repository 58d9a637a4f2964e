"""Holds a model's outputs against the task, and makes logits of its probabilities."""

from typing import Literal

import numpy as np

from suite.contract import Dataset
from suite.contract.network import describe
from suite.contract.options import API_NAMES
from suite.errors import BadInput
from suite.models.inspect.graph import CASTS, REARRANGING, Step, Trace
from suite.models.inspect.port import Port


def check_outputs(port: Port, trace: Trace, data: Dataset, samples: int) -> list[str]:
    """It also settles the port's task."""
    source, shape = port.code.source, trace.output.shape
    if not any(unit.trainable for unit in trace.units.values()):
        raise BadInput(f"{source} has no weights to train. Return a model with layers.")
    port.task = task = data.task.for_outputs(shape[-1] if shape else 0)
    surplus = task.loss == "cross_entropy" and bool(shape) and shape[-1] > task.outputs
    if shape[:-1] != (samples, *task.places) or not (surplus or shape[-1] == task.outputs):
        raise BadInput(f"{source} gives {describe(shape[1:])} values for a sample, {_needs(port)}")
    notice = (
        f"{source.name} has {shape[-1]:,} outputs for {task.outputs:,} classes. All are trained."
    )
    return [notice] * surplus


def _needs(port: Port) -> str:
    task, other = port.task, "or give --data the data that it was made for."
    if task.name == "classification":
        return (
            f"and the data has {task.outputs} classes. Give its last layer {task.outputs} outputs, "
            f"{other}"
        )
    wanted = describe(task.output_shape)
    if len(task.places) == 2 and port.api == "torch":
        wanted += f", which in torch is {describe((task.outputs, *task.places))}"
    return f"and {task.name} on this data needs {wanted}. Change its last layer or --task, {other}"


def leave_out_probabilities(port: Port, trace: Trace) -> list[str]:
    """Left to themselves, Keras on TensorFlow would go back to the logits and the others not."""
    function: Literal["softmax", "sigmoid"]
    last, output = _last_step(trace), trace.output
    if port.task.loss == "binary_cross_entropy" and last.op == "sigmoid":
        function = "sigmoid"
    elif (
        port.task.loss == "cross_entropy"
        and output.min() >= 0
        and np.allclose(output.sum(-1), 1, atol=1e-4)
    ):
        function = "softmax"
    else:
        return []
    place = last.label.place
    calls = {step.call for step in trace.steps if (step.label.place, step.op) == (place, function)}
    start = f"The {API_NAMES[port.api]} model ends in a {function}, in {last.label}."
    if calls == {last.call} and port.can_leave_out(
        port.backend.layers(port.model)[place], function
    ):
        port.amend(left_out=place)
        return [f"{start} It is left out, and the same loss is computed from the logits."]
    port.amend(undone=function)
    what = "logarithms" if function == "softmax" else "log odds"
    return [f"{start} The {what} of its outputs serve as logits, which gives the same loss."]


def _last_step(trace: Trace) -> Step:
    """The last that changes any value."""
    last = trace.steps[trace.last]
    while last.op in CASTS | REARRANGING and all(
        trace.steps[n].size == last.size for n in last.inputs
    ):
        last = trace.steps[last.inputs[0]]
    return last
