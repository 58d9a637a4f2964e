"""The reports of studies: sweeps, tuning and claims."""

from itertools import pairwise

from suite.report import answer, pipelines_page, run_page
from suite.report.page import Page, Section, Table, interval, ratio, seconds
from suite.results.schema import Document, Results
from suite.results.study import Study


def page_of(document: Document) -> Page:
    if isinstance(document, Results):
        return run_page.run_page(document)
    assert isinstance(document, Study)
    page = Page(command=document.command)
    if not document.complete:
        page.alerts.append("PARTIAL: this study did not finish. Continue it with --resume.")
    for results in document.runs.values():
        page.alerts += [
            alert for alert in answer.alerts(results) if not alert.startswith("PARTIAL")
        ]
        page.warnings += results.warnings
    page.alerts, page.warnings = (
        list(dict.fromkeys(page.alerts)),
        list(dict.fromkeys(page.warnings)),
    )
    kinds = {"sweep": _sweep, "pipelines": pipelines_page.fill, "tune": _tune, "claims": _claims}
    kinds[document.kind](document, page)
    page.answer = page.answer or ["Nothing has been measured yet."]
    workloads = [f"{name}: {run_page.describe_workload(r)}" for name, r in document.runs.items()]
    machine = run_page.describe_machine(document.machine)
    page.sections.append(Section("Workloads", notes=[*workloads, machine]))
    return page


def _sweep(study: Study, page: Page) -> None:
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


def _tune(study: Study, page: Page) -> None:
    for tuning in study.tuning:
        name, confirmed = tuning.implementation, study.runs.get(tuning.implementation)
        rows = [
            [
                step.change,
                seconds(step.epoch_s),
                f"{ratio(step.speedup)}x" if step.speedup else "-",
                step.outcome,
            ]
            for step in tuning.steps
        ]
        table = Table(["change", "epoch", "speed", "outcome"], rows, words=(0, 3))
        note = "One trial each, against the best before it: hints, not results."
        page.sections.append(Section(f"{name}: search", table, [note]))
        if confirmed is None:
            continue
        for section in (run_page.epoch_times(confirmed), run_page.comparisons(confirmed)):
            page.sections.append(
                Section(
                    f"{name}: fresh trials, {section.title.partition(',')[0].lower()}",
                    section.table,
                )
            )
        if tuning.recommended:
            found = confirmed.comparison(tuning.recommended, confirmed.contenders[0].name)
            gain = answer.speed(found) if found else "nothing else was shown to be faster"
            page.answer.append(f"Use {tuning.recommended} ({gain}).")


def _claims(study: Study, page: Page) -> None:
    page.warnings.append(
        "A claim's intervals are widened for the looks that its rule takes. A run's own table "
        "widens them for all of its pairs, so it can leave the same pair unsettled."
    )
    for claim in study.claims:
        page.answer.append(f"{claim.id}: {claim.verdict}, {claim.reason}.")
        rows = [
            [f.what, ratio(f.ratio), interval(f.low, f.high), f.verdict] for f in claim.evidence
        ]
        table = (
            Table(["times compared", "ratio", "95% interval", "verdict"], rows) if rows else None
        )
        notes = [f"Claim: {claim.claim}", f"Rule: {claim.rule}", f"Source: {claim.source}."]
        page.sections.append(
            Section(f"{claim.id}: {claim.verdict}", table, [*notes, claim.differences])
        )
