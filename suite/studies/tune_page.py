"""The report of `tune`: what to use, and the search that found it."""

from suite.report import answer, run_page
from suite.report.page import Page, Section, Table, ratio, seconds
from suite.results.study import Study


def fill(study: Study, page: Page) -> None:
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
        table = Table(["change", "epoch", "speed", "outcome"], rows, text_columns=(0, 3))
        note = "One trial each, against the best before it: hints, not results."
        page.sections.append(Section(f"{name}: search", table, [note]))
        if confirmed is None:
            continue
        for section in (run_page.epoch_times(confirmed), run_page.comparisons(confirmed)):
            title = f"{name}: fresh trials, {section.title.lower()}"
            page.sections.append(Section(title, section.table))
        if tuning.recommended:
            found = confirmed.comparison(tuning.recommended, confirmed.contenders[0].name)
            if found and found.verdict == "faster":
                page.answer.append(f"Use {found.a}: it is {answer.times_as_fast(found)}.")
            else:
                page.answer.append(f"Use {tuning.recommended}: nothing was shown to be faster.")
