"""The bodies of `data` and `report`, which start no worker."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from suite import cache
from suite.cli.exits import FAILED
from suite.cli.flags import parse_fail_slower
from suite.errors import BadInput
from suite.report.change_page import alerts, change_page
from suite.report.markdown import page_markdown
from suite.report.page import Page
from suite.report.rows import as_csv
from suite.report.study_page import page_of
from suite.report.subject import subject
from suite.report.terminal import brief, page_text
from suite.results import store
from suite.results.change import Changes, between_runs
from suite.results.schema import Document
from suite.results.sharing import shareable
from suite.storage import write_text
from suite.studies.outputs import data_files, refuse_overwriting


@cache.in_use()
def data(
    source: str, flags: dict[str, Any], plot: Path | None, export: Path | None, as_json: bool
) -> None:
    # These imports are slow, and `report` does without them.
    from suite.data.export import export_arrays
    from suite.data.prepare import prepare
    from suite.data.sources import names_function
    from suite.plan.settings import parse_settings
    from suite.report.data_page import data_facts, data_page, plot_grid

    settings = parse_settings(flags)
    if plot or export:
        refuse_overwriting((plot, export), data_files(source, settings.encoding))
    if names_function(source):
        raise BadInput(f"A loader's batches are not prepared. Try it with: check --data {source}")
    prepared = prepare(source, settings.data_flags())
    refuse_overwriting((plot, export), list(prepared.dataset.folder.iterdir()))
    if plot:
        plot_grid(prepared.dataset, plot)
    if export:
        export_arrays(prepared.dataset, export)
    facts = data_facts(prepared)
    print(json.dumps(facts, indent=1) if as_json else page_text(data_page(facts)))


def report(
    path: Path,
    other: Path | None,
    files: dict[str, Path | None],
    fail_slower: str | None,
    share_data: bool,
    as_json: bool,
    verbose: bool,
) -> None:
    limit = parse_fail_slower(fail_slower)
    paths = [path, other] if other else [path]
    documents = [store.load(each) for each in paths]
    refuse_overwriting(files.values(), [*paths, *filter(None, map(store.find, paths))])
    if other and files["csv"]:
        raise BadInput("--csv lists the epochs of one run. Give it one results file.")
    if limit is not None and not other:
        raise BadInput("--fail-slower compares two runs. Give both: report OLD NEW.")
    shared = [shareable(document, share_data) for document in documents]
    page, changes = _page(shared, limit)
    if files["html"]:
        from suite.report.html import render

        write_text(files["html"], store.signed(render(page, None if changes else shared[0])))
    if files["markdown"]:
        write_text(files["markdown"], page_markdown(page))
    if files["csv"]:
        write_text(files["csv"], as_csv(shared[0]))
    if as_json:
        print(json.dumps(asdict(changes) if changes else shared[0].model_dump(), indent=1))
    elif changes:
        print(page_text(page))
    else:
        page = page_of(documents[0])
        folder = path if path.is_dir() else path.parent if path.name == store.RUN_FILE else None
        print(page_text(page if verbose else brief(page), folder))
    sys.exit(FAILED if changes and changes.failures else 0)


def _page(documents: Sequence[Document], limit: float | None) -> tuple[Page, Changes | None]:
    """Return the page of one document, or the changes between two and the page of those."""
    if len(documents) == 1:
        return page_of(documents[0]), None
    changes = between_runs(*documents)
    changes.alerts = alerts(*documents)
    if limit is not None:
        changes.record_failures(limit)
    runs = [run for document in documents for run in document.all_runs().values()]
    return replace(change_page(changes), subject=subject(runs)), changes
