"""Builds the report of any stored document: that of a run, or that of a kind of study."""

from itertools import pairwise

from suite.report import answer, caveats, run_page
from suite.report.batch_page import fill_largest_batch
from suite.report.explain_page import fill_explain
from suite.report.page import Page, Section, Table, listed, ratio_cells
from suite.report.pipelines_page import fill_pipelines
from suite.report.subject import subject
from suite.report.tuning import advice, search
from suite.results import standing
from suite.results.schema import Document, Results
from suite.results.study import Finding, Study


def page_of(document: Document) -> Page:
    if isinstance(document, Results):
        return run_page.run_page(document)
    assert isinstance(document, Study)
    runs = document.runs
    if document.kind in ("explain", "largest_batch"):  # Its one run needs no name.
        runs = dict(zip([""], runs.values(), strict=False))
    page = Page(
        alerts=_merge({n: caveats.alerts(run, mention_partial=False) for n, run in runs.items()}),
        warnings=_merge({name: caveats.notes(run) for name, run in runs.items()}),
        remarks=_merge({name: caveats.remarks(run) for name, run in runs.items()}),
        command=document.command,
        subject=subject(list(runs.values())),
    )
    if not document.complete:
        place = 1 if any(run.unused_gpu for run in runs.values()) else 0  # GPU UNUSED stays first.
        page.alerts.insert(place, "PARTIAL: this study did not finish. Continue it with --resume.")
    fill = {"sweep": _sweep, "pipelines": fill_pipelines, "tune": _tune, "claims": _claims}
    fill |= {"largest_batch": fill_largest_batch, "explain": fill_explain}
    fill[document.kind](document, page)
    page.answer = page.answer or ["Nothing has been measured yet."]
    workloads = _merge({name: [run_page.describe_workload(run)] for name, run in runs.items()})
    machine = run_page.describe_machine(document.machine)
    page.sections.append(Section("Workloads", notes=[*workloads, machine]))
    return page


def _merge(sentences_by_run: dict[str, list[str]]) -> list[str]:
    """List each sentence once, after the names of its runs unless all of several runs have it."""
    runs: dict[str, list[str]] = {}
    for name, sentences in sentences_by_run.items():
        for sentence in dict.fromkeys(sentences):
            runs.setdefault(sentence, []).append(name)
    return [
        sentence
        if names == [""] or 1 < len(names) == len(sentences_by_run)
        else f"{', '.join(names)}: {sentence}"
        for sentence, names in runs.items()
    ]


def _sweep(study: Study, page: Page) -> None:
    parts = {name: run.answers() for name, run in study.runs.items()}
    columns = {}
    for role in dict.fromkeys(role for own in parts.values() for role in own):
        runs = {name: own[role] for name, own in parts.items() if role in own}
        sentences, columns[role] = _winners(runs, study.complete)
        page.answer += [f"{role.capitalize()}: {' '.join(sentences)}"] if role else sentences
    rows = [
        [name, *(cells.get(name, "not all were ranked") for cells in columns.values())]
        for name in study.runs
    ]
    headers = ["workload", *(f"fastest {role}".strip() for role in columns)]
    page.sections.append(Section("Sweep", Table(headers, rows, text_columns=(0, 1, 2))))
    for name, results in study.runs.items():
        page.sections.append(
            Section(name, run_page.epoch_times(results).table, answer.answers(results))
        )


def _winners(runs: dict[str, Results], complete: bool) -> tuple[list[str], dict[str, str]]:
    """Say who wins each workload, and where the winner changes. Also return the table's cells."""
    sentences = []
    ranked = {name: {c.name for c in run.ranking()} for name, run in runs.items()}
    rivals = set().union(*ranked.values())
    # A workload in which a rival crashed has no winner: to outlast a rival is not to beat it.
    all_ranked = [name for name in runs if rivals and ranked[name] == rivals]
    winners = {name: best for name in all_ranked if (best := standing.winner(runs[name]))}
    for (before, old), (after, new) in pairwise(winners.items()):
        if old != new:
            sentences.append(f"The winner changes from {old} at {before} to {new} at {after}.")
    if winners and not sentences:
        everyone = all(len(run.contenders) == len(rivals) for run in runs.values())
        everywhere = complete and len(winners) == len(runs)
        where = "in every workload" if everywhere else f"at {listed(list(winners))}"
        scope = "" if everyone else " of those that were ranked"
        sentences.append(f"{next(iter(winners.values()))} is fastest{scope} {where}.")
    if undecided := [name for name in all_ranked if name not in winners]:
        alone = "Only one contender was ranked" if len(rivals) == 1 else "No clear winner"
        sentences.append(f"{alone} at {', '.join(undecided)}.")
    if incomplete := [name for name in runs if name not in all_ranked]:
        sentences.append(
            f"No winner is named at {', '.join(incomplete)}: not all were ranked there."
        )
    return sentences, dict.fromkeys(all_ranked, "no clear winner") | winners


def _tune(study: Study, page: Page) -> None:
    """Say which options to use, and show the search that found them."""
    for tuning in study.tuning:
        name = tuning.implementation
        page.sections.append(search(f"{name}: search", tuning.steps))
        if not (confirmed := study.runs.get(name)):
            continue
        for section in (run_page.epoch_times(confirmed), run_page.comparisons(confirmed)):
            title = f"{name}: fresh trials, {section.title.lower()}"
            page.sections.append(Section(title, section.table, main=section.main))
        page.sections += advice(confirmed)
        if tuning.recommended:
            pair = confirmed.comparison(tuning.recommended, confirmed.contenders[0].name)
            if pair and pair.verdict == "faster":
                page.answer.append(f"Use {pair.a}: it is {answer.times_as_fast(pair)}.")
            else:
                page.answer.append(f"Use {tuning.recommended}: nothing was shown to be faster.")


def _claims(study: Study, page: Page) -> None:
    """Give each claim's verdict, with its rule and evidence."""
    page.remarks.append(
        "A claim's intervals are widened for the pairs that its rule compares. A run's own table "
        "widens them for all of its pairs, so it can leave the same pair unsettled."
    )
    for claim in study.claims:
        verdict = "as fast, within 5%" if claim.verdict == "as_fast" else claim.verdict
        page.answer.append(f"{claim.id}: {verdict}, {claim.reason}.")
        if claim.id == "addendum" and any(each.cell for each in claim.evidence):
            page.sections.append(_grid(claim.evidence))
        rows = [
            [", ".join(filter(None, (each.cell, each.what))), *ratio_cells(each), each.verdict]
            for each in claim.evidence
        ]
        table = Table(["times compared", "ratio", "95% interval", "verdict"], rows)
        notes = [f"Claim: {claim.claim}", f"Rule: {claim.rule}", f"Source: {claim.source}."]
        title = f"{claim.id}: {verdict}"
        page.sections.append(Section(title, table if rows else None, [*notes, claim.differences]))


def _grid(findings: list[Finding]) -> Section:
    measures = list(dict.fromkeys(each.measure for each in findings))
    words = {"tied": "within 5%", "inconclusive": "open"}
    cells: dict[str, dict[str, str]] = {}
    for each in findings:
        text = "{} ({}) {}".format(*ratio_cells(each), words.get(each.verdict, each.verdict))
        cells.setdefault(each.cell, {})[each.measure] = text
    rows = [[cell, *(own.get(m, "-") for m in measures)] for cell, own in cells.items()]
    table = Table(["model and batch", *measures], rows, text_columns=(0, 1, 2))
    title = "Time of pure_torch over that of keras_tf, both tuned (95% interval)"
    return Section(title, table, main=True)
