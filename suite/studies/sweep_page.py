"""The report of a sweep: where the winner changes."""

from itertools import pairwise

from suite.report import answer, run_page
from suite.report.page import Page, Section, Table, listed
from suite.results import standing
from suite.results.study import Study


def fill(study: Study, page: Page) -> None:
    ranked = {name: {c.name for c in run.ranking()} for name, run in study.runs.items()}
    rivals = set().union(*ranked.values())
    # To outlast a rival that crashed is not to beat it.
    whole = [name for name in study.runs if rivals and ranked[name] == rivals]
    winners = {name: found for name in whole if (found := standing.winner(study.runs[name]))}
    for (before, old), (after, new) in pairwise(winners.items()):
        if old != new:
            page.answer.append(f"The winner changes from {old} at {before} to {new} at {after}.")
    if winners and not page.answer:
        everyone = all(len(run.contenders) == len(rivals) for run in study.runs.values())
        everywhere = study.complete and len(winners) == len(study.runs)
        where = "in every workload" if everywhere else f"at {listed(list(winners))}"
        scope = "" if everyone else " of those that were ranked"
        page.answer.append(f"{next(iter(winners.values()))} is fastest{scope} {where}.")
    if undecided := [name for name in whole if name not in winners]:
        alone = "Only one contender was ranked" if len(rivals) == 1 else "No clear winner"
        page.answer.append(f"{alone} at {', '.join(undecided)}.")
    if lacking := [name for name in study.runs if name not in whole]:
        page.answer.append(
            f"No winner is named at {', '.join(lacking)}: not all were ranked there."
        )
    rows = [
        [name, winners.get(name, "no clear winner" if name in whole else "not all were ranked")]
        for name in study.runs
    ]
    page.sections.append(
        Section("Sweep", Table(["workload", "fastest"], rows, text_columns=(0, 1)))
    )
    for name, results in study.runs.items():
        sentences = [" ".join(answer.answer(results))]
        page.sections.append(Section(name, run_page.epoch_times(results).table, sentences))
