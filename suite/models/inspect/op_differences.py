"""Explains how steps without weights differ, such as activations and pooling.

Keras runs on its torch backend here, so the steps of both ports are torch functions.
"""

from collections.abc import Sequence

from suite.models.inspect.graph import CASTS, REARRANGING, Step, Trace
from suite.models.inspect.pairing import Pairing, both

_ACTIVATIONS = frozenset(
    {"celu", "elu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "mish"}
    | {"leaky_relu", "logsigmoid", "relu", "relu6", "selu", "sigmoid", "silu", "softplus"}
    | {"softshrink", "softsign", "tanh", "tanhshrink"}
)
_REDUCTIONS = {"mean": "average", "amax": "maximum", "max": "maximum", "sum": "sum"}


def activation(step: Step) -> str | None:
    return f"{step.op}({step.arguments})".removesuffix("()") if step.op in _ACTIVATIONS else None


def pooling(step: Step) -> str | None:
    if "pool" in step.op:
        return "maximum" if "max" in step.op else "average"
    return _REDUCTIONS.get(step.op)


def explain(pairing: Pairing, unmatched: Sequence[list[int]]) -> tuple[str, str]:
    """Returns the layer to blame and the cause, given each port's steps with unmatched values."""
    a, b = map(_main_steps, pairing.traces, unmatched)
    # Arguments are left out, since the two frameworks spell them differently.
    a_ops, b_ops = ([pooling(step) or step.op for step in steps] for steps in (a, b))
    sides = (pairing.torch, a, a_ops, b_ops), (pairing.keras, b, b_ops, a_ops)
    for trace, steps, ops, other_ops in sides:
        if (extra := len(ops) - len(other_ops)) > 0 and ops[extra:] == other_ops:
            return steps[0].label.name, pairing.no_counterpart(trace, steps[0], steps[0].nearest)
    if a_ops[0] != b_ops[0] and sorted(a_ops) == sorted(b_ops):
        text = f"{both(a[0], b[0])} come first: the same steps are in another order"
        return a[0].label.name, text
    return a[0].label.name, contrast(a[0], b[0])


def _main_steps(trace: Trace, numbers: list[int]) -> list[Step]:
    """Keeps one step for each call of a leaf layer, and one for each function outside those."""
    steps: list[Step] = []
    for step in (trace.steps[number] for number in numbers):
        if not step.label.leaf:
            steps.append(step)
        elif all(step.call != kept.call for kept in steps):
            main = [s for s in trace.steps if s.call == step.call and (activation(s) or pooling(s))]
            steps.append(main[0] if len(main) == 1 else step)
    return steps[:1] + [step for step in steps[1:] if step.op not in REARRANGING | CASTS | {"pad"}]


def contrast(a: Step, b: Step) -> str:
    where = both(a, b)
    if activation(a) and activation(b):
        what = "variants of one activation" if a.op == b.op else "activations"
        return f"{where} are different {what}: {activation(a)} and {activation(b)}"
    if pooling(a) and pooling(b) and pooling(a) != pooling(b):
        return f"{where} pool differently: one takes the {pooling(a)}, and one the {pooling(b)}"
    settings = [(s.label.leaf and s.label.settings) or f"{s.op}({s.arguments})" for s in (a, b)]
    if pooling(a) and pooling(b):
        return f"{where} pool with another window, stride or padding: {both(*settings)}"
    return f"{where} compute different things: {both(*settings)}"
