"""Finds the blocks that a port repeats, so that each is written once and called in a loop.

It works from the innermost calls of the original's layers outwards. Two calls are the same block
if their statements differ only in numbers, which then become the block's arguments. Where the
original has no class for what it repeats, the repetition itself marks the blocks.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from suite.frameworks.codegen import Code, Names
from suite.models.translate.graph import Scope
from suite.models.translate.statements import (
    PART,
    TENSOR,
    Body,
    Part,
    Statement,
    tensor,
    variable_names,
)

#: Its group is a number. The rest matches whatever only looks like one.
_NUMBER = re.compile(r'"[^"]*"|[\x00-\x03]\d+[\x00-\x03]|[A-Za-z_]\w*|(\d+\.?\d*(?:e[-+]?\d+)?)')
_MOST_ARGUMENTS = 8
_LONGEST_PERIOD = 300
#: A repetition that has no class becomes a block only if that saves this many statements.
_LEAST_SAVING = 10
#: Such a class says nothing of what its block does, so the attribute that holds it names it.
_CONTAINERS = ("Sequential", "Functional")
_ARGUMENT_NAMES = {"Dense|Linear": "features", "Conv|Norm": "channels", "Drop|Depth": "rate"}


@dataclass
class Block:
    name: str
    #: The variables of the tensors that it takes, and the type of each number by its name.
    inputs: dict[int, str]
    numbers: dict[str, str]
    statements: list[Statement]
    parts: dict[int, Part]


@dataclass(eq=False)
class BlockCall(Statement):
    block: Any = None
    tensors: Sequence[int] = ()
    numbers: Sequence[str] = ()


class Dialect(Protocol):
    """How a framework spells blocks. Each call gives a statement's text and its part's code."""

    body: Body
    #: What a block's statements put before the name of one of its numbers.
    number_prefix: str

    def block_name(self, kind: str) -> str: ...

    def part_names(self) -> Names: ...

    def spell_call(
        self, name: str, part: Code, tensors: Sequence[Code], numbers: dict[str, Code]
    ) -> tuple[str, str]: ...

    def spell_loop(
        self, call: tuple[str, str], part: Code, x: Code, counts: range, varying: tuple[str, str]
    ) -> tuple[str, str]: ...


class Factoring:
    def __init__(self, dialect: Dialect, reserved: set[str]) -> None:
        self.dialect, self.body, self.reserved = dialect, dialect.body, reserved
        self.blocks: list[Block] = []

    def run(self) -> list[Block]:
        """Leaves in the body what is in no block, and names every part."""
        self.body.statements = _settled(self.body.statements)
        while True:
            self._loop()
            self._factor([found for leaf in self._leaves() for found in self._repeated(leaf)])
            self._loop()
            if not (leaves := [leaf for leaf in self._leaves() if leaf[0].scope]):
                break
            self._factor(leaves)
        self._name([self._parts(self.body.statements)], [""])
        return self.blocks

    def _leaves(self) -> list[list[Statement]]:
        """Returns the statements of each call that has no other calls left in it."""
        runs = [[*run] for _, run in itertools.groupby(self.body.statements, lambda s: s.scope)]
        outer = {run[0].scope[:n] for run in runs for n in range(len(run[0].scope))}
        return [run for run in runs if run[0].scope not in outer]

    def _parts(self, statements: Iterable[Statement]) -> dict[int, Part]:
        return {n: self.body.parts[n] for statement in statements for n in statement.parts}

    def _repeated(self, run: list[Statement]) -> Iterator[list[Statement]]:
        """Gives a scope of its own to each repetition of a sequence of statements."""
        if len(run) < _LEAST_SAVING + 2:
            return
        texts = (PART.sub(lambda m: self.body.parts[int(m[1])].code, s.text) for s in run)
        shapes = [hash(_masked(TENSOR.sub("", text))) for text in texts]
        last_read = {n: place for place, each in enumerate(run) for n in each.reads}
        changes = [0] * (len(run) + 2)
        for place, number in ((place, n) for place, s in enumerate(run) for n in s.targets):
            changes[place + 1] += 1
            changes[last_read.get(number, len(run)) + 1] -= 1
        for start, period, count in _repetitions(shapes, [*itertools.accumulate(changes)]):
            for place in range(start, start + period * count, period):
                scope = (*run[place].scope, Scope("", "Block"))
                for statement in run[place : place + period]:
                    statement.scope = scope
                yield run[place : place + period]

    def _factor(self, runs: list[list[Statement]]) -> None:
        """Replaces the runs that are alike by calls of a block, and ends the scopes of all."""
        everything = self.body.statements
        reads = Counter(n for statement in everything for n in statement.reads)
        uses = Counter(n for statement in everything for n in statement.parts)
        groups: dict[Any, list[_Instance]] = defaultdict(list)
        for run in runs:
            own = Counter(n for statement in run for n in statement.parts)
            parts, name = self._parts(run), run[0].scope[-1].name
            is_one_layer = name and any(part.original == name for part in parts.values())
            if run[1:] and not is_one_layer and all(uses[n] == own[n] for n in own):
                instance = _Instance(run, parts, reads)
                groups[instance.signature].append(instance)
            for statement in run:
                statement.scope = statement.scope[:-1]
        calls: dict[Statement, list[Statement]] = {}
        for group in groups.values():
            for same in _with_few_arguments(group):
                if len(same) > 1 and same[0].outputs and (len(same[0].run) > 2 or len(same) > 3):
                    calls |= self._define(same)
        self.body.statements = [new for old in everything for new in calls.get(old, [old])]

    def _define(self, group: list["_Instance"]) -> dict[Statement, list[Statement]]:
        """Adds the block, and returns what replaces each of its instances' statements."""
        first, inputs, scope = group[0], self.body.inputs, group[0].scope
        holder = re.sub(r"[\d._]+$", "", scope.name).rpartition(".")[2]
        name = self.dialect.block_name(
            (holder or "Block") if scope.type in _CONTAINERS else scope.type
        )
        self._name([each.parts for each in group], [each.scope.name for each in group])
        own = self.dialect.part_names().taken | {part.name for part in first.parts.values()}
        names = Names(own | self.reserved | {block.name for block in self.blocks})
        arguments: dict[tuple[str, ...], str] = {}
        columns = iter(zip(*(each.numbers for each in group), strict=True))

        def with_arguments(text: str, prefix: str) -> str:
            def argument(match: re.Match[str]) -> str:
                if not match[1] or len({*(column := next(columns))}) == 1:
                    return match[0]
                if column not in arguments:
                    arguments[column] = names.new(_argument_name(text[: match.start()]))
                return prefix + arguments[column]

            return _NUMBER.sub(argument, text)

        parts = {n: replace(p, code=with_arguments(p.code, "")) for n, p in first.parts.items()}
        prefix = self.dialect.number_prefix
        statements = [Statement(s.targets, with_arguments(s.text, prefix)) for s in first.run]
        statements.append(
            Statement((), f"return {', '.join(map(str, map(tensor, first.outputs)))}")
        )
        # The tensors that every instance is given come last, and a model's input keeps its name.
        given = sorted(
            zip(*(each.inputs for each in group), strict=True), key=lambda c: len({*c}) == 1
        )
        free = (each for each in variable_names() if each not in inputs or inputs == ["x"])
        variables = {
            c[0]: inputs[c[0]]
            if {*c} == {c[0]} and c[0] < len(inputs) and inputs != ["x"]
            else next(free)
            for c in given
        }
        types = {n: "int" if "".join(c).isdigit() else "float" for c, n in arguments.items()}
        self.blocks.append(block := Block(name, variables, types, statements, parts))
        replaced: dict[Statement, list[Statement]] = {}
        for place, each in enumerate(group):
            tensors, numbers = [c[place] for c in given], [c[place] for c in arguments]
            part = Part(each.scope.name, name, "", inner=[[*each.parts.values()]])
            named = dict(zip(block.numbers, map(Code, numbers), strict=True))
            text, part.code = self.dialect.spell_call(
                name, self.body.part(part), [*map(tensor, tensors)], named
            )
            call = BlockCall(each.outputs, text, each.run[0].scope, False, block, tensors, numbers)
            replaced |= {old: [call] * (old is each.run[0]) for old in each.run}
        return replaced

    def _name(self, instances: Sequence[dict[int, Part]], prefixes: Sequence[str]) -> None:
        """Gives the parts of a block the shortest names that tell them apart in the original."""
        columns = [*zip(*(each.values() for each in instances), strict=True)]
        paths = []
        for column in columns:
            own = {p.original.removeprefix(each) for p, each in zip(column, prefixes, strict=True)}
            paths.append((*filter(None, re.split("[./]", own.pop())),) if len(own) == 1 else ())
        ends = Counter(path[start:] for path in {*paths} for start in range(len(path)))
        names = self.dialect.part_names()
        for column, path in zip(columns, paths, strict=True):
            choices = (path[start:] for start in reversed(range(len(path))))
            end = next((e for e in choices if ends[e] == 1 and not e[0].isdigit()), path)
            says_nothing = all(map(str.isdigit, end))
            name = names.new(column[0].kind.lower() if says_nothing else "_".join(end))
            for part in column:
                part.name = name

    def _loop(self) -> None:
        """Turns each chain of calls of one block into a loop."""
        reads = Counter(n for statement in self.body.statements for n in statement.reads)
        chains: list[list[Any]] = []
        for statement in self.body.statements:
            if chains and _continues(chains[-1], statement, reads):
                chains[-1].append(statement)
            else:
                chains.append([statement])
        self.body.statements = [s for c in chains for s in (self._looped(c) if c[1:] else c)]

    def _looped(self, chain: list[BlockCall]) -> list[Statement]:
        first, block, (result,) = chain[0], chain[0].block, chain[-1].targets
        carried = chain[1].tensors.index(first.targets[0])
        tensors = [tensor(result if n == carried else each) for n, each in enumerate(first.tensors)]
        columns = dict(
            zip(block.numbers, zip(*(c.numbers for c in chain), strict=True), strict=True)
        )
        varying = {name: column for name, column in columns.items() if len({*column}) > 1}
        numbers = {n: Code(f"each_{n}" if n in varying else c[0]) for n, c in columns.items()}
        rows = (
            f"({', '.join(row)})" if row[1:] else row[0]
            for row in zip(*varying.values(), strict=True)
        )
        each = ", ".join(f"each_{name}" for name in varying), f"[{', '.join(rows)}]"
        blocks = [self.body.parts[call.parts[0]] for call in chain]
        stem, number = re.fullmatch(r"(?s)(.*?)(?:[._]?(\d+))?", blocks[0].original).groups()  # type: ignore[union-attr]
        counts = range(start := int(number or 0), start + len(chain))
        loop = Part(stem, block.name, "", inner=[part.inner[0] for part in blocks], first=start)
        part = self.body.part(loop)
        call = self.dialect.spell_call(block.name, part, tensors, numbers)
        text, loop.code = self.dialect.spell_loop(call, part, tensor(result), counts, each)
        texts = tensor(first.tensors[carried]).text, text
        return [Statement((result,), text, first.scope) for text in texts]


