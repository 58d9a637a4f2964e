"""Says how two runs of steps without weights differ, by the torch functions that both end in."""

from collections.abc import Sequence

from suite.models.inspect.graph import CASTS, REARRANGING, Step, Trace, both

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


def _telling(strays: Sequence[Step], trace: Trace) -> list[Step]:
    """One step for each layer without inner layers, and for each function outside those."""
    found: dict[object, Step] = {}
    for step in strays:
        if step.label.leaf and step.call not in found:
            own = [each for each in trace.steps if each.call == step.call]
            main = [each for each in own if activation(each) or pooling(each)]
            found[step.call] = main[0] if len(main) == 1 else step
        elif not step.label.leaf and (not found or step.op not in REARRANGING | CASTS):
            found[id(step)] = step
    steps = list(found.values())
    return steps[:1] + [step for step in steps[1:] if step.op not in REARRANGING | CASTS | {"pad"}]


def _kind(step: Step) -> str:
    """Without its arguments, which the two frameworks spell differently."""
    return pooling(step) or step.op


def explain(
    here: Sequence[Step], there: Sequence[Step], ours: Trace, theirs: Trace
) -> tuple[str, str]:
    """The layer to blame and the cause, from the steps whose values the other port lacks."""
    here, there = _telling(here, ours), _telling(there, theirs)
    kinds = [list(map(_kind, steps)) for steps in (here, there)]
    if not there or (len(here) > len(there) and kinds[0][-len(there) :] == kinds[1]):
        return _alone(here[0], ours, "torch", "Keras")
    if not here or (len(there) > len(here) and kinds[1][-len(here) :] == kinds[0]):
        return _alone(there[0], theirs, "Keras", "torch")
    a, b = here[0], there[0]
    if kinds[0][0] != kinds[1][0] and sorted(kinds[0]) == sorted(kinds[1]):
        return a.label.name, f"{both(a, b)} come first: the same steps are in another order"
    return a.label.name, contrast(a, b)


def _alone(step: Step, trace: Trace, api: str, other: str) -> tuple[str, str]:
    after = trace.latest(step.units)
    return step.label.name, f"{step} in {api}, after {after}, has no counterpart in {other}"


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
