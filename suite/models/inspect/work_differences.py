"""Finds differences in work that leave the values as they are, or nearly so."""

from collections import Counter

from suite.contract.code_model import Mismatch
from suite.models.inspect.graph import CASTS, RandomDraw, Step, Trace
from suite.models.inspect.locating import contrast, differing_facts
from suite.models.inspect.pairing import Pairing, Unpaired, both
from suite.models.inspect.port import ExtraWork

#: Equal models give equal counts. This allows for the products that one may do elementwise.
FLOPS_TOLERANCE = 0.01
_ACTIVATIONS = frozenset(
    {"celu", "elu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "mish"}
    | {"leaky_relu", "logsigmoid", "relu", "relu6", "selu", "sigmoid", "silu", "softplus"}
    | {"softshrink", "softsign", "tanh", "tanhshrink"}
)


def compare_extra_work(a: list[ExtraWork], b: list[ExtraWork]) -> Mismatch | None:
    """Finds a regulariser, a constraint or the like that only one port has."""
    if any(each.portable for each in a) and any(each.portable for each in b):
        a, b = [], [each for each in b if not each.portable]
    for work in a or b:
        own, other = ("torch", "Keras") if a else ("Keras", "torch")
        text = f"{work.label} in {own} has {work.what}, which {other} lacks"
        return Mismatch(work.check, work.label.name, text)
    return None


def compare_dtypes(pairing: Pairing) -> Mismatch | None:
    """Finds a step that computes in a type other than float32 in one port alone."""

    def place(trace: Trace, step: Step) -> frozenset[str] | None:
        return pairing.keras_keys(trace, step.nearest) if pairing.complete else None

    for trace in pairing.traces:
        other = pairing.other(trace)
        in_other = {(place(other, step), _dtype(step)) for step in other.steps}
        first_steps = {(place(trace, step), _dtype(step)): step for step in reversed(trace.steps)}
        for (where, dtype), step in reversed(first_steps.items()):
            if dtype != "float32" and (where, dtype) not in in_other:
                ops = {s.op for s in trace.steps if s.call == step.call} - CASTS
                alike = [s for s in other.steps if place(other, s) == where and s.op in ops]
                rival = f"{alike[0]} in {other.framework}" if where and alike else other.framework
                text = f"{step} in {trace.framework} computes in {dtype}, and {rival} does not"
                return Mismatch("layer_type", step.label.name, text)
    return None


def _dtype(step: Step) -> str:
    """Returns the step's floating-point type: the one that its layer declares, or its result's."""
    declared = step.label.dtype if step.label.leaf or not step.op else ""
    actual = "" if step.op in CASTS else step.dtype
    return next((t for t in (declared, actual) if "float" in t and t != "float32"), "float32")


def compare_draws(pairing: Pairing) -> Mismatch | None:
    """A single number is no work. A model may draw one to decide whether to skip a layer."""
    draws = [[draw for draw in trace.draws if draw.numbers.count > 1] for trace in pairing.traces]
    # A mask that is made by hand from uniform numbers does not show its rate.
    rated = all(d.numbers.rate is not None or d.numbers.normal for own in draws for d in own)

    def kind(draw: RandomDraw) -> tuple[bool, float]:
        return draw.numbers.normal, round((draw.numbers.rate or 0) * rated, 5)

    totals = [Counter[tuple[bool, float]](), Counter[tuple[bool, float]]()]
    for total, own in zip(totals, draws, strict=True):
        for draw in own:
            total[kind(draw)] += draw.numbers.count
    if totals[0] == totals[1]:
        return None
    odd = [
        next((d for d in own if d.numbers not in [each.numbers for each in others]), None)
        for own, others in (draws, draws[::-1])
    ]
    text = f"they draw other random numbers: {both(*(draw or 'no further ones' for draw in odd))}"
    return Mismatch("random_draws", next((d.label.name for d in odd if d), ""), text)


def agreements(pairing: Pairing, finding: object = None) -> tuple[tuple[str, float, float], ...]:
    measure = "port_arithmetic", _flops_error(pairing), FLOPS_TOLERANCE
    return () if isinstance(finding, Mismatch) else (measure,)


def _flops_error(pairing: Pairing) -> float:
    a, b = pairing.torch.flops, pairing.keras.flops
    return abs(a - b) / (max(a, b) or 1)


def compare_flops(pairing: Pairing) -> Mismatch | None:
    torch, keras = pairing.traces
    error = _flops_error(pairing)
    per_sample = both(*(f"{trace.flops / len(trace.output):,.0f}" for trace in pairing.traces))
    counts = f"The operations for one sample number {per_sample}"
    if bool(torch.recomputed) != bool(keras.recomputed):
        trace = torch if torch.recomputed else keras
        text = (
            f"{trace.recomputed[0]} runs again in the backward pass, in {trace.framework} alone: "
            f"that is gradient checkpointing. {counts}"
        )
        error = max(error, 2 * FLOPS_TOLERANCE)
        return Mismatch("arithmetic", trace.recomputed[0].name, text, error, FLOPS_TOLERANCE)
    if error <= FLOPS_TOLERANCE:
        return None
    forward = abs(torch.forward_flops - keras.forward_flops) / (torch.forward_flops or 1)
    passes = "forward" if forward > FLOPS_TOLERANCE else "backward"
    text = f"the {passes} passes do different amounts of arithmetic. {counts}"
    return Mismatch("arithmetic", "", text, error, FLOPS_TOLERANCE)


def compare_layers(pairing: Pairing, unpaired: Unpaired | None) -> Mismatch | None:
    """Compares what the layers say of themselves. Values can be equal although that differs, as
    with a bias before BatchNorm or a ReLU6 below 6, and `unpaired` layers have none to compare."""
    counts = [f"{_trained_parameters(trace):,}" for trace in pairing.traces]
    if unpaired and counts[0] != counts[1]:
        text = f"{unpaired.why}, and the parameters number {both(*counts)}"
        return Mismatch("parameters", unpaired.layer, text)
    pairs = pairing.pairs
    for groups, others in pairing.buckets(lambda t: ((g.signature, g) for g in t.groups.values())):
        if unpaired and len(groups) == len(others):
            # Their order is in doubt, so a group differs only if it is like none of the others.
            pairs += [
                (group, other)
                for group, other in zip(groups, others, strict=True)
                if all(differing_facts(group, each, geometry=False) for each in others)
            ]
    for a, b in pairs:
        if not (a.bare or b.bare) and differing_facts(a, b, geometry=False):
            return Mismatch("settings", a.label.name, contrast(a, b))
    x, y = ([s for s in _without_gates(trace) if _family(s, unpaired)] for trace in pairing.traces)
    families = [[_family(step, unpaired) for step in steps] for steps in (x, y)]
    if len(x) == len(y) and sorted(families[0]) != sorted(families[1]):
        at = next(n for n in range(len(x)) if families[0][n] != families[1][n])
        text = f"{both(x[at], y[at])} differ: {families[0][at]} and {families[1][at]}"
        return Mismatch("output", x[at].label.name, text)
    return None


def _trained_parameters(trace: Trace) -> int:
    weights = [each for g in trace.groups.values() if g.trainable for each in g.weights.items()]
    return sum(weight.size for role, weight in weights if role not in ("mean", "variance"))


def _without_gates(trace: Trace) -> list[Step]:
    """Drops steps whose result is multiplied: they may be part of an activation written by hand."""
    gates = {number for step in trace.steps if "mul" in step.op[:4] for number in step.inputs}
    return [step for number, step in enumerate(trace.steps) if number not in gates]


def _family(step: Step, unpaired: Unpaired | None) -> str:
    """Names an activation or a pooling, unless equal values have shown which it is."""
    name = "relu6" if step.op == "hardtanh" else step.op
    if not unpaired:
        return name if name in ("relu", "relu6") else ""
    if "pool" in name:
        return "maximum" if "max" in name else "average"
    return f"{name}{' tanh' * ('tanh' in step.arguments)}" if name in _ACTIVATIONS else ""
