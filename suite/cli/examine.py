"""`epochbench doctor`."""

import json
import sys
from dataclasses import asdict

from suite.cli.exits import FAILED
from suite.errors import StorageError
from suite.plan.doctor import Installed, diagnose, fix
from suite.report.page import Page, Section, Table
from suite.report.run_page import describe_machine
from suite.report.terminal import page_text, wrap
from suite.results.facts import Machine
from suite.text import format_bytes


def _outcome(built: Installed) -> str:
    start = f"Built an environment for {built.name}"
    if built.error:
        return f"{start}, and removed it because it cannot run: {built.error}."
    if built.has_cuda:
        return f"{start}, which uses the GPU."
    return f"{start}, and it still cannot use the GPU. Run `epochbench doctor`."


def doctor(names: list[str], wants_fix: bool, quiet: bool, as_json: bool) -> None:
    try:
        for built in fix(names) if wants_fix else ():
            print(wrap(_outcome(built)), file=sys.stderr)
    except StorageError as error:
        if not quiet:
            raise
        # `tox -e bench` goes on, and ranks all three on the CPU.
        print(wrap(f"Note: {error}"), file=sys.stderr)
    if wants_fix and quiet:
        return
    found = diagnose(names)
    rows = [
        [
            installed.name + " (own environment)" * bool(installed.python),
            ", ".join(f"{name} {version}" for name, version in installed.versions.items()) or "-",
            ", ".join(device.id for device in installed.devices) or "-",
        ]
        for installed in found.implementations
    ]
    facts = [
        describe_machine(Machine.model_validate(found.machine)),
        f"Cache: {format_bytes(found.cache_bytes)} in {found.cache}",
    ]
    sections = [
        Section("Installed", Table(["implementation", "versions", "devices"], rows, (0, 1, 2))),
        Section("Machine", notes=facts),
        Section("Noise", notes=found.noise or ["No source of noise was found."]),
    ]
    page = Page(answer=found.problems or ["Every implementation can run."], sections=sections)
    print(json.dumps(asdict(found), indent=1) if as_json else page_text(page))
    sys.exit(FAILED if found.problems else 0)
