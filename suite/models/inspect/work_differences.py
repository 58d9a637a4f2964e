"""Finds differences in work that leave the values as they are, or nearly so."""

from suite.contract.code_model import Mismatch
from suite.models.inspect.graph import CASTS, Step, Trace, WeightGroup
from suite.models.inspect.layer_differences import compare_settings
from suite.models.inspect.op_differences import activation, contrast, pooling
from suite.models.inspect.pairing import Pairing, Unpaired, both
from suite.models.inspect.port import ExtraWork

#: Equal models give equal counts. This allows for the products that one may do elementwise.
FLOPS_TOLERANCE = 0.01
_CAPPED_RELUS = ("relu6", "hardtanh")


def compare_extra_work(a: list[ExtraWork], b: list[ExtraWork], pairing: Pairing) -> Mismatch | None:
    """Finds a regulariser, a constraint or the like that only one port has."""
    if any(each.portable for each in a) and any(each.portable for each in b):
        a, b = [], [each for each in b if not each.portable]
    if a:
        text = f"{a[0].label} in torch has {a[0].what}, which Keras lacks"
        return Mismatch(a[0].check, a[0].label.name, text)
    if b:
        partners = {keras.label.place: f"{torch} in torch" for torch, keras in pairing.pairs}
        lacking = partners.get(b[0].label.place, "torch")
        text = f"{b[0].label} in Keras has {b[0].what}, which {lacking} lacks"
        return Mismatch(b[0].check, b[0].label.name, text)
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


def compare_relu_caps(pairing: Pairing) -> Mismatch | None:
    """Finds a ReLU6 against a ReLU, whose values are equal unless one in the batch exceeds 6."""

    def relus(trace: Trace) -> list[tuple[frozenset[str], Step]]:
        steps = [step for step in trace.steps if step.op in ("relu", *_CAPPED_RELUS)]
        return [(pairing.keras_keys(trace, step.nearest), step) for step in steps]

    if not pairing.complete:
        return None
    for a, b in pairing.buckets(relus):
        a_capped, b_capped = ([s for s in steps if s.op in _CAPPED_RELUS] for steps in (a, b))
        if len(a) == len(b) and len(a_capped) != len(b_capped):
            step, other = (a_capped or a)[0], (b_capped or b)[0]
            return Mismatch("output", step.label.name, contrast(step, other))
    return None


def flops_error(pairing: Pairing) -> float:
    a, b = pairing.torch.flops, pairing.keras.flops
    return abs(a - b) / (max(a, b) or 1)


def compare_flops(pairing: Pairing) -> Mismatch | None:
    torch, keras = pairing.traces
    error = flops_error(pairing)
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
    layer, where = "", f"the {'forward' if forward > FLOPS_TOLERANCE else 'backward'} passes"
    for a, b in pairing.pairs:
        if not layer and a.flops != b.flops and _whole_layer(a, torch) and _whole_layer(b, keras):
            layer, where = a.label.name, both(a, b)
    text = f"{where} do different amounts of arithmetic. {counts}"
    return Mismatch("arithmetic", layer, text, error, FLOPS_TOLERANCE)


def _whole_layer(group: WeightGroup, trace: Trace) -> bool:
    """Whether it is its layer's only group. Otherwise the first has the arithmetic of them all."""
    return f"{group.label.place}:1" not in trace.groups


def compare_despite_unpaired(pairing: Pairing, unpaired: Unpaired) -> Mismatch | None:
    """Compares what can be compared although some weights cannot be carried over."""
    counts = [f"{_trained_parameters(trace):,}" for trace in pairing.traces]
    if counts[0] != counts[1]:
        text = f"{unpaired.why}, and the parameters number {both(*counts)}"
        return Mismatch("parameters", unpaired.layer, text)
    by_signature = pairing.buckets(lambda t: ((g.signature, g) for g in t.groups.values()))
    for groups, others in by_signature:
        for position, group in enumerate(groups):
            # Their order is in doubt, so a group differs only if it is like none of the others.
            if len(groups) == len(others) and all(compare_settings(group, o) for o in others):
                return compare_settings(group, others[position])
    for selects in (activation, lambda step: "pool" in step.op):
        a, b = (list(filter(selects, _without_gates(trace))) for trace in pairing.traces)
        if len(a) == len(b) and sorted(map(_family, a)) != sorted(map(_family, b)):
            x, y = next((x, y) for x, y in zip(a, b, strict=True) if _family(x) != _family(y))
            return Mismatch("output", x.label.name, contrast(x, y))
    return None


def _trained_parameters(trace: Trace) -> int:
    weights = [each for g in trace.groups.values() if g.trainable for each in g.weights.items()]
    return sum(weight.size for role, weight in weights if role not in ("mean", "variance"))


def _without_gates(trace: Trace) -> list[Step]:
    """Drops steps whose result is multiplied: they may be part of an activation written by hand."""
    gates = {number for step in trace.steps if "mul" in step.op[:4] for number in step.inputs}
    return [step for number, step in enumerate(trace.steps) if number not in gates]


def _family(step: Step) -> str:
    """Names a step's function and GELU's variant. Other arguments differ between the frameworks."""
    name = pooling(step) or ("relu6" if step.op == "hardtanh" else step.op)
    return f"{name} tanh" if "tanh" in step.arguments else name
