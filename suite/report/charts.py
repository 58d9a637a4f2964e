"""Describes the charts of a run. The HTML template draws them.

Labels stay HTML text, so that they wrap on a phone where a picture's would shrink or clip.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from matplotlib.ticker import MaxNLocator

from suite.contract.profile import PHASES
from suite.contract.registry import BUILT_IN
from suite.report.page import ratio_cells, seconds
from suite.report.run_page import has_many_pairs, timed
from suite.results import scaling
from suite.results.breakdown import Breakdown, break_down
from suite.results.schema import Comparison, ContenderResult, Results
from suite.text import format_bytes

#: page.css has so many.
_PART_COLOURS = 8
_DASHES = ("none", "9 5", "2 4", "12 4 2 4", "5 9", "16 4")


@dataclass(frozen=True)
class Axis:
    values: Sequence[float]
    logarithmic: bool = False

    @staticmethod
    def covering(values: Sequence[float], start: float = 0, whole: bool = False) -> "Axis":
        locator = MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole)
        return Axis(list(locator.tick_values(start, max([*values, start + 1e-9]))))

    @staticmethod
    def around_one(values: Sequence[float]) -> "Axis":
        reach = max(max(value, 1 / value) for value in values)
        end = next((step for step in (1.1, 1.25, 1.5, 2, 3, 5) if step >= reach), None)
        end = end or 10 ** math.ceil(math.log10(reach))
        return Axis([1 / end, 1, end], logarithmic=True)

    def at(self, value: float) -> float:
        """Return the position of a value, in percent of the axis."""
        low, high, value = (
            math.log(v) if self.logarithmic else v for v in (self.values[0], self.values[-1], value)
        )
        return round(min(100, max(0, 100 * (value - low) / (high - low))), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [
            (self.at(value), f"{value:.3g}" if value < 1e3 else f"{value:,.0f}")
            for value in self.values
        ]


@dataclass(frozen=True)
class Row:
    """One value along the x axis, with its 95% interval and the single values behind it."""

    label: str
    text: str
    colour: int
    value: float
    low: float | None = None
    high: float | None = None
    dots: Sequence[float] = ()


@dataclass(frozen=True)
class Line:
    label: str
    colour: int
    dashes: str
    points: str


@dataclass(frozen=True)
class Stack:
    """A bar with one part for each entry of its chart's legend."""

    label: str
    text: str
    parts: Sequence[float]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    rows: list[Row] = field(default_factory=list)
    bars: bool = False
    y: Axis | None = None
    lines: list[Line] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    legend: Sequence[str] = ()


def colour(contender: ContenderResult) -> int:
    """Return its implementation's colour. All those that are not built in share the last."""
    name = contender.implementation
    return BUILT_IN.index(name) if name in BUILT_IN else len(BUILT_IN)


def charts(results: Results) -> list[Chart]:
    if not timed(results):
        return []
    candidates = (make(results) for make in (_scaling, _epochs, _ratios, _job, _memory, _loss))
    return [chart for chart in candidates if chart.rows or chart.lines]


def step_charts(results: Results) -> list[Chart]:
    """Return the stacked bars of a run with profiles."""
    if not (steps := list(break_down(results).contenders.values())):
        return []
    return [
        _stacked(
            "A step by phase", steps, [step.mean(lambda e: e.phase) for step in steps], PHASES
        ),
        _stacked("A step by kind of operation", steps, [s.mean(lambda e: e.kind) for s in steps]),
    ]


def _stacked(
    title: str, steps: Sequence[Breakdown], times: list[dict[str, float]], names: Sequence[str] = ()
) -> Chart:
    """Without `names`, the largest parts get a colour each, and the rest share the last."""
    largest = sorted(set().union(*times), key=lambda name: -max(own[name] for own in times))
    shown = names or largest[: _PART_COLOURS - 1]
    stacks = []
    for step, own in zip(steps, times, strict=True):
        parts = [own[name] for name in shown] + [sum(own[n] for n in largest if n not in shown)]
        stacks.append(Stack(step.contender.name, seconds(step.step_s), [1e3 * s for s in parts]))
    legend = [*shown, *(["the rest"] if any(stack.parts[-1] for stack in stacks) else [])]
    x = Axis.covering([sum(stack.parts) for stack in stacks])
    return Chart(title, "Milliseconds.", x, stacks=stacks, legend=legend)


