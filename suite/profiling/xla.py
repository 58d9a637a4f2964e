"""Finds the layers behind XLA's kernels, in the metadata of the compiled program."""

import functools
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from suite.profiling.scopes import Scopes
from suite.profiling.spans import Span

#: In a fused kernel, the first of these groups that it has decides where it belongs.
_HEAVY = {"convolution", "dot", "reduce-window", "select-and-scatter", "scatter", "custom-call"}
_MOVING = {"broadcast", "bitcast", "reshape", "transpose", "copy", "tuple", "get-tuple-element"}
_FREE = {"parameter", "constant"}
_CONTROL = {"while", "conditional", "call"}
_POOL = "ThreadpoolListener::"
#: How JAX and TensorFlow name what they derive for the backward pass.
BACKWARD = re.compile(r"transpose\(|gradient_tape|gradients/|__backward_|(^|/)AddN")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?(\S+) = .*? ([a-z][\w-]*)\(([^)]*)\)")


@dataclass(frozen=True)
class Instruction:
    name: str
    opcode: str
    #: The name that the framework gave the operation that it comes from.
    source: str
    operands: Sequence[str]
    #: For a fusion, the name of the computation that it runs. For a parameter, its number.
    calls: str = ""
    number: int = 0


@dataclass(frozen=True)
class Event:
    start: float
    end: float
    name: str
    thread: str
    stats: Mapping[str, Any]


def parse_module(text: str) -> dict[str, list[Instruction]]:
    """Read the computations of a module in XLA's text form."""
    computations: dict[str, list[Instruction]] = {}
    for line in text.splitlines():
        if header := re.match(r"(?:ENTRY )?%?(\S+) \(.*{$", line):
            current = computations[header[1]] = []
        elif computations and (found := _INSTRUCTION.match(line)):
            name, opcode, inside = found.groups()
            source = "".join(re.findall(r'op_name="([^"]*)', line)[:1])
            calls = "".join(re.findall(r"calls=%?([^\s,]+)", line)[:1])
            operands = re.findall(r"%([^\s,]+)", inside)
            number = int(inside) if opcode == "parameter" else 0
            current.append(Instruction(name, opcode, source, operands, calls, number))
    return computations


class Program:
    def __init__(self, computations: Mapping[str, Sequence[Instruction]]) -> None:
        self.computations = computations
        self.by_name = {each.name: each for own in computations.values() for each in own}
        #: Where each value goes next, into and out of fusions too.
        self.users: dict[str, list[Instruction]] = defaultdict(list)
        for each in self.by_name.values():
            fused = computations.get(each.calls, ())
            parameters = {p.number: p for p in fused if p.opcode == "parameter"}
            for number, operand in enumerate(each.operands):
                self.users[operand].append(parameters.get(number, each))
            if fused:
                self.users[fused[-1].name].append(each)

    def describe(self, name: str) -> tuple[str, list[str]]:
        """Return what the kernel does, and the sources of the instructions that matter in it."""
        kernel = self.by_name[name]
        working = [
            i for i in self.computations.get(kernel.calls, [kernel]) if i.opcode not in _FREE
        ]
        heavy = [each for each in working if each.opcode in _HEAVY]
        chosen = heavy or [each for each in working if each.opcode not in _MOVING] or working
        sources = [each.source for each in chosen if each.source]
        title = name if not heavy or heavy[0].opcode == "custom-call" else heavy[0].opcode
        return title, sources or [self._next_source(kernel)]

    def _next_source(self, start: Instruction) -> str:
        """When XLA replaces an instruction by several, only the last keeps its metadata."""
        waiting, seen = deque([start]), {start.name}
        while waiting and not waiting[0].source:
            users = [each for each in self.users[waiting.popleft().name] if each.name not in seen]
            seen.update(each.name for each in users)
            waiting += users
        return waiting[0].source if waiting else ""


def kernel_spans(
    events: Iterable[Event], programs: Sequence[tuple[str, Program]], scopes: Scopes
) -> Iterator[Span]:
    @functools.cache
    def describe(module: str, name: str) -> tuple[str, tuple[int, ...], bool, bool]:
        # Programs for batches of several shapes have one name, and might disagree.
        having = (each for own, each in programs if own == module and name in each.by_name)
        found = {_describe(program, module, name, scopes) for program in having}
        return found.pop() if len(found) == 1 else (name, (), False, True)

    for start, end, kernel in _working_times(events):
        yield Span(
            start, end, *describe(str(kernel.stats.get("hlo_module")), str(kernel.stats["hlo_op"]))
        )


def _working_times(events: Iterable[Event]) -> Iterator[tuple[float, float, Event]]:
    """On a CPU, a kernel's event may only hand tasks to a thread pool, where they wait their turn.

    The pool records each task as it is handed in, and as a thread starts and stops it.
    """
    owners: dict[object, Event | None] = {}
    latest: dict[str, Event] = {}
    tasks: dict[str, tuple[float, Event]] = {}
    for event in sorted(events, key=lambda event: event.start):
        thread, is_kernel = event.thread, "hlo_op" in event.stats
        # A thread that finishes a kernel goes straight on to the next ones.
        ends_task = is_kernel or event.name.startswith(("end: ", f"{_POOL}StopRegion"))
        if ends_task and (task := tasks.pop(thread, None)):
            yield task[0], event.start, task[1]
        if is_kernel:
            latest[thread] = event
            yield event.start, event.end, event
        elif event.name == f"{_POOL}Record":
            within = thread in latest and latest[thread].end >= event.start
            owners[event.stats.get("_p")] = (
                latest[thread] if within else tasks.get(thread, (0, None))[1]
            )
        elif event.name == f"{_POOL}StartRegion" and (owner := owners.get(event.stats.get("_c"))):
            tasks[thread] = event.start, owner


def _describe(
    program: Program, module: str, name: str, scopes: Scopes
) -> tuple[str, tuple[int, ...], bool, bool]:
    title, sources = program.describe(name)
    paths = [f"{module}/{source}" for source in sources]
    computes = program.by_name[name].opcode not in _CONTROL
    backward = any(map(BACKWARD.search, paths))
    return re.sub(r"[.\d]+$", "", title), scopes.find_all(paths), backward, computes
