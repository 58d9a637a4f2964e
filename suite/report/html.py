"""Renders a page as one self-contained HTML file, with no script and nothing to fetch."""

import jinja2

from suite.report.charts import charts, step_charts
from suite.report.page import Page
from suite.report.run_page import run_page
from suite.results.schema import Document, Results
from suite.text import printable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("suite.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(page: Page, document: Document | None = None) -> str:
    """The document adds its charts, its sample images and, for a study, the page of each run."""
    runs = document.all_runs() if document else {}
    own_charts = charts(document) if isinstance(document, Results) else []
    text = _TEMPLATES.get_template("page.html").render(
        page=page,
        created=document.created[:10] if document else "",
        charts=[*own_charts, *(chart for run in runs.values() for chart in step_charts(run))],
        parts=[
            (name, run_page(results), charts(results))
            for name, results in runs.items()
            if name and any(contender.trials for contender in results.contenders)
        ],
        examples=next(filter(None, (run.workload.data.examples for run in runs.values())), []),
    )
    return printable(text)
