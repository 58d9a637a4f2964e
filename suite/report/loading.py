"""What the user's own loading costs, or that the times leave it out."""

import statistics

from suite.report.page import Section, Table, listed, percent, seconds
from suite.results.intervals import geometric_mean
from suite.results.schema import ContenderResult, Estimate, Results

#: These pipelines read something during a timed epoch.
_READING = ("loader", "files")


def _against_own(results: Results, contender: ContenderResult, field: str) -> Estimate | None:
    """Return the time of a variant over that of the loader as it is, paired by trial."""
    ratios = [
        statistics.median(own) / trial.median_s
        for trial in contender.trials
        if (own := getattr(trial, field))
    ]
    return geometric_mean(ratios, len(results.ranking())) if ratios else None


def _saved(ratio: Estimate | None) -> list[str]:
    if not ratio:
        return ["-", "-"]
    if not (ratio.low and ratio.high):
        return [percent(1 - ratio.estimate), "none"]
    bounds = f"{percent(1 - ratio.high)} to {percent(1 - ratio.low)}"
    return [percent(1 - ratio.estimate), bounds if ratio.high < 10 else "too wide"]


def sentences(results: Results) -> list[str]:
    data, ranking = results.workload.data, results.ranking()
    if data.public or results.script or results.workload.load_only or not ranking:
        return []
    without = [c.name for c in ranking if c.options.get("pipeline") not in _READING]
    if len(without) == len(ranking):
        return ["The times leave out your own loading, because the samples were prepared before."]
    texts = [f"Your own loading is left out for {listed(without)}."] if without else []
    if timed := [c for c in ranking if any(trial.preloaded_s for trial in c.trials)]:
        padded = data.loader and data.loader.padded
        texts.insert(
            0, f"The times include your loader{', padded to one shape' if padded else ''}."
        )
        texts += _gain(results, timed[0], "preloaded_s", "Preloading")
        if data.loader and data.loader.spare_workers:
            workers = f"num_workers={data.loader.spare_workers}"
            texts += _gain(results, timed[0], "with_workers_s", f"Setting {workers}")
    return [" ".join(texts)] if texts else []


def _gain(results: Results, contender: ContenderResult, field: str, change: str) -> list[str]:
    if not (ratio := _against_own(results, contender, field)):
        return []
    if not ratio.high or ratio.high >= 1:
        return [f"{change} is not shown to help {contender.name}."]
    share, bounds = _saved(ratio)
    return [f"{change} would save {share} of {contender.name}'s epoch (95% interval {bounds})."]


def sections(results: Results) -> list[Section]:
    if not (loader := results.workload.data.loader):
        return []
    found = []
    for field, title, saving in (
        ("preloaded_s", f"Waiting for your {loader.kind}", "waiting"),
        ("with_workers_s", f"With num_workers={loader.spare_workers}", "saved"),
    ):
        rows = [
            [c.name, seconds(c.seconds), seconds(c.seconds * ratio.estimate), *_saved(ratio)]
            for c in results.ranking()
            if (ratio := _against_own(results, c, field))
        ]
        variant = field.removesuffix("_s").replace("_", " ")
        table = Table(["contender", "epoch", variant, saving, "95% interval"], rows)
        found.append(Section(title, table))
    return found
