"""The page of any stored document: a run's own, or the one that its kind of study fills."""

from suite.report import answer, run_page
from suite.report.page import Page, Section
from suite.results.schema import Document, Results
from suite.results.study import Study
from suite.studies import claims_page, pipelines_page, sweep_page, tune_page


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
