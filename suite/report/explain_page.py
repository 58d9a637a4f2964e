"""The report of `explain`: an answer, and then the contenders' steps side by side."""

from collections.abc import Sequence
from dataclasses import replace

from suite.contract.profile import LOSS, PHASES, UNKNOWN
from suite.report import answer, why
from suite.report.page import Page, Section, Table, listed, rounded
from suite.results.breakdown import Breakdown, Breakdowns, break_down, part_row
from suite.results.schema import Results
from suite.results.study import Study

#: The terminal shows so many layers, and names of up to so many characters above a column.
_LAYERS_SHOWN, _LONGEST_HEADER = 10, 18
#: A contender gets a note if the profiler makes its step this many times as long.
_DISTORTED = 1.2


def fill_explain(study: Study, page: Page) -> None:
    for run in study.runs.values():
        for role, part in run.answers().items():
            if part.ranking():
                _fill_answer(study, run, part, role, page)
        missed = [f"{c.name} {path.what}." for c in run.ranking() for path in why.missed_paths(c)]
        if missed:
            page.sections.append(Section("Fast paths that were not taken", notes=missed))
        if traces := [contender.trace for contender in run.contenders if contender.trace]:
            note = f"Perfetto opens these files in the subfolder steps: {', '.join(traces)}."
            page.sections.append(Section("Traces", notes=[note]))


def _fill_answer(study: Study, run: Results, part: Results, role: str, page: Page) -> None:
    breakdowns, prefix = break_down(part), f"{role.capitalize()}: " if role else ""
    explanations = why.explanations(run, part, breakdowns, study.races)
    first, *others = [each.text for each in explanations] or [_no_cause(part)]
    page.answer.append(prefix + first)
    sections = [Section("Other gaps", notes=others)] if others else []
    if columns := list(breakdowns.contenders.values()):
        layers = _by_layer(part, breakdowns, {each.row for each in explanations if each.row})
        sections += [_by_phase(columns), _by_kind(columns), *layers]
    for section in sections:
        title = f"{section.title}, {role}" if role else section.title
        page.sections.append(replace(section, title=title))
    page.warnings += [
        f"The profiler made {each.contender.name}'s step {each.profiled_s / each.step_s:.1f} times "
        "as long, so its framework overhead may be overstated."
        for each in columns
        if not each.on_gpu and each.profiled_s > _DISTORTED * each.step_s
    ]


def _no_cause(results: Results) -> str:
    if len(results.ranking()) < 2:
        return f"Only {results.ranking()[0].name} was ranked, so there is no gap to explain."
    tied = all(pair.verdict == "tied" for pair in results.comparisons)
    more = "add --resume --max-minutes 10" if results.may_stop_early else "give more --rounds"
    advice = "" if tied else f" For narrower intervals, {more}."
    return f"{answer.answer(results)[0]} So no cause is named.{advice}"


def _milliseconds(seconds: float) -> str:
    if not seconds:
        return "-"
    return rounded(1e3 * seconds) if seconds >= 1e-4 else f"{1e3 * seconds:.3f}"


def _table(first: str, columns: Sequence[Breakdown], rows: list[list[str]]) -> Table:
    return Table([first, *map(_header, columns, range(1, len(columns) + 1))], rows)


def _header(column: Breakdown, number: int) -> str:
    name = column.contender.name
    return name if len(name) <= _LONGEST_HEADER else f"{name.partition(':')[0][:12]} ({number})"


def _by_phase(columns: Sequence[Breakdown]) -> Section:
    times = [column.mean(lambda entry: entry.phase) for column in columns]
    phases = [phase for phase in PHASES if phase == UNKNOWN or any(own[phase] for own in times)]
    rows = [[phase, *(_milliseconds(own[phase]) for own in times)] for phase in phases]
    rows.append(["step", *(_milliseconds(column.step_s) for column in columns)])
    rows.append(["step under the profiler", *(_milliseconds(c.profiled_s) for c in columns)])
    notes = [
        "Kernels keep their profiled times, and the rest of the timed step is overhead or waiting."
        if columns[0].on_gpu
        else "Rows are scaled from the profiled step to the step that was timed without a profiler."
    ]
    headers = [(_header(c, number), c.contender.name) for number, c in enumerate(columns, 1)]
    notes += [f"{short} is {name}." for short, name in headers if short != name]
    return Section("Milliseconds a step, by phase", _table("phase", columns, rows), notes)


def _by_kind(columns: Sequence[Breakdown]) -> Section:
    times = [column.mean(lambda entry: entry.kind) for column in columns]
    kinds = sorted(set().union(*times), key=lambda kind: -max(own[kind] for own in times))
    rows = [[kind, *(_milliseconds(own[kind]) for own in times)] for kind in kinds]
    return Section("By kind of operation", _table("kind", columns, rows))


def _by_layer(results: Results, breakdowns: Breakdowns, named: set[str]) -> list[Section]:
    """The slowest layers are shown, and those that an explanation has `named`."""
    columns, flops = list(breakdowns.contenders.values()), breakdowns.flops
    order = {row: number for number, row in enumerate(flops)}
    times = [
        column.mean(
            lambda entry: tuple(
                sorted(entry.rows, key=lambda row: (order.get(row, len(order)), row))
            )
        )
        for column in columns
    ]
    parts = [(part_row(part),) for part in (LOSS, *PHASES)]
    parts = [part for part in parts if any(own[part] for own in times)]
    layers = sorted(
        {row for own in times for row in own if own[row]} - {*parts},
        key=lambda rows: (order.get(rows[0], -1), rows),
    )
    samples = results.workload.data.samples / results.workload.steps

    def cells(group: tuple[str, ...]) -> list[str]:
        work = flops.get(group[0], 0) * samples / 1e9 if len(group) == 1 else 0
        ceiling = results.ceiling_gflops if work else None
        shares = (
            f" ({work / own[group] / ceiling:.0%})" if ceiling and own[group] else ""
            for own in times
        )
        return [
            " + ".join(map(breakdowns.title, group)),
            *(_milliseconds(own[group]) + share for own, share in zip(times, shares, strict=True)),
        ]

    slowest = sorted(layers, key=lambda group: -max(own[group] for own in times))
    rest = [group for group in slowest[_LAYERS_SHOWN:] if named.isdisjoint(group)]
    rows = [cells(group) for group in slowest if group not in rest]
    if rest:
        sums = (sum(own[group] for group in rest) for own in times)
        rows.append([f"{len(rest)} more", *map(_milliseconds, sums)])
    notes = ["A layer that another port lacks is counted with the one before it."]
    if results.ceiling_gflops:
        ceiling = f"{rounded(results.ceiling_gflops)} GFLOP/s"
        notes.append(f"In brackets is the layer's share of the ceiling, which is {ceiling}.")
    if any(len(group) > 1 for group in layers):
        notes.append("Layers that a compiler fused share a row.")
    if without := [column.contender.name for column in columns if not column.has_layers]:
        notes.append(f"The profiler cannot see the layers of {listed(without)}.")
    sections = [
        Section("By layer", _table("layer", columns, [*rows, *map(cells, parts)]), notes, main=True)
    ]
    if rest:
        table = _table("layer", columns, [*map(cells, layers + parts)])
        sections.append(Section("Every layer, in order", table, detail=True))
    return sections
