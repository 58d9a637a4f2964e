"""The sections on tuning: what it gains, what to change in one's own code, and the races."""

import math
from collections.abc import Sequence

from suite.report.page import Section, Table, listed, ratio, ratio_cells, seconds
from suite.results.schema import Comparison, ContenderResult, Results, SearchStep
from suite.text import counted

Gain = tuple[ContenderResult, ContenderResult, Comparison]


def _gains(results: Results) -> list[Gain]:
    """Return each tuned contender that was timed beside its stock one, with their comparison."""
    return [
        (results.contender(pair.b), tuned, pair)
        for tuned in results.ranking()
        if tuned.choice and (pair := results.comparison(tuned.name, tuned.stock_name))
    ]


def alerts(results: Results) -> list[str]:
    return [
        f"MISTUNED: {tuned.name} is slower than {stock.name}, so it is not at its best. The next "
        "run searches again."
        for stock, tuned, pair in _gains(results)
        if pair.verdict == "slower"
        and {*tuned.name.partition(":")[2].split(",")} <= {"tuned", "script"}
    ]


def gains_sentence(results: Results) -> list[str]:
    gains = _gains(results) if results.has_two_answers else []
    faster = [f"{p.b} {ratio(1 / p.ratio)}" for *_, p in gains if p.verdict == "faster"]
    sentences = (
        [f"Tuning makes {listed([f'{each} times' for each in faster])} as fast."] if faster else []
    )
    if others := [p.b for *_, p in gains if p.verdict != "faster"]:
        sentences.append(f"Tuning is not shown to help {' or '.join(others)}.")
    return [" ".join(sentences)] if sentences else []


def _epochs_to_pay(stock: ContenderResult, tuned: ContenderResult, pair: Comparison) -> int | None:
    """Trials may find compiled code on disk, so the race's warm-up counts if it took longer."""
    gain_s = stock.seconds * (1 - pair.ratio)
    if pair.verdict != "faster" or not tuned.choice:
        return None
    stock_s = sum(step.warm_up_s for step in tuned.choice.steps if step.change == "stock")
    kept = [s for s in tuned.choice.steps if s.outcome == "kept" and s.change != "stock"]
    in_race_s = kept[-1].warm_up_s - stock_s if kept else 0
    ours_s, stock_s = ((c.median_of("first_epoch_s") or 0) - c.seconds for c in (tuned, stock))
    return max(1, math.ceil(max(in_race_s, ours_s - stock_s) / gain_s))


def gains(results: Results) -> Section:
    rows, notes = [], []
    for stock, tuned, pair in _gains(results):
        epochs = _epochs_to_pay(stock, tuned, pair)
        pays = counted(epochs, "epoch") if epochs else "-"
        rows.append([stock.name, *ratio_cells(pair.flipped()), pair.verdict, pays])
    if any(row[-1] != "-" for row in rows):
        notes.append(
            "The last column estimates when the gain has made up for a slower first epoch, "
            "which includes any compilation."
        )
    headers = ["tuning", "times as fast", "95% interval", "verdict", "pays after"]
    return Section("What tuning gains", Table(headers, rows), notes)


def mistuned(results: Results) -> list[ContenderResult]:
    return [tuned for _, tuned, pair in _gains(results) if pair.verdict == "slower"]


def advice(results: Results) -> list[Section]:
    notes = []
    for contender in results.ranking():
        if contender.choice and contender not in mistuned(results):
            changes = "; ".join(contender.advice) or "no faster options were found"
            script = f" See {contender.script}." if contender.script else ""
            notes.append(f"{contender.name}: {changes}.{script}")
    return [Section("What to change in your code", notes=notes)] if notes else []


def search(title: str, steps: Sequence[SearchStep], detail: bool = False) -> Section:
    rows = [
        [s.change, seconds(s.epoch_s), f"{ratio(s.speedup)}x" if s.speedup else "-", s.outcome]
        for s in steps
    ]
    table = Table(["change", "epoch", "speed", "outcome"], rows, text_columns=(0, 3))
    note = "A short trial each, against the best before it: hints, not results."
    return Section(title, table, [note], detail)


def races(results: Results) -> list[Section]:
    return [
        search(
            f"{c.name}: {'an earlier' if c.choice.remembered else 'the'} race", c.choice.steps, True
        )
        for c in results.contenders
        if c.choice
    ]
