"""The report of a sweep: where the winner changes."""

from itertools import pairwise

from suite.report import answer, run_page
from suite.report.page import Page, Section, Table
from suite.results.study import Study


def fill(study: Study, page: Page) -> None:
    winners = {name: answer.winner(results) for name, results in study.runs.items()}
    decided = [(name, winner) for name, winner in winners.items() if winner]
    for (before, old), (after, new) in pairwise(decided):
        if old != new:
            page.answer.append(f"The winner changes from {old} at {before} to {new} at {after}.")
    if decided and not page.answer:
        scope = "" if len(decided) == len(winners) else " that has a clear winner"
        page.answer.append(f"{decided[0][1]} is fastest in every workload{scope}.")
    if len(decided) < len(winners):
        undecided = [name for name, winner in winners.items() if not winner]
        page.answer.append(f"No clear winner at {', '.join(undecided)}.")
    rows = [[name, winner or "no clear winner"] for name, winner in winners.items()]
    page.sections.append(Section("Sweep", Table(["workload", "fastest"], rows, words=(0, 1))))
    for name, results in study.runs.items():
        page.sections.append(
            Section(name, run_page.epoch_times(results).table, answer.answer(results))
        )
