"""Where the marks of each chart go, in percent. The template draws them.

Labels stay HTML text, so that they wrap on a phone where a picture's would shrink or clip.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from matplotlib.ticker import MaxNLocator

from suite.contract.registry import BUILT_IN
from suite.report.page import interval, ratio, seconds
from suite.report.run_page import FEW_PAIRS, timed
from suite.results import scaling
from suite.results.schema import ContenderResult, Results
from suite.text import format_bytes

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
    label: str
    value: str
    colour: int
    centre: float
    span: tuple[float, float] | None = None
    dots: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Line:
    label: str
    colour: int
    dashes: str
    points: str


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    rows: list[Row] = field(default_factory=list)
    bars: bool = False
    y: Axis | None = None
    lines: list[Line] = field(default_factory=list)


def colour(contender: ContenderResult) -> int:
    """One for each implementation, and a last one for any that this release does not know."""
    name = contender.implementation
    return BUILT_IN.index(name) if name in BUILT_IN else len(BUILT_IN)


def charts(results: Results) -> list[Chart]:
    if not timed(results):
        return []
    found = (
        _scaling(results),
        _epochs(results),
        _ratios(results),
        _job(results),
        _memory(results),
        _loss(results),
    )
    return [chart for chart in found if chart.rows or chart.lines]


def _scaling(results: Results) -> Chart:
    steps = scaling.steps(results)
    ends = [min(s.speedup.high or 0, 2 * s.factor) for s in steps]
    x = Axis.covering([*ends, *(v for s in steps for v in (s.factor, s.speedup.ratio))])
    rows = [
        Row(
            f"{scaling.plain_name(s.scaled)}, {s.base.replicas} to {s.scaled.replicas} replicas",
            f"{ratio(p.ratio)} ({interval(p.low, p.high)})",
            colour(s.scaled),
            x.at(p.ratio),
            (x.at(p.low), x.at(p.high)) if p.low and p.high else None,
        )
        for s in steps
        for p in [s.speedup]
    ]
    return Chart(
        "Scaling", "Speed-up, with its 95% interval. Below 1, replicas slow it down.", x, rows
    )


def _epochs(results: Results) -> Chart:
    times = [t.median_s for c in timed(results) for t in c.trials]
    highs = [c.epoch_s.high for c in timed(results) if c.epoch_s and c.epoch_s.high]
    x, rows = Axis.covering([*times, *(min(high, 2 * max(times)) for high in highs)]), []
    for c in timed(results):
        assert c.epoch_s is not None
        span = (
            (x.at(c.epoch_s.low), x.at(c.epoch_s.high))
            if c.epoch_s.low and c.epoch_s.high
            else None
        )
        dots = [x.at(trial.median_s) for trial in c.trials]
        rows.append(Row(c.name, seconds(c.seconds), colour(c), x.at(c.seconds), span, dots))
    caption = "Seconds an epoch. A dot is one process; the band is the 95% interval."
    return Chart("Epoch time", caption, x, rows)


def _ratios(results: Results) -> Chart:
    pairs = [found.faster_first() for found in results.comparisons]
    if len(pairs) > FEW_PAIRS and not results.baseline and results.ranking():
        pairs = [pair for pair in pairs if results.ranking()[0].name in (pair.a, pair.b)]
    x = Axis.around_one([1, *(v for p in pairs for v in (p.ratio, p.low, p.high) if v)])
    rows = [
        Row(
            f"{pair.a} against {pair.b}",
            f"{ratio(p.ratio)} ({interval(p.low, p.high)}), {pair.verdict}",
            colour(results.contender(pair.a)),
            x.at(p.ratio),
            (x.at(p.low), x.at(p.high)) if p.low and p.high else None,
        )
        for pair in pairs
        for p in [pair.flipped()]
    ]
    return Chart("Ratios", "Times as fast. A band that lies right of 1 means faster.", x, rows)


def _memory(results: Results) -> Chart:
    peaks = [
        (c, label, peak)
        for c in timed(results)
        for key, label in (("peak_rss_bytes", ""), ("peak_device_bytes", ", on the device"))
        if (peak := c.typical(key))
    ]
    x = Axis.covering([peak / 1e6 for _, _, peak in peaks])
    rows = [
        Row(c.name + text, format_bytes(peak), colour(c), x.at(peak / 1e6))
        for c, text, peak in peaks
    ]
    return Chart("Peak memory", "Megabytes.", x, rows, bars=True)


def _curves(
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
    last = max([10, *(2 * (found.break_even_epochs or 0) for found in results.comparisons)])
    curves = [(c, [(epochs, c.job_s(epochs)) for epochs in (1, last)]) for c in timed(results)]
    caption = (
        "Seconds from the start of the process, by number of epochs. It is worked out from the "
        "start-up, the first epoch and the epoch time, and was not timed."
    )
    return _curves("Whole job, projected", caption, curves)


def _loss(results: Results) -> Chart:
    curves = []
    for contender in timed(results):
        epochs = zip(*(trial.loss for trial in contender.trials), strict=False)
        known = ([loss for loss in losses if loss is not None] for losses in epochs)
        points = [(n, statistics.median(losses)) for n, losses in enumerate(known, 1) if losses]
        curves += [(contender, points)] * bool(points)
    return _curves(
        "Training loss", "Mean loss, by epoch. Dropout masks differ by framework.", curves
    )
