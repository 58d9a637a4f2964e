"""What a run leaves for the user besides results: a port, scripts, advice and traces."""

import itertools
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from suite.contract.registry import implementation
from suite.contract.replicas import Replicas
from suite.engine.state import RunState
from suite.plan.candidates import effective
from suite.plan.contenders import Contender, format_option
from suite.plan.plan import Plan
from suite.plan.resolve_options import stock_options
from suite.results.privacy import scrub
from suite.results.schema import ContenderResult
from suite.results.sharing import shareable_name
from suite.scripts.request import Request
from suite.scripts.writing import script
from suite.storage import atomic_write
from suite.unedited.speedups import speedups_text


def save_generated_port(plan: Plan, folder: Path) -> dict[str, str]:
    """Save a translated model and loss. Return each file's name by its usual one."""
    model, loss, texts = plan.workload.model, plan.workload.loss, {}
    if model.generated:
        texts[f"{model.generated}_port"] = model.code[model.generated].source.text
    if loss:
        texts |= {f"{api}_loss": source.text for api, source in loss.sources.items()}
    files = {f"{stem}.py": text.encode() for stem, text in texts.items() if text}
    return {name: save_file(folder, name, content) for name, content in files.items()}


def add_advice_and_scripts(state: RunState) -> None:
    """Do so for each tuned contender that is still in the run."""
    plan, folder = state.plan, state.folder
    generated = save_generated_port(plan, folder) if folder else {}
    for usual, name in generated.items():
        if name != usual:
            state.warn(f"The results folder holds another {usual}, so this run's is {name}.")
    for contender, result in state.active():
        if not result.choice:
            continue
        name, options = contender.implementation, contender.options
        changes = effective(name, options, stock_options(contender, plan.settings), ())
        changes = {key: value for key, value in changes.items() if value != "loader"}
        result.advice = [
            implementation(name).option(key).advice.get(value) or f"use {format_option(key, value)}"
            for key, value in changes.items()
        ]
        own = f"speedups_{name}" + "_script" * (
            contender.runs_script and bool(plan.settings.script)
        )
        speedups = "speedups" if contender == _first_in_users_api(state) else own
        if folder and contender.runs_script:
            text = scrub(speedups_text(name, options, plan.device.id))
            result.script = save_file(folder, f"{speedups}.py", text.encode())
            continue
        if not (folder and (start := start_file(state, contender))):
            continue
        request = Request(
            name,
            replace(plan.assignment(contender).workload, replicas=Replicas()),
            plan.device.id,
            options,
            folder,
            partial(save_file, folder),
            start.name,
            speedups,
            contender.python,
            generated,
            plan.left_out,
        )
        if written := script(request):
            result.script = save_file(folder, f"{_stem(result)}.py", written.encode())
    state.save()


def _first_in_users_api(state: RunState) -> Contender:
    generated = state.plan.workload.model.generated
    tuned = (contender for contender, result in state.active() if result.choice)
    return min(
        tuned, key=lambda c: (not c.runs_script, implementation(c.implementation).api == generated)
    )


def start_file(state: RunState, contender: Contender) -> Path | None:
    """Return the file with the weights that this run's scripts start from. A trial writes it."""
    api = implementation(contender.implementation).api
    name = f"{api}_start_{state.results.id[:8]}.{'pt' if api == 'torch' else 'npz'}"
    return state.folder and state.folder.absolute() / name


def save_trace(result: ContenderResult, trace: bytes, folder: Path) -> None:
    """The latest round's takes the place of the one before."""
    result.trace = f"{_stem(result)}.trace.json.gz"
    with atomic_write(folder / result.trace) as file:
        file.write(trace)


def _stem(result: ContenderResult) -> str:
    return re.sub(r"\W", "_", shareable_name(result.name))[:200]


def save_file(folder: Path, name: str, content: bytes) -> str:
    """Return the name of a file that holds this very content.

    One with another may be an earlier run's or the user's own, and is left alone.
    """
    usual = file = folder / name
    numbers = itertools.count(2)
    while file.exists() and not (file.is_file() and file.read_bytes() == content):
        file = usual.with_stem(f"{usual.stem}_{next(numbers)}")
    if not file.exists():
        with atomic_write(file) as opened:
            opened.write(content)
    return file.name
