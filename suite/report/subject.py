"""The sentences before an answer, which say what it is about."""

import re
from collections.abc import Iterable, Sequence

from suite.report.page import listed
from suite.report.replicas import describe_replicas
from suite.results.schema import NAME_SUFFIX, ContenderResult, Results
from suite.text import counted

_STOCK, _TUNED, _CUSTOM = "are stock", "are tuned", "have options of their own"


def subject(runs: Sequence[Results], batches: bool = True) -> str:
    """Name the workloads, devices and kinds of contenders. It is empty if there is no run yet."""
    if not runs:
        return ""
    models = _distinct(f"{run.workload.model.name} on {run.workload.data.name}" for run in runs)
    sizes = _distinct(str(run.workload.batch_size) for run in runs)
    precisions = _distinct(
        "float32 without TF32" if run.tf32_disabled else run.workload.precision for run in runs
    )
    devices = _distinct(_device(run) + describe_replicas(run) for run in runs)
    kinds = {_kind(contender) for run in runs for contender in run.contenders}
    first, *others = (kind for kind in (_STOCK, _TUNED, _CUSTOM) if kind in kinds)
    groups = listed([f"contenders {first}", *(f"some {kind}" for kind in others)])
    who = f"{'Some' if others else 'All'} {groups}"
    if all(run.has_two_answers for run in runs):
        own = "only your code's" if any(run.workload.model.traced for run in runs) else "no"
        who = (
            f'"As written" has {own} speed options, and "at their best" the fastest that were found'
        )
    if any(run.script for run in runs):
        steps = _distinct(f"{r.workload.data.samples // r.workload.batch_size:,}" for r in runs)
        who = f"An epoch in the tables is {steps} steps"
    if any(run.workload.mode == "inference" for run in runs):
        models = f"inference with {models}"
    if batches:
        models += f", in batches of {sizes}"
    text = f"This is about {models}, in {precisions}, on {devices}. {who}."
    if steps := _distinct(f"{run.timed_steps:,}" for run in runs if run.timed_steps):
        which = (
            "The epochs' times" if all(run.timed_steps for run in runs) else "Long epochs' times"
        )
        text += f" {which} are scaled up from {steps} steps."
    if left_out := _distinct(clause for run in runs for clause in run.left_out):
        text += f" The {'lifted step' if runs[0].script else 'run'} leaves out {left_out}."
    if any(run.compared_as_logits for run in runs):
        text += " The two ports end differently, so their outputs are equal only as logits."
    return text


def _distinct(texts: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(texts)))


def _device(run: Results) -> str:
    if run.device == "cpu":
        return f"the CPU ({run.machine.cpu}, {counted(run.machine.cores, 'core')})"
    return f"the GPU ({run.machine.accelerator}, {run.device})"


def _kind(contender: ContenderResult) -> str:
    items = re.sub(NAME_SUFFIX, "", contender.name).partition(":")[2].split(",")
    options = {item.partition("=")[0].strip() for item in items} - {"", "python"}
    if "tuned" in options:
        return _TUNED
    return _CUSTOM if options else _STOCK