def _ratio_row(label: str, contender: ContenderResult, pair: Comparison, suffix: str = "") -> Row:
    value, bounds = ratio_cells(pair)
    text = f"{value} ({bounds}){suffix}"
    return Row(label, text, colour(contender), pair.ratio, pair.low, pair.high)


def _scaling(results: Results) -> Chart:
    rows, extent = [], []
    for step in scaling.steps(results):
        name, speedup = scaling.plain_name(step.scaled), step.speedup
        label = f"{name}, {step.base.replicas} to {step.scaled.replicas} replicas"
        rows.append(_ratio_row(label, step.scaled, speedup))
        extent += [step.factor, speedup.ratio, min(speedup.high or 0, 2 * step.factor)]
    caption = "Speed-up, with its 95% interval. Below 1, replicas slow it down."
    return Chart("Scaling", caption, Axis.covering(extent), rows)


def _epochs(results: Results) -> Chart:
    rows = [
        Row(c.name, seconds(c.seconds), colour(c), c.seconds, e.low, e.high, c.round_times())
        for c in timed(results)
        if (e := c.epoch_s)
    ]
    longest = max(dot for row in rows for dot in row.dots)
    x = Axis.covering([longest, *(min(row.high or 0, 2 * longest) for row in rows)])
    caption = "Seconds an epoch. A dot is one process; the band is the 95% interval."
    return Chart("Epoch time", caption, x, rows)


def _ratios(results: Results) -> Chart:
    pairs = [pair.faster_first() for pair in results.comparisons]
    if has_many_pairs(results) and results.ranking() and not results.has_two_answers:
        pairs = [pair for pair in pairs if results.ranking()[0].name in (pair.a, pair.b)]
    x = Axis.around_one([1, *(v for p in pairs for v in (p.ratio, p.low, p.high) if v)])
    rows = [
        _ratio_row(f"{p.a} against {p.b}", results.contender(p.a), p.flipped(), f", {p.verdict}")
        for p in pairs
    ]
    return Chart("Ratios", "Times as fast. A band that lies right of 1 means faster.", x, rows)


def _memory(results: Results) -> Chart:
    rows = [
        Row(contender.name + where, format_bytes(peak), colour(contender), peak / 1e6)
        for contender in timed(results)
        for peak, where in (
            (contender.memory_bytes, ""),
            (contender.median_of("peak_device_bytes"), ", on the device"),
        )
        if peak
    ]
    x = Axis.covering([row.value for row in rows])
    return Chart("Peak memory", "Megabytes.", x, rows, bars=True)


def _line_chart(
    title: str, caption: str, curves: list[tuple[ContenderResult, list[tuple[int, float]]]]
) -> Chart:
    x = Axis.covering([epoch for _, points in curves for epoch, _ in points], whole=True)
    y = Axis.covering([value for _, points in curves for _, value in points])
    lines: list[Line] = []
    for contender, points in curves:
        same = sum(line.colour == colour(contender) for line in lines)
        path = " ".join(f"{x.at(epoch)},{100 - y.at(value):.2f}" for epoch, value in points)
        lines.append(Line(contender.name, colour(contender), _DASHES[same % len(_DASHES)], path))
    return Chart(title, caption, x, y=y, lines=lines)


def _job(results: Results) -> Chart:
    last = max([10, *(2 * (pair.break_even_epochs or 0) for pair in results.comparisons)])
    curves = [(c, [(epochs, c.job_s(epochs)) for epochs in (1, last)]) for c in timed(results)]
    caption = (
        "Seconds from the start of the process, by number of epochs. It is worked out from the "
        "start-up, the first epoch and the epoch time, and was not timed."
    )
    return _line_chart("Whole job, projected", caption, curves)


def _loss(results: Results) -> Chart:
    curves = []
    for contender in timed(results):
        epochs = zip(*(trial.loss for trial in contender.trials), strict=False)
        known = ([loss for loss in losses if loss is not None] for losses in epochs)
        points = [(n, statistics.median(losses)) for n, losses in enumerate(known, 1) if losses]
        if points:
            curves.append((contender, points))
    caption = "Mean loss, by epoch. Dropout masks differ by framework."
    return _line_chart("Training loss", caption, curves)
