"""The report of `pipelines`: what loading costs, and which change recovers it."""

import statistics

from suite.report.page import Page, Section, Table, interval, percent, ratio, seconds
from suite.results.schema import Comparison, ContenderResult, Results
from suite.results.study import Study


def fill(study: Study, page: Page) -> None:
    if augment := next((run.workload.augment for run in study.runs.values()), None):
        page.answer.append(f"Every pipeline also augments its images, by {' and '.join(augment)}.")
    for name, results in study.runs.items():
        load_only = results.workload.load_only
        alone = load_only or any(map(_alone_s, results.ranking()))
        headers = ["pipeline", *["alone"] * alone]
        headers += ["time ratio"] if load_only else ["training", "cost"]
        rows = [_row(results, contender, alone) for contender in results.ranking()]
        note = (
            "Nothing was trained, so these times do not say what loading costs an epoch."
            if load_only
            else "The cost is the share of its epoch that a pipeline loses against the baseline."
        )
        table = Table([*headers, "95% interval", "verdict"], rows)
        page.sections.append(Section(name, table, [note]))
        if results.ranking():
            page.answer.append(f"{name}: {_sentence(results)}")


def _name(contender: ContenderResult) -> str:
    return contender.role or contender.name


def _alone_s(contender: ContenderResult) -> float | None:
    loads = contender.load_by_round().values()
    return statistics.geometric_mean(loads) if loads else None


def _cost(found: Comparison, load_only: bool) -> tuple[str, str]:
    """The share of an epoch that is lost, and its interval. Without training, the time ratio."""
    if load_only:
        return ratio(found.ratio), interval(found.low, found.high)
    if not (found.low and found.high):
        return percent(1 - 1 / found.ratio), "none"
    bounds = f"{percent(1 - 1 / found.low)} to {percent(1 - 1 / found.high)}"
    return percent(1 - 1 / found.ratio), bounds if found.low > 0.1 else "too wide"


def _row(results: Results, contender: ContenderResult, alone: bool) -> list[str]:
    load_only = results.workload.load_only
    times = [*[_alone_s(contender)] * (alone and not load_only), contender.seconds]
    row = [_name(contender), *map(seconds, times)]
    if found := results.comparison(contender.name, results.baseline or ""):
        return [*row, *_cost(found, load_only), found.verdict]
    return [*row, "-", "-", "baseline" if contender.name == results.baseline else "-"]


def _standing(against: list[Comparison]) -> str:
    """The baseline's."""
    verdicts = [found.verdict for found in against]
    if "faster" in verdicts:
        return "does not win"
    beaten = verdicts.count("slower")
    if beaten == len(verdicts):
        return "is faster than every other pipeline"
    return f"is shown to beat {beaten} of the {len(verdicts)} others, and none is shown to beat it"


def _sentence(results: Results) -> str:
    against = [c.flipped() if c.a == results.baseline else c for c in results.comparisons]
    if not any(found.low for found in against):
        return "no pipeline has the two rounds beside the baseline that an interval needs."
    baseline, load_only = _name(results.contender(against[0].b)), results.workload.load_only
    slower = [found for found in against if found.verdict == "slower"]
    worst = max(slower or against, key=lambda found: found.ratio)
    name, (cost, bounds) = _name(results.contender(worst.a)), _cost(worst, load_only)
    text = "" if slower else f"no pipeline is shown to be slower than {baseline}; "
    if load_only:
        takes = "takes" if slower else "may take"
        text += f"loading alone, {name} {takes} {cost} times as long as {baseline}"
    else:
        loses = "loses" if slower else "may lose"
        text += f"{name} {loses} {cost} of its epoch against {baseline}"
    text += f" (95% interval {bounds})."
    if faster := [found for found in against if found.verdict == "faster"]:
        best = min(faster, key=lambda found: found.ratio)
        text += f" pipeline={_name(results.contender(best.a))} is faster than {baseline}."
    if results.workload.augment:
        text += f" With augmentation, {baseline} {_standing(against)}."
    return text
