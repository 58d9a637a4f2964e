"""The commands that start workers."""

import contextlib
import shlex
import sys
from pathlib import Path
from typing import Any

from suite import api, cache
from suite.cli.exits import FAILED, INTERRUPTED, leave
from suite.cli.show import percent
from suite.contract import CodeModel
from suite.display import as_text
from suite.engine.engine import Engine
from suite.engine.record import now
from suite.errors import BadInput
from suite.progress import Progress
from suite.report.run_page import check_page
from suite.report.terminal import page_text, wrap
from suite.results import store
from suite.results.change import within_run
from suite.results.schema import Document
from suite.results.sharing import shareable
from suite.results.study import Study
from suite.studies.sweep import expand
from suite.text import printable


def _given(contenders: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    return {"contenders": contenders} | flags if contenders else flags


def _follow_if_asked(contenders: list[str] | None, flags: dict[str, Any]) -> None:
    if flags.get("node_rank"):
        api.follow(_given(contenders, flags))
        leave(0, f"Node {flags['node_rank']} is done. Node 0 has the results.")


def _show(document: Document, json: bool) -> None:
    text = store.as_json(shareable(document)) if json else f"{as_text(document)}\n"
    print(text, end="", flush=True)


def measure(
    command: str,
    contenders: list[str] | None,
    flags: dict[str, Any],
    out: Path | None,
    resume: bool,
    json: bool,
    fail_slower: str | None = None,
) -> None:
    limit = percent(fail_slower)
    if limit is not None and len(contenders or ()) < 2 and not resume:
        raise BadInput("--fail-slower compares contenders with the first one. Give two: OLD NEW.")
    _follow_if_asked(contenders, flags)
    try:
        document, folder = api.execute(command, _given(contenders, flags), out, resume)
    except api.Interrupted as interrupted:
        _show(store.load(interrupted.folder), json)
        again = shlex.join(["epochbench", command, "--out", str(interrupted.folder), "--resume"])
        leave(INTERRUPTED, f"Interrupted. Continue with: {again}")
    try:
        _show(document, json)
    finally:
        print(printable(f"\nResults and report.html are in {folder}"), file=sys.stderr)
    passed = api.succeeded(document)
    for results in document.all_runs().values() if limit is not None else ():
        changes = within_run(results)
        changes.gate(limit or 0)
        for text in changes.failures:
            print(wrap(f"FAILED: {text}"), file=sys.stderr)
        passed = passed and not changes.failures
    sys.exit(0 if passed else FAILED)


@cache.in_use()
def check(contenders: list[str] | None, flags: dict[str, Any], json: bool) -> None:
    _follow_if_asked(contenders, flags)
    with contextlib.closing(Progress()) as progress:
        engine = Engine(progress)
        plans = {n: engine.planner.plan(s) for n, s in expand(_given(contenders, flags)).items()}
        runs = {name: engine.check(plan) for name, plan in plans.items()}
    machine = next(iter(runs.values())).machine
    document = runs.get("") or Study(kind="sweep", created=now(), machine=machine, runs=runs)
    if json:
        _show(document, json)
    else:
        print("\n\n".join(page_text(check_page(results)) for results in runs.values()))
    models = (plan.workload.model for plan in plans.values())
    if any(isinstance(model, CodeModel) and model.untranslated for model in models):
        leave(FAILED, "FAILED: no port could be written, so there was none to check.")
    sys.exit(0 if api.succeeded(document) else FAILED)
