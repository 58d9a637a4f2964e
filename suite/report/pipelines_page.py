"""The report of `pipelines`: what loading costs, and which change recovers it."""

import statistics

from suite.report.page import Page, Section, Table, percent, ratio_cells, seconds
from suite.results.schema import Comparison, ContenderResult, Results
from suite.results.study import Study


def fill_pipelines(study: Study, page: Page) -> None:
    if augment := next((run.workload.augment for run in study.runs.values()), None):
        page.answer.append(f"Every pipeline also augments its images, by {' and '.join(augment)}.")
    for name, results in study.runs.items():
        page.sections.append(_section(name, results))
        if results.ranking():
            page.answer.append(f"{name}: {_sentence(results)}")


def _section(name: str, results: Results) -> Section:
    rows = [_row(results, contender) for contender in results.ranking()]
    if results.workload.load_only:
        table = Table(["pipeline", "alone", "time ratio", "95% interval", "verdict"], rows)
        note = "Nothing was trained, so these times do not say what loading costs an epoch."
        return Section(name, table, [note])
    table = Table(["pipeline", "alone", "training", "cost", "95% interval", "verdict"], rows)
    note = "The cost is the share of its epoch that a pipeline loses against the baseline."
    return Section(name, table.without_empty("alone"), [note])


def _name(contender: ContenderResult) -> str:
    return contender.role or contender.name


def _cost(pair: Comparison, load_only: bool) -> tuple[str, str]:
    """Return the share of an epoch that is lost (without training, the ratio) and its interval."""
    if load_only:
        return ratio_cells(pair)
    if not (pair.low and pair.high):
        return percent(1 - 1 / pair.ratio), "none"
    bounds = f"{percent(1 - 1 / pair.low)} to {percent(1 - 1 / pair.high)}"
    return percent(1 - 1 / pair.ratio), bounds if pair.low > 0.1 else "too wide"


def _row(results: Results, contender: ContenderResult) -> list[str]:
    load_only = results.workload.load_only
    loads = contender.load_by_round().values()
    alone_s = statistics.geometric_mean(loads) if loads else None
    times = [contender.seconds] if load_only else [alone_s, contender.seconds]
    row = [_name(contender), *map(seconds, times)]
    if pair := results.comparison(contender.name, results.baseline or ""):
        return [*row, *_cost(pair, load_only), pair.verdict]
    return [*row, "-", "-", "baseline" if contender.name == results.baseline else "-"]


def _baseline_standing(against: list[Comparison]) -> str:
    verdicts = [pair.verdict for pair in against]
    if "faster" in verdicts:
        return "does not win"
    beaten = verdicts.count("slower")
    if beaten == len(verdicts):
        return "is faster than every other pipeline"
    return f"is shown to beat {beaten} of the {len(verdicts)} others, and none is shown to beat it"


def _sentence(results: Results) -> str:
    against = [c.flipped() if c.a == results.baseline else c for c in results.comparisons]
    if not any(pair.low for pair in against):
        return "no pipeline has the two rounds beside the baseline that an interval needs."
    baseline = _name(results.contender(against[0].b))
    load_only = results.workload.load_only
    slower = [pair for pair in against if pair.verdict == "slower"]
    worst = max(slower or against, key=lambda pair: pair.ratio)
    name = _name(results.contender(worst.a))
    cost, bounds = _cost(worst, load_only)
    text = "" if slower else f"no pipeline is shown to be slower than {baseline}; "
    if load_only:
        takes = "takes" if slower else "may take"
        text += f"loading alone, {name} {takes} {cost} times as long as {baseline}"
    else:
        loses = "loses" if slower else "may lose"
        text += f"{name} {loses} {cost} of its epoch against {baseline}"
    text += f" (95% interval {bounds})."
    if faster := [pair for pair in against if pair.verdict == "faster"]:
        best = min(faster, key=lambda pair: pair.ratio)
        text += f" pipeline={_name(results.contender(best.a))} is faster than {baseline}."
    if results.workload.augment:
        text += f" With augmentation, {baseline} {_baseline_standing(against)}."
    return text
