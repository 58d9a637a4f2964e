"""Compares the random numbers that two ports draw: how many, where, and to what effect."""

import math

from suite.contract.code_model import Mismatch
from suite.models.inspect.graph import CASTS, INPUT, RECURRENT, Draw, Trace, both
from suite.models.inspect.pairing import Pairing

#: With fewer numbers than this, the size of their effect is itself too random to compare.
_ENOUGH = 2000
_SCALING = CASTS | {"div", "divide", "mul", "multiply", "truediv"}


def compare_draws(ours: Trace, theirs: Trace, pairing: Pairing, samples: int) -> Mismatch | None:
    """Unless the pairing is complete, places are unknown and only the amounts are compared."""
    places: dict[object, tuple[list[Draw], list[Draw]]] = {}
    for side, trace in enumerate((ours, theirs)):
        for draw in trace.draws:
            after = draw.after if side else pairing.mapped(draw.after)
            place = (after, draw.inside) if pairing.complete else None
            places.setdefault(place, ([], []))[side].append(draw)
    lonely = [
        [draw for sides in places.values() if not sides[1 - side] for draw in sides[side]]
        for side in (0, 1)
    ]
    for here, there in places.values():
        if here and there:
            found = _compare(here, there, ours, theirs, samples, pairing.complete)
        else:
            found = _one_sided(lonely, (ours, theirs), pairing)
        if found:
            return Mismatch("random_draws", found[0].label.name, found[1])
    return None


def _place(draw: Draw, trace: Trace) -> str:
    return f"{'inside' if draw.inside else 'after'} {trace.latest(draw.after)}"


def _one_sided(
    lonely: list[list[Draw]], traces: tuple[Trace, Trace], pairing: Pairing
) -> tuple[Draw, str]:
    recurrent = [
        draw
        for draw in lonely[1]
        if draw.inside and traces[1].units[min(draw.after)].kind in RECURRENT
    ]
    if recurrent:
        return recurrent[0], (
            f"{recurrent[0].label} in Keras has dropout, which torch cannot match: Keras drops "
            "inputs or states with one mask for all time steps, and torch drops between its "
            "layers with a new mask in each. Put a Dropout layer between them instead"
        )
    if all(lonely):
        a, b = lonely[0][0], lonely[1][0]
        places = both(_place(a, traces[0]), _place(b, traces[1]))
        return a, f"{both(a.label, b.label)} draw random numbers in different places: {places}"
    side = 0 if lonely[0] else 1
    draw, (api, other) = lonely[side][0], ("torch", "Keras")[:: -1 if side else 1]
    text = f"{draw.label} in {api} draws random numbers {_place(draw, traces[side])}"
    for step in traces[0].steps if side else ():
        if "dropout" in step.op and pairing.mapped(step.units) == draw.after:
            return draw, f"{text}, but the dropout of {step.label} in torch is never on"
    return draw, f"{text}, and nothing in {other} does"


def _compare(
    here: list[Draw], there: list[Draw], ours: Trace, theirs: Trace, samples: int, paired: bool
) -> tuple[Draw, str] | None:
    totals = [sum(draw.drawn.count for draw in draws) for draws in (here, there)]
    if not paired:
        here, there = (sorted(each, key=_size_and_rate) for each in (here, there))
    if len(here) != len(there):
        if totals[0] == totals[1]:
            return None
        more, fewer = sorted((here, there), key=len, reverse=True)
        counts = [draw.drawn.count for draw in fewer]
        draw = next((d for d in more if d.drawn.count not in counts), more[-1])
        api, other = ("torch", "Keras")[:: 1 if more is here else -1]
        return draw, f"{draw.label} in {api} draws random numbers that {other} does not"
    for a, b in zip(here, there, strict=True):
        if cause := _amount(a, b, ours, theirs, samples) or (
            paired and _effect(a, b, ours, theirs)
        ):
            return a, f"{both(a.label, b.label)} {cause}"
    return None


def _size_and_rate(draw: Draw) -> tuple[int, float]:
    return draw.drawn.count, draw.drawn.rate or 0


def _amount(a: Draw, b: Draw, ours: Trace, theirs: Trace, samples: int) -> str | None:
    if a.drawn.count != b.drawn.count:
        counts = " and ".join(f"{draw.drawn.count / samples:,.6g}" for draw in (a, b))
        text = f"draw {counts} random numbers for each sample"
        if a.applied_to is None or b.applied_to is None:
            return text
        if ours.steps[a.applied_to].size != theirs.steps[b.applied_to].size:
            return f"{text}: they are on different sides of a step that changes the size"
        api = "torch" if a.drawn.count < b.drawn.count else "Keras"
        return f"{text}: in {api} one number decides for a whole channel or sample"
    if a.drawn.normal != b.drawn.normal:
        api = "torch" if a.drawn.normal else "Keras"
        return f"draw from different distributions: only {api} draws from a normal one"
    if len(alpha := [d for d in (a, b) if "AlphaDropout" in d.label.type]) == 1 and a.label.leaf:
        return f"drop differently: only {alpha[0].label.type} keeps the mean and the variance"
    rates = a.drawn.rate, b.drawn.rate
    if rates[0] is not None and rates[1] is not None and abs(rates[0] - rates[1]) > 1e-5:
        return f"differ in their dropout rate: {both(f'{rates[0]:.4g}', f'{rates[1]:.4g}')}"
    return None


def _effect(a: Draw, b: Draw, ours: Trace, theirs: Trace) -> str | None:
    if {_is_direct(a, ours), _is_direct(b, theirs)} == {True, False}:
        api = "torch" if _is_direct(a, ours) else "Keras"
        return f"are in different places: only in {api} does it come before the activation"
    rated = a.drawn.rate is not None and b.drawn.rate is not None
    if rated or not a.strength or not b.strength or a.drawn.count < _ENOUGH:
        return None
    if 2 / 3 < a.strength / b.strength < 3 / 2:
        return None
    shares = both(f"{a.strength:.0%}", f"{b.strength:.0%}")
    return f"differ in strength: they change their input by {shares}"


def _is_direct(draw: Draw, trace: Trace) -> bool | None:
    """Whether it is applied to a unit's own output. A ReLU between does not count, since dropout
    gives the same on either side of one."""
    if draw.applied_to is None or len(draw.after) != 1:
        return None
    (key,) = draw.after
    outputs = [trace.steps[0].sketch]
    if key != INPUT:
        if not (unit := trace.units[key]).output:
            return None
        outputs = [unit.output, trace.steps[unit.step].sketch]
    step = trace.steps[draw.applied_to]
    while len(step.inputs) == 1 and step.op in _SCALING:  # A mask's scaling may come before it.
        step = trace.steps[step.inputs[0]]
    positive = step.sketch.positive
    return any(math.isclose(positive, output.positive, rel_tol=1e-5) for output in outputs)
