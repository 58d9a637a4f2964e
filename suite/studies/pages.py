"""The page of any stored document: a run's own, or the one that its kind of study fills."""

from suite.report import caveats, run_page
from suite.report.page import Page, Section
from suite.report.subject import subject
from suite.results.schema import Document, Results
from suite.results.study import Study
from suite.studies import claims_page, pipelines_page, sweep_page, tune_page


def page_of(document: Document) -> Page:
    if isinstance(document, Results):
        return run_page.run_page(document)
    assert isinstance(document, Study)
    page = Page(command=document.command, subject=subject(list(document.runs.values())))
    runs = document.runs
    page.alerts += _by_run(
        {name: caveats.alerts(run, mention_partial=False) for name, run in runs.items()}
    )
    if not document.complete:
        after_gpu = any(run.unused_gpu for run in runs.values())
        page.alerts.insert(
            after_gpu, "PARTIAL: this study did not finish. Continue it with --resume."
        )
    page.warnings += _by_run({name: caveats.notes(run) for name, run in runs.items()})
    kinds = {
        "sweep": sweep_page,
        "pipelines": pipelines_page,
        "tune": tune_page,
        "claims": claims_page,
    }
    kinds[document.kind].fill(document, page)
    page.answer = page.answer or ["Nothing has been measured yet."]
    workloads = [f"{name}: {run_page.describe_workload(r)}" for name, r in document.runs.items()]
    machine = run_page.describe_machine(document.machine)
    page.sections.append(Section("Workloads", notes=[*workloads, machine]))
    return page


def _by_run(sentences: dict[str, list[str]]) -> list[str]:
    """Each sentence once, under the names of its runs unless it is true of all of several."""
    runs: dict[str, list[str]] = {}
    for name, found in sentences.items():
        for sentence in dict.fromkeys(found):
            runs.setdefault(sentence, []).append(name)
    return [
        sentence if 1 < len(names) == len(sentences) else f"{', '.join(names)}: {sentence}"
        for sentence, names in runs.items()
    ]
