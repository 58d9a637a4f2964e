"""Differences in work that leave the values as they are, or nearly so."""

from collections import defaultdict

from suite.contract.code_model import Mismatch
from suite.models.inspect import operations
from suite.models.inspect.graph import CASTS, Label, Step, Trace, Unit, Unpaired, both
from suite.models.inspect.layer_differences import compare_settings
from suite.models.inspect.pairing import Pairing
from suite.models.inspect.port import Addition

#: Equal models give equal counts. This allows for the products that one may do elementwise.
ARITHMETIC = 0.01
_CAPPED = ("relu6", "hardtanh")
_APIS = ("torch", "Keras")


def compare_additions(
    here: list[Addition], there: list[Addition], ours: Trace, theirs: Trace, pairing: Pairing
) -> Mismatch | None:
    if any(a.portable for a in here) and any(a.portable for a in there):
        here, there = [], [addition for addition in there if not addition.portable]
    if here:
        text = f"{here[0].label} in torch has {here[0].what}, which Keras lacks"
        return Mismatch(here[0].check, here[0].label.name, text)
    for addition in there:
        partners = {theirs.units[b].label.place: ours.units[a] for a, b in pairing.partners.items()}
        partner = partners.get(addition.label.place)
        lacking = f"{partner} in torch" if partner else "torch"
        text = f"{addition.label} in Keras has {addition.what}, which {lacking} lacks"
        return Mismatch(addition.check, addition.label.name, text)
    return None


def compare_types(ours: Trace, theirs: Trace, pairing: Pairing) -> Mismatch | None:
    traces = ours, theirs

    def place(side: int, step: Step) -> object:
        return pairing.complete and (step.units if side else pairing.mapped(step.units))

    def type_of(step: Step) -> str:
        declared = step.label.leaf or not step.op
        types = [step.label.dtype * declared, step.dtype * (step.op not in CASTS)]
        return next((each for each in types if "float" in each and each != "float32"), "float32")

    unusual = [
        {(place(side, step), type_of(step)): step for step in reversed(trace.steps)}
        for side, trace in enumerate(traces)
    ]
    for side in (0, 1):
        for (where, dtype), step in reversed(unusual[side].items()):
            if dtype != "float32" and (where, dtype) not in unusual[1 - side]:
                others = [s for s in traces[1 - side].steps if place(1 - side, s) == where]
                ops = {s.op for s in traces[side].steps if s.call == step.call} - CASTS
                other = next((s for s in others if where and s.op in ops), None)
                rival = f"{other} in {_APIS[1 - side]}" if other else _APIS[1 - side]
                text = f"{step} in {_APIS[side]} computes in {dtype}, and {rival} does not"
                return Mismatch("layer_type", step.label.name, text)
    return None


def compare_ceilings(ours: Trace, theirs: Trace, pairing: Pairing) -> Mismatch | None:
    """ReLU6 equals ReLU until a value exceeds 6, which none in the batch may do."""
    places: dict[object, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
    for side, trace in enumerate((ours, theirs)):
        for step in trace.steps if pairing.complete else ():
            if step.op == "relu" or step.op in _CAPPED:
                places[step.units if side else pairing.mapped(step.units)][side].append(step)
    for here, there in places.values():
        capped = [[step for step in steps if step.op in _CAPPED] for steps in (here, there)]
        if len(here) == len(there) and len(capped[0]) != len(capped[1]):
            a, b = (capped[0] or here)[0], (capped[1] or there)[0]
            return Mismatch("output", a.label.name, operations.contrast(a, b))
    return None


def arithmetic_error(ours: Trace, theirs: Trace) -> float:
    return abs(ours.flops - theirs.flops) / (max(ours.flops, theirs.flops) or 1)


def compare_arithmetic(ours: Trace, theirs: Trace, pairing: Pairing) -> Mismatch | None:
    totals = ours.flops, theirs.flops
    error = arithmetic_error(ours, theirs)
    each = both(*(f"{total / len(ours.output):,.0f}" for total in totals))
    counts = f"The operations for one sample number {each}"
    if bool(ours.repeated) != bool(theirs.repeated):
        label: Label = (ours.repeated or theirs.repeated)[0]
        text = (
            f"{label} runs again in the backward pass, in {_APIS[not ours.repeated]} alone: that "
            f"is gradient checkpointing. {counts}"
        )
        return Mismatch("arithmetic", label.name, text, max(error, 2 * ARITHMETIC), ARITHMETIC)
    if error <= ARITHMETIC:
        return None
    forward = abs(ours.forward_flops - theirs.forward_flops) / (ours.forward_flops or 1)
    layer, text = "", f"the {'forward' if forward > ARITHMETIC else 'backward'} passes"
    for key, partner in pairing.partners.items():
        a, b = ours.units[key], theirs.units[partner]
        if not layer and a.flops != b.flops and not _has_stages(a, ours) + _has_stages(b, theirs):
            layer, text = a.label.name, both(a, b)
    text = f"{text} do different amounts of arithmetic. {counts}"
    return Mismatch("arithmetic", layer, text, error, ARITHMETIC)


def _has_stages(unit: Unit, trace: Trace) -> bool:
    return f"{unit.label.place}:1" in trace.units


def trained_parameters(trace: Trace) -> int:
    return sum(
        part.size
        for unit in trace.units.values()
        for role, part in unit.parts.items()
        if unit.trainable and role not in ("mean", "variance")
    )


def compare_unpaired(
    ours: Trace, theirs: Trace, pairing: Pairing, why: Unpaired
) -> Mismatch | None:
    """What can be compared although some weights cannot be carried over."""
    counts = trained_parameters(ours), trained_parameters(theirs)
    if counts[0] != counts[1]:
        shown = both(*(f"{count:,}" for count in counts))
        return Mismatch("parameters", why.layer, f"{why.why}, and the parameters number {shown}")
    alike: dict[object, tuple[list[Unit], list[Unit]]] = defaultdict(lambda: ([], []))
    for side, trace in enumerate((ours, theirs)):
        for unit in trace.units.values():
            alike[unit.signature][side].append(unit)
    for here, there in alike.values():
        # Their order is in doubt, so a unit differs only if it is like none of the others.
        for unit in here if len(here) == len(there) else ():
            found = [compare_settings(unit, other) for other in there]
            if all(found):
                return found[here.index(unit)]
    for describe in (operations.activation, lambda s: "pool" in s.op and operations.pooling(s)):
        steps = [list(filter(describe, _not_gates(trace))) for trace in (ours, theirs)]
        kinds = [sorted(map(_family, each)) for each in steps]
        if len(kinds[0]) == len(kinds[1]) and kinds[0] != kinds[1]:
            a, b = next(
                pair for pair in zip(*steps, strict=True) if len(set(map(_family, pair))) > 1
            )
            return Mismatch("output", a.label.name, operations.contrast(a, b))
    return None


def _not_gates(trace: Trace) -> list[Step]:
    """A step whose result is multiplied may be part of an activation that is written by hand."""
    gates = {number for step in trace.steps if "mul" in step.op[:4] for number in step.inputs}
    return [step for number, step in enumerate(trace.steps) if number not in gates]


def _family(step: Step) -> str:
    """Without the arguments, which the two frameworks spell differently, but for GELU's variant."""
    name = operations.pooling(step) or {"hardtanh": "relu6"}.get(step.op, step.op)
    return name + "tanh" * ("tanh" in step.arguments)
