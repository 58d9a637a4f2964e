"""The bodies of `run`, `explain`, `pipelines`, `tune`, `claims`, `check` and `port`."""

import shlex
import sys
from pathlib import Path
from typing import Any

from suite import cache
from suite.cli.exits import FAILED, INTERRUPTED, exit_with
from suite.cli.flags import parse_fail_slower
from suite.cli.progress import Progress
from suite.errors import BadInput
from suite.report.terminal import wrap
from suite.results import store
from suite.results.change import within_run
from suite.results.schema import Document
from suite.results.sharing import shareable
from suite.studies import commands
from suite.studies import port as porting
from suite.text import printable


def measure(
    command: str,
    contenders: list[str] | None,
    flags: dict[str, Any],
    out: Path | None,
    resume: bool,
    as_json: bool,
    verbose: bool,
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
        _print_results(store.load(interrupted.folder), as_json, verbose, interrupted.folder)
        again = shlex.join(["epochbench", command, "--out", str(interrupted.folder), "--resume"])
        exit_with(INTERRUPTED, f"Interrupted. Continue with: {again}")
    try:
        _print_results(document, as_json, verbose, folder)
    finally:
        print(printable(f"Results and report.html are in {folder}"), file=sys.stderr)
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
def check(
    contenders: list[str] | None, flags: dict[str, Any], as_json: bool, verbose: bool
) -> None:
    flags = {"contenders": contenders} | flags if contenders else flags
    _exit_after_following(flags)
    with Progress() as progress:
        document, has_port = commands.check(flags, progress)
    if as_json:
        print(store.as_json(shareable(document)), end="")
    else:
        print(commands.check_as_text(document, verbose))
    if not has_port:
        exit_with(FAILED, "FAILED: no port could be written, so there was none to check.")
    sys.exit(0 if commands.succeeded(document) else FAILED)


def port(model: str, out: Path | None, force: bool, flags: dict[str, Any]) -> None:
    try:
        with Progress() as progress:
            made = porting.port(model, out, force, flags, progress)
    except porting.NotPorted as error:
        exit_with(FAILED, str(error))
    print("" if out else made.code, end="")
    for text in made.notes:
        print(wrap(text), file=sys.stderr)


def _exit_after_following(flags: dict[str, Any]) -> None:
    """On any node but the first, work for node 0 and then exit."""
    if flags.get("node_rank"):
        with Progress() as progress:
            commands.follow(flags, progress)
        exit_with(0, f"Node {flags['node_rank']} is done. Node 0 has the results.")


def _print_results(document: Document, as_json: bool, verbose: bool, folder: Path) -> None:
    if as_json:
        print(store.as_json(shareable(document)), end="", flush=True)
    else:
        print(commands.as_text(document, verbose, folder), flush=True)