class _Instance:
    """The statements of one call, in a form that shows whether another call has the same."""

    def __init__(self, run: list[Statement], parts: dict[int, Part], reads: Counter[int]) -> None:
        self.run, self.parts, self.scope = run, parts, run[0].scope[-1]
        made: dict[int, None] = {}
        self.inputs: dict[int, None] = {}
        for statement in run:
            self.inputs |= dict.fromkeys(n for n in statement.reads if n not in made)
            made |= dict.fromkeys(statement.targets)
        own_reads = Counter(n for statement in run for n in statement.reads)
        self.outputs = tuple(n for n in made if reads[n] > own_reads[n])
        texts = [*(part.code for part in parts.values()), *(statement.text for statement in run)]
        self.numbers = [found for text in texts for found in _NUMBER.findall(text) if found]
        tensors = {n: place for place, n in enumerate(self.inputs | made)}
        places = {n: place for place, n in enumerate(parts)}
        text = TENSOR.sub(lambda m: f"<{tensors[int(m[1])]}>", _masked("\n".join(texts)))
        text = PART.sub(lambda m: f"<<{places[int(m[1])]}>>", text)
        self.signature = self.scope.type, text, tuple(map(tensors.get, self.outputs))


def _masked(text: str) -> str:
    return _NUMBER.sub(lambda match: "#" if match[1] else match[0], text)


