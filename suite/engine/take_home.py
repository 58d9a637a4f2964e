"""What a run leaves for the user besides results: a port, scripts, advice and traces."""

import re
from pathlib import Path

from suite.contract import CodeModel
from suite.contract.registry import implementation
from suite.engine.state import RunState
from suite.plan.candidates import effective
from suite.plan.contenders import format_option
from suite.plan.plan import Plan
from suite.plan.resolve_options import stock_options
from suite.results.schema import ContenderResult
from suite.results.sharing import shareable_name
from suite.scripts.writing import script
from suite.storage import atomic_write, write_text


def save_generated_port(plan: Plan, folder: Path) -> None:
    model = plan.workload.model
    if isinstance(model, CodeModel) and model.generated:
        _write_new(folder / f"{model.generated}_port.py", model.code[model.generated].source.text)
    for api, source in plan.workload.loss.sources.items() if plan.workload.loss else ():
        if source.text:
            _write_new(folder / f"{api}_loss.py", source.text)


def add_advice_and_scripts(state: RunState) -> None:
    """Do so for each tuned contender that is still in the run."""
    plan, folder = state.plan, state.folder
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
        if not folder or plan.workload.inference:
            continue
        if text := script(name, plan.workload, plan.device.id, options, folder):
            file = folder / f"{_stem(result)}.py"
            if _write_new(file, text):
                result.script = file.name


def save_trace(result: ContenderResult, trace: bytes, folder: Path) -> None:
    """The latest round's takes the place of the one before."""
    result.trace = f"{_stem(result)}.trace.json.gz"
    with atomic_write(folder / result.trace) as file:
        file.write(trace)


def _stem(result: ContenderResult) -> str:
    return re.sub(r"\W", "_", shareable_name(result.name))[:200]


def _write_new(file: Path, text: str) -> bool:
    """A file that is there already may be the user's own, or hold their edits."""
    if new := not file.exists():
        write_text(file, text)
    return new
