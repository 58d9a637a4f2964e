"""Checks a model's outputs against the task, and turns probabilities back into logits."""

import numpy as np

from suite.contract.layers import describe
from suite.errors import BadInput, Remark
from suite.models.inspect.graph import CASTS, REARRANGING, Step, Trace
from suite.models.inspect.port import Port


def check_outputs(port: Port, trace: Trace, samples: int) -> list[str]:
    """Adapts `port.task` to the outputs, and refuses those that do not fit. Returns notices."""
    source, shape = port.code.source, trace.output.shape
    if not any(group.trainable for group in trace.groups.values()):
        raise BadInput(f"{source} has no weights to train. Give it layers that are not frozen.")
    if port.task.model_gives_loss:
        what = "training step, as it was seen to run," if source.step else "loss"
        return [Remark(f"The {what} of {source.name} itself is timed. There is no score.")]
    outputs = shape[-1] if shape else 0
    port.task = task = port.task.for_outputs(outputs)
    surplus = task.loss == "cross_entropy" and outputs > task.outputs
    if shape[:-1] != (samples, *task.places) or not (surplus or outputs == task.outputs):
        raise BadInput(f"{source} gives {describe(shape[1:])} values for a sample, {_needs(port)}")
    notices = []
    if surplus and task.name != "next_token":
        counts = f"{outputs:,} outputs for {task.outputs:,} classes"
        notices.append(f"{source.name} has {counts}. All are trained.")
    if port.output_count > 1:
        notices.append(
            f"{source.name} returns {port.output_count} tensors. The loss takes the one that is "
            "called logits, or else the first."
        )
    return notices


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


def ensure_logits(port: Port, trace: Trace) -> list[str]:
    """Leaves out or undoes a final softmax or sigmoid, and returns a notice if it did.

    Otherwise Keras on TensorFlow would go back to the logits by itself, and the others would not.
    """
    last, y, loss = _last_computing_step(trace), trace.output, port.task.loss
    if loss == "binary_cross_entropy" and last.op == "sigmoid":
        function = "sigmoid"
    elif loss == "cross_entropy" and y.min() >= 0 and np.allclose(y.sum(-1), 1, atol=1e-4):
        function = "softmax"
    else:
        return []
    place = last.label.place
    calls = {step.call for step in trace.steps if (step.label.place, step.op) == (place, function)}
    start = f"The {trace.framework} model ends in a {function}, in {last.label}."
    if calls == {last.call} and port.can_leave_out(port.layers()[place][1], function):
        port.update_code(removed_activation=place)
        return [f"{start} It is left out, and the same loss is computed from the logits."]
    port.update_code(inverted_activation=function)
    what = "logarithms" if function == "softmax" else "log odds"
    return [f"{start} The {what} of its outputs serve as logits, which gives the same loss."]


def _last_computing_step(trace: Trace) -> Step:
    """Goes back from the output, past the steps that only cast or rearrange it."""
    step = trace.steps[trace.output_step]
    while step.op in CASTS | REARRANGING and all(
        trace.steps[n].size == step.size for n in step.inputs
    ):
        step = trace.steps[step.inputs[0]]
    return step
