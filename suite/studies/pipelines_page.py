"""The report of `pipelines`: what loading costs, and which change recovers it."""

import statistics

from suite.report.page import Page, Section, Table, seconds
from suite.results.schema import Comparison, ContenderResult, Results
from suite.results.study import Study

_HEADERS = ["pipeline", "alone", "training", "cost", "95% interval", "verdict"]


def fill(study: Study, page: Page) -> None:
    for name, results in study.runs.items():
        rows = [_row(results, contender) for contender in results.contenders if contender.ranked]
        note = "The cost is the share of its epoch that a pipeline loses against the baseline."
        page.sections.append(Section(name, Table(_HEADERS, rows), [note]))
        if results.comparisons:
            page.answer.append(f"{name}: {_sentence(results)}")


def _name(contender: ContenderResult) -> str:
    workers = contender.options.get("workers")
    return f"{contender.options.get('pipeline')}" + f",workers={workers}" * bool(workers)


def _alone_s(contender: ContenderResult) -> float | None:
    loads = contender.load_by_round().values()
    return statistics.geometric_mean(loads) if loads else None


def _cost(found: Comparison) -> tuple[str, str]:
    """The share of an epoch that is lost, and its interval. Below 0, it is the faster one."""
    if not (found.low and found.high):
        return f"{1 - 1 / found.ratio:.0%}", "none"
    bounds = f"{1 - 1 / found.low:.0%} to {1 - 1 / found.high:.0%}"
    return f"{1 - 1 / found.ratio:.0%}", bounds if found.low > 0.1 else "too wide"


def _row(results: Results, contender: ContenderResult) -> list[str]:
    times = [_alone_s(contender), contender.seconds]
    row = [_name(contender), *map(seconds, times[::-1] if results.workload.load_only else times)]
    if found := results.comparison(contender.name, results.baseline or ""):
        return [*row, *_cost(found), found.verdict]
    return [*row, "-", "-", "baseline" if contender.name == results.baseline else "-"]


def _sentence(results: Results) -> str:
    against = [c.flipped() if c.a == results.baseline else c for c in results.comparisons]
    baseline = _name(results.contender(against[0].b))
    slower = [found for found in against if found.verdict == "slower"]
    worst = max(slower or against, key=lambda found: found.ratio)
    contender, (cost, bounds) = results.contender(worst.a), _cost(worst)
    if slower:
        text = (
            f"with {_name(contender)}, loading costs {cost} of the epoch (95% interval {bounds}); "
            f"pipeline={baseline} recovers it."
        )
    else:
        text = (
            f"no pipeline is measurably slower than {baseline}. With the slowest, "
            f"{_name(contender)}, loading may cost {cost} of the epoch (95% interval {bounds})."
        )
        if alone_s := _alone_s(contender):
            text += f" Alone, it takes {alone_s / contender.seconds:.0%} of that epoch's time"
            text += f", which is about the most that pipeline={baseline} can recover."
    if faster := [found for found in against if found.verdict == "faster"]:
        best = min(faster, key=lambda found: found.ratio)
        text += f" pipeline={_name(results.contender(best.a))} is faster still than {baseline}."
    return text
