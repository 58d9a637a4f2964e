"""What a run leaves for the user besides results: a port, scripts, advice and traces."""

import itertools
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


def save_generated_port(plan: Plan, folder: Path) -> dict[str, str]:
    """Save a translated model and loss. Return each file's name by its usual one."""
    model, loss, texts = plan.workload.model, plan.workload.loss, {}
    if isinstance(model, CodeModel) and model.generated:
        texts[f"{model.generated}_port"] = model.code[model.generated].source.text
    if loss:
        texts |= {f"{api}_loss": source.text for api, source in loss.sources.items()}
    return {f"{stem}.py": _save_code(folder, stem, text) for stem, text in texts.items() if text}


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
        if not folder or plan.workload.inference:
            continue
        python = contender.python
        if text := script(name, plan.workload, plan.device.id, options, folder, python, generated):
            result.script = _save_code(folder, _stem(result), text)
    state.save()


def save_trace(result: ContenderResult, trace: bytes, folder: Path) -> None:
    """The latest round's takes the place of the one before."""
    result.trace = f"{_stem(result)}.trace.json.gz"
    with atomic_write(folder / result.trace) as file:
        file.write(trace)


def _stem(result: ContenderResult) -> str:
    return re.sub(r"\W", "_", shareable_name(result.name))[:200]


def _save_code(folder: Path, stem: str, text: str) -> str:
    """Return the name of a file that holds this very text.

    One with other contents may be an earlier run's or the user's own, and is left alone.
    """
    file, numbers = folder / f"{stem}.py", itertools.count(2)
    while file.exists() and not _holds(file, text):
        file = folder / f"{stem}_{next(numbers)}.py"
    if not file.exists():
        write_text(file, text)
    return file.name


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and file.read_bytes().splitlines() == text.encode().splitlines()
