"""The bodies of `run`, `explain`, `pipelines`, `tune`, `claims` and `check`."""

import shlex
import sys
from pathlib import Path
from typing import Any

from suite import cache
from suite.cli.exits import FAILED, INTERRUPTED, exit_with
from suite.cli.flags import parse_fail_slower
from suite.cli.progress import Progress
from suite.engine.engine import Engine
from suite.engine.record import now
from suite.errors import BadInput
from suite.report.run_page import check_page
from suite.report.terminal import page_text, wrap
from suite.results import store
from suite.results.change import within_run
from suite.results.schema import Document
from suite.results.sharing import shareable
from suite.results.study import Study
from suite.studies import commands
from suite.studies.sweep import expand
from suite.text import printable


def measure(
    command: str,
    contenders: list[str] | None,
    flags: dict[str, Any],
    out: Path | None,
    resume: bool,
    as_json: bool,
    fail_slower: str | None = None,
) -> None:
    limit = parse_fail_slower(fail_slower)
    if limit is not None and len(contenders or ()) < 2 and not resume:
        raise BadInput("--fail-slower compares contenders with the first one. Give two: OLD NEW.")
    flags = {"contenders": contenders} | flags if contenders else flags
    _exit_after_following(flags)
    try:
        with Progress() as progress:
            document, folder = commands.execute(command, flags, out, resume, progress)
    except commands.Interrupted as interrupted:
        _print_results(store.load(interrupted.folder), as_json)
        again = shlex.join(["epochbench", command, "--out", str(interrupted.folder), "--resume"])
        exit_with(INTERRUPTED, f"Interrupted. Continue with: {again}")
    try:
        _print_results(document, as_json)
    finally:
        print(printable(f"\nResults and report.html are in {folder}"), file=sys.stderr)
    failures = []
    if limit is not None:
        for results in document.all_runs().values():
            changes = within_run(results)
            changes.record_failures(limit)
            failures += changes.failures
    for failure in failures:
        print(wrap(f"FAILED: {failure}"), file=sys.stderr)
    sys.exit(0 if commands.succeeded(document) and not failures else FAILED)


@cache.in_use()
def check(contenders: list[str] | None, flags: dict[str, Any], as_json: bool) -> None:
    flags = {"contenders": contenders} | flags if contenders else flags
    _exit_after_following(flags)
    with Progress() as progress:
        engine = Engine(progress)
        plans = {name: engine.planner.plan(settings) for name, settings in expand(flags).items()}
        runs = {name: engine.check(plan) for name, plan in plans.items()}
    machine = next(iter(runs.values())).machine
    document = runs.get("") or Study(kind="sweep", created=now(), machine=machine, runs=runs)
    if as_json:
        _print_results(document, as_json)
    else:
        print("\n\n".join(page_text(check_page(results)) for results in runs.values()))
    models = (plan.workload.model for plan in plans.values())
    if any(model.untranslated and model.code for model in models):
        exit_with(FAILED, "FAILED: no port could be written, so there was none to check.")
    sys.exit(0 if commands.succeeded(document) else FAILED)


def _exit_after_following(flags: dict[str, Any]) -> None:
    """On any node but the first, work for node 0 and then exit."""
    if flags.get("node_rank"):
        with Progress() as progress:
            commands.follow(flags, progress)
        exit_with(0, f"Node {flags['node_rank']} is done. Node 0 has the results.")


def _print_results(document: Document, as_json: bool) -> None:
    text = store.as_json(shareable(document)) if as_json else f"{commands.as_text(document)}\n"
    print(text, end="", flush=True)