def _with_few_arguments(group: list[_Instance]) -> Iterable[list[_Instance]]:
    """If they differ in too many numbers, only those that have the same ones stay together."""
    columns = {*zip(*(each.numbers for each in group), strict=True)}
    if sum(len({*column}) > 1 for column in columns) <= _MOST_ARGUMENTS:
        return [group]
    same = defaultdict(list)
    for each in group:
        same[tuple(each.numbers)].append(each)
    return same.values()


def _argument_name(before: str) -> str:
    if keyword := re.search(r"(\w+)=\(?$", before):
        return keyword[1]
    return next((n for kinds, n in _ARGUMENT_NAMES.items() if re.search(kinds, before)), "size")


def _continues(chain: list[Any], call: Statement, reads: Counter[int]) -> bool:
    """Whether the call takes the chain's result, and otherwise what the chain's calls take."""
    last = chain[-1]
    if not (isinstance(last, BlockCall) and isinstance(call, BlockCall)):
        return False
    if (last.block, last.scope, len(last.targets)) != (call.block, call.scope, 1):
        return False
    changed = [n for n, each in enumerate(call.tensors) if each != chain[0].tensors[n]]
    return [call.tensors[n] for n in changed] == [*last.targets] and reads[last.targets[0]] == 1


def _repetitions(shapes: list[int], alive: list[int]) -> list[tuple[int, int, int]]:
    """Returns the start, the period and the count of each, and cuts where few tensors are alive."""
    found = []
    for period in range(2, min(len(shapes) // 2, _LONGEST_PERIOD) + 1):
        start = 0
        for same, run in itertools.groupby(map(int.__eq__, shapes, shapes[period:])):
            end = start + len([*run])
            if same and end - start >= max(period, _LEAST_SAVING):
                offsets = range(start, min(start + period, end - period + 1))
                first = min(offsets, key=lambda place: alive[place + period])
                found.append((first, period, (end - first) // period + 1))
            start = end
    chosen, taken = [], set[int]()
    for first, period, count in sorted(found, key=lambda each: -each[1] * (each[2] - 1)):
        if taken.isdisjoint(places := range(first, first + period * count)):
            chosen.append((first, period, count))
            taken.update(places)
    return chosen


def _settled(statements: list[Statement]) -> list[Statement]:
    """Moves each statement that floats out of the first block that needs it, if others do too."""
    scopes: dict[int, list[Any]] = defaultdict(list)
    wanted = {}
    for statement in reversed(statements):
        readers = [scope for target in statement.targets for scope in scopes[target]]
        wanted[statement] = _common(readers) if statement.floats and readers else statement.scope
        for number in statement.reads:
            scopes[number].append(wanted[statement])
    settled: list[Statement] = []
    for statement in statements:
        inner, place = statement.scope[: len(wanted[statement]) + 1], len(settled)
        while (
            inner != wanted[statement] and place and settled[place - 1].scope[: len(inner)] == inner
        ):
            place -= 1
        if any(n in statement.reads for later in settled[place:] for n in later.targets):
            place = len(settled)
        else:
            statement.scope = wanted[statement]
        settled.insert(place, statement)
    return settled


def _common(scopes: Sequence[tuple[Scope, ...]]) -> tuple[Scope, ...]:
    levels = zip(*scopes, strict=False)
    return tuple(level[0] for level in itertools.takewhile(lambda each: len({*each}) == 1, levels))
