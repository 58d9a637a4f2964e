"""The body of `epochbench doctor`."""

import json
import sys
from dataclasses import asdict

from suite.cli.exits import FAILED
from suite.engine.disturbance import load_over
from suite.errors import StorageError
from suite.plan.doctor import Diagnosis, diagnose, fix
from suite.report.page import Page, Section, Table
from suite.report.run_page import describe_machine
from suite.report.terminal import page_text, wrap
from suite.results.facts import Machine
from suite.text import format_bytes


def doctor(names: list[str], wants_fix: bool, quiet: bool, as_json: bool) -> None:
    if wants_fix:
        try:
            _fix(names)
        except StorageError as error:
            if not quiet:
                raise
            # `tox -e bench` goes on, and ranks all three on the CPU.
            print(wrap(f"Note: {error}"), file=sys.stderr)
        if quiet:
            return
    diagnosis = diagnose(names, busy_cores=load_over(0.5))
    print(json.dumps(asdict(diagnosis), indent=1) if as_json else page_text(_page(diagnosis)))
    sys.exit(FAILED if diagnosis.problems else 0)


def _fix(names: list[str]) -> None:
    for built in fix(names):
        if built.error:
            outcome = f"and removed it because it cannot run: {built.error}"
        elif built.has_cuda:
            outcome = "which uses the GPU"
        else:
            outcome = "and it still cannot use the GPU. Run `epochbench doctor`"
        print(wrap(f"Built an environment for {built.name}, {outcome}."), file=sys.stderr)


def _page(diagnosis: Diagnosis) -> Page:
    rows = [
        [
            f"{each.name} (own environment)" if each.python else each.name,
            ", ".join(f"{name} {version}" for name, version in each.versions.items()) or "-",
            ", ".join(device.id for device in each.devices) or "-",
        ]
        for each in diagnosis.implementations
    ]
    facts = [
        describe_machine(Machine.model_validate(diagnosis.machine)),
        f"Cache: {format_bytes(diagnosis.cache_bytes)} in {diagnosis.cache}",
    ]
    sections = [
        Section("Installed", Table(["implementation", "versions", "devices"], rows, (0, 1, 2))),
        Section("Machine", notes=facts),
        Section("Noise", notes=diagnosis.noise or ["No source of noise was found."]),
    ]
    return Page(answer=diagnosis.problems or ["Every implementation can run."], sections=sections)
