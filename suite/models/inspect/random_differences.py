"""Compares the random numbers that two ports draw: how many, where, and to what effect."""

import math

from suite.contract.code_model import Mismatch
from suite.models.inspect.graph import CASTS, INPUT, RECURRENT, RandomDraw, Trace
from suite.models.inspect.pairing import Pairing, both

#: With fewer numbers than this, the size of their effect is itself too random to compare.
_ENOUGH_NUMBERS = 2000
_SCALING = CASTS | {"div", "divide", "mul", "multiply", "truediv"}


def compare_draws(pairing: Pairing) -> Mismatch | None:
    """Unless the pairing is complete, places are unknown and only the amounts are compared."""

    def place(trace: Trace, draw: RandomDraw) -> object:
        return (pairing.keras_keys(trace, draw.after), draw.inside) if pairing.complete else None

    places = pairing.buckets(lambda trace: ((place(trace, draw), draw) for draw in trace.draws))
    only_torch = [draw for a, b in places if not b for draw in a]
    only_keras = [draw for a, b in places if not a for draw in b]
    for a, b in places:
        if not a or not b:
            return _explain_one_sided(pairing, only_torch, only_keras)
        if mismatch := _compare_at_place(pairing, a, b):
            return mismatch
    return None


def _mismatch(draw: RandomDraw, text: str) -> Mismatch:
    return Mismatch("random_draws", draw.label.name, text)


def _where(draw: RandomDraw, trace: Trace) -> str:
    return f"{'inside' if draw.inside else 'after'} {trace.name_last(draw.after)}"


def _explain_one_sided(pairing: Pairing, a: list[RandomDraw], b: list[RandomDraw]) -> Mismatch:
    """`a` and `b` are the draws at places where the other port has none."""
    torch, keras = pairing.traces
    for draw in b:
        if draw.inside and keras.groups[min(draw.after)].kind in RECURRENT:
            text = (
                f"{draw.label} in Keras has dropout, which torch cannot match: Keras drops "
                "inputs or states with one mask for all time steps, and torch drops between its "
                "layers with a new mask in each. Put a Dropout layer between them instead"
            )
            return _mismatch(draw, text)
    if a and b:
        places = both(_where(a[0], torch), _where(b[0], keras))
        text = f"{both(a[0].label, b[0].label)} draw random numbers in different places: {places}"
        return _mismatch(a[0], text)
    draw, trace = (a[0], torch) if a else (b[0], keras)
    text = f"{draw.label} in {trace.framework} draws random numbers {_where(draw, trace)}"
    for step in torch.steps:
        if b and "dropout" in step.op and pairing.keras_keys(torch, step.nearest) == draw.after:
            return _mismatch(draw, f"{text}, but the dropout of {step.label} in torch is never on")
    return _mismatch(draw, f"{text}, and nothing in {pairing.other(trace).framework} does")


def _compare_at_place(
    pairing: Pairing, a: list[RandomDraw], b: list[RandomDraw]
) -> Mismatch | None:
    if not pairing.complete:
        a, b = (sorted(ds, key=lambda d: (d.numbers.count, d.numbers.rate or 0)) for ds in (a, b))
    if len(a) != len(b):
        more, fewer = (a, b) if len(a) > len(b) else (b, a)
        counts = [draw.numbers.count for draw in fewer]
        if sum(counts) == sum(draw.numbers.count for draw in more):
            return None
        draw = next((draw for draw in more if draw.numbers.count not in counts), more[-1])
        api, other = ("torch", "Keras") if more is a else ("Keras", "torch")
        return _mismatch(draw, f"{draw.label} in {api} draws random numbers that {other} does not")
    for x, y in zip(a, b, strict=True):
        if cause := _compare_numbers(pairing, x, y) or _compare_effect(pairing, x, y):
            return _mismatch(x, f"{both(x.label, y.label)} {cause}")
    return None


def _compare_numbers(pairing: Pairing, a: RandomDraw, b: RandomDraw) -> str | None:
    x, y = a.numbers, b.numbers
    if x.count != y.count:
        samples = len(pairing.torch.output)
        counts = f"{x.count / samples:,.6g} and {y.count / samples:,.6g}"
        text = f"draw {counts} random numbers for each sample"
        if a.applied_to is None or b.applied_to is None:
            return text
        if pairing.torch.steps[a.applied_to].size != pairing.keras.steps[b.applied_to].size:
            return f"{text}: they are on different sides of a step that changes the size"
        api = "torch" if x.count < y.count else "Keras"
        return f"{text}: in {api} one number decides for a whole channel or sample"
    if x.normal != y.normal:
        api = "torch" if x.normal else "Keras"
        return f"draw from different distributions: only {api} draws from a normal one"
    if len(alpha := [d for d in (a, b) if "AlphaDropout" in d.label.type]) == 1 and a.label.leaf:
        return f"drop differently: only {alpha[0].label.type} keeps the mean and the variance"
    if x.rate is not None and y.rate is not None and abs(x.rate - y.rate) > 1e-5:
        return f"differ in their dropout rate: {both(f'{x.rate:.4g}', f'{y.rate:.4g}')}"
    return None


def _compare_effect(pairing: Pairing, a: RandomDraw, b: RandomDraw) -> str | None:
    if not pairing.complete:
        return None
    before = _before_activation(a, pairing.torch), _before_activation(b, pairing.keras)
    if set(before) == {True, False}:
        api = "torch" if before[0] else "Keras"
        return f"are in different places: only in {api} does it come before the activation"
    rates_compared = a.numbers.rate is not None and b.numbers.rate is not None
    if rates_compared or not a.strength or not b.strength or a.numbers.count < _ENOUGH_NUMBERS:
        return None
    if 2 / 3 < a.strength / b.strength < 3 / 2:
        return None
    shares = both(f"{a.strength:.0%}", f"{b.strength:.0%}")
    return f"differ in strength: they change their input by {shares}"


def _before_activation(draw: RandomDraw, trace: Trace) -> bool | None:
    """Whether the numbers are applied to a layer's own output, or None if that is unknown.

    A ReLU in between does not count, since dropout gives the same on either side of one.
    """
    if draw.applied_to is None or len(draw.after) != 1:
        return None
    (key,) = draw.after
    outputs = [trace.steps[0].checksum]
    if key != INPUT:
        if not (group := trace.groups[key]).output:
            return None
        outputs = [group.output, trace.steps[group.step].checksum]
    step = trace.steps[draw.applied_to]
    while len(step.inputs) == 1 and step.op in _SCALING:  # A mask's scaling may come before it.
        step = trace.steps[step.inputs[0]]
    return any(math.isclose(step.checksum.positive, o.positive, rel_tol=1e-5) for o in outputs)
