"""Writes the steps that were watched as code, with one module for each update."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from suite.frameworks.codegen import Names, block, literal
from suite.models.lift.watching import NUMBER, SOURCE, Call, Step, path_of

_HEAD = '''import torch


class Update(torch.nn.Module):
    """Computes one loss. `kept` has the batch's arrays, and what earlier updates have left."""

    def __init__(self, model):
        super().__init__()
        self.__dict__["model"] = model  # Its weights belong to the step, and are listed once.
'''
_SAMPLES = 'len(kept["x"])'


class Unliftable(Exception):
    """Its text completes "The step cannot be lifted, because ..."."""


@dataclass
class Written:
    text: str = ""
    left_out: list[str] = field(default_factory=list)


def stages_of(step: Step) -> list[list[Call]]:
    """For each update, the calls that its losses need and no earlier one's did, in their order."""
    stages, taken = [], set[Call]()
    for update in step.updates:
        if not update.losses or not {*update.losses} <= {*step.calls}:
            raise Unliftable("an optimizer gets the gradients of an earlier batch, or none")
        needed = {*update.losses}
        for call in reversed(step.calls):
            if call in needed:
                needed.update(filter(None, [*call.sources, call.after]))
        stages.append([call for call in step.calls if call in needed - taken])
        taken |= needed
    return stages


def write(
    steps: Sequence[Step],
    inputs: Sequence[str],
    frozen: Sequence[str],
    idle: Sequence[str],
    sized: Collection[tuple[Call, int]] = (),
) -> Written:
    """Writes the last step. The others show which of its numbers are the batch's size.

    `frozen` names the weights that no optimizer holds, and `idle` the modules in inference mode.
    If all steps have one size, `sized` has the calls' numbers that are multiples of it.
    """
    all_stages = [*map(stages_of, steps)]
    stages, calls = all_stages[-1], [[c for stage in each for c in stage] for each in all_stages]
    if not stages:
        raise Unliftable("no optimizer takes a step in it")
    _refuse_differences(steps, calls)
    written, names = Written(), Names({"self", "kept", "torch", "slice", "getattr", "len", "float"})
    variables = {call: names.new(call.name) for call in calls[-1]}
    texts = {}
    for alike in zip(*calls, strict=True):
        call, sizes = alike[-1], [step.samples for step in steps]
        if call.obstacle:
            raise Unliftable(call.obstacle + call.line)
        values = zip(*(each.numbers for each in alike), strict=True)
        numbers = [_number(own, sizes, call, written) for own in values]
        for place in (place for each, place in sized if each is call):
            numbers[place] = f"{int(call.numbers[place]) // sizes[-1]} * {_SAMPLES}".removeprefix(
                "1 * "
            )
        texts[call] = _filled(call.text, [variables[each] for each in call.sources], numbers)
    classes = []
    for number, (stage, update) in enumerate(zip(stages, steps[-1].updates, strict=True), 1):
        own = {*stage}
        earlier = {each for call in stage for each in call.sources} | {*update.losses}
        later = {s for rest in stages[number:] for call in rest for s in call.sources}
        later |= {loss for each in steps[-1].updates[number:] for loss in each.losses}
        lines = [f'{name} = kept["_{name}"]' for c, name in variables.items() if c in earlier - own]
        for call in stage:
            line = f"{variables[call]} = {texts[call]}" if call in earlier | later else texts[call]
            lines += [line] if call.tracks_gradients else ["with torch.no_grad():", f"    {line}"]
        lines += [f'kept["_{variables[c]}"] = {variables[c]}' for c in stage if c in later]
        lines.append(f"return {' + '.join(variables[loss] for loss in update.losses)}")
        # A loss that holds a gradient needs one in validation too.
        mode = ["@torch.enable_grad()"] * any("autograd.grad(" in texts[call] for call in stage)
        body = block([*mode, "def forward(self, kept):", *(f"    {line}" for line in lines)], 4)
        classes.append(f"class Update{number}(Update):\n{body}\n")
    written.text = "\n\n".join([_HEAD, *classes, _step_class(len(stages), inputs, frozen, idle)])
    unused = [call for call in steps[-1].calls if call.is_module and call not in variables]
    written.left_out += [f"a call in the step that no loss needs{call.line}" for call in unused]
    return written


def _filled(text: str, sources: Sequence[str], numbers: Sequence[str]) -> str:
    parts = {SOURCE: iter(sources), NUMBER: iter(numbers)}
    return re.sub(f"[{SOURCE}{NUMBER}]", lambda mark: next(parts[mark[0]]), text)


def _refuse_differences(steps: Sequence[Step], calls: Sequence[Sequence[Call]]) -> None:
    def outline(own: Sequence[Call]) -> list[object]:
        places = {call: number for number, call in enumerate(own)}
        return [(c.text, c.tracks_gradients, [places[each] for each in c.sources]) for c in own]

    for step, own in zip(steps, calls, strict=True):
        if [each.optimizer for each in step.updates] != [u.optimizer for u in steps[-1].updates]:
            raise Unliftable("it takes other updates for some batches than for others")
        if outline(own) != outline(calls[-1]):
            pairs = zip(own, outline(own), outline(calls[-1]), strict=False)
            line = next((call.line for call, a, b in pairs if a != b), own[-1].line)
            raise Unliftable(f"its calls, or values that torch did not make, change by batch{line}")


def _number(values: Sequence[float], sizes: Sequence[int], call: Call, written: Written) -> str:
    """Returns the code for a number that each step has given a value."""
    last, size = values[-1], sizes[-1]
    if all(value == last for value in values):
        return literal(last)
    slope = (last - values[0]) / (size - sizes[0] or 1)
    offset = last - slope * size
    candidates = {
        f"{literal(last / size)} * N": lambda n: last / size * n,
        f"{literal(last * size)} / N": lambda n: last * size / n,
    }
    if isinstance(last, int):
        whole = f"{int(slope)} * N + {int(offset)}".removeprefix("1 * ").removesuffix(" + 0")
        candidates = {whole: lambda n: int(slope) * n + int(offset), "N // 2": lambda n: n // 2}
    for code, rule in candidates.items():
        if all(math.isclose(rule(n), value) for n, value in zip(sizes, values, strict=True)):
            return code.replace("N", _SAMPLES)
    if isinstance(last, int) and values[0] == values[1] and size != sizes[0]:
        raise Unliftable(f"a number in it follows the batch's size in an unknown way{call.line}")
    written.left_out.append(f"the change from step to step of a number in the step{call.line}")
    return literal(last)


def _step_class(
    updates: int, inputs: Sequence[str], frozen: Sequence[str], idle: Sequence[str]
) -> str:
    made = ", ".join(f"Update{number}(model)" for number in range(1, updates + 1))
    losses = "[update(kept) for update in self.updates]" if updates > 1 else "self.updates[0](kept)"
    kept = ", ".join(f'"{name}": {name}' for name in inputs)
    lines = [
        "def __init__(self, model):",
        "    super().__init__()",
        "    self.model = model",
        f"    self.updates = torch.nn.ModuleList([{made}])",
        *(f"    {path_of(name)}.requires_grad_(False)" for name in frozen),
        "",
        "def train(self, mode=True):",
        "    super().train(mode)",
        *(f"    {path_of(name)}.eval()" for name in idle),
        "    return self",
        "",
        f"def forward(self, {', '.join(inputs)}):",
        f"    kept = {{{kept}}}",
        f"    return {losses}",
    ]
    return f"class Step(torch.nn.Module):\n{block(lines, 4)}\n"
