"""The sentences before an answer, which say what it is about."""

import re
from collections.abc import Iterable, Sequence

from suite.report.page import counted, listed
from suite.results.schema import ContenderResult, Results

_KINDS = ("are stock", "are tuned", "have options of their own")


def subject(runs: Sequence[Results]) -> str:
    """Empty for a study that has no run yet."""
    if not runs:
        return ""
    workloads = [run.workload for run in runs]
    models = _each(f"{w.model.name} on {w.data.name}" for w in workloads)
    sizes = _each(str(w.batch_size) for w in workloads)
    precisions, devices = _each(map(_precision, runs)), _each(map(_device, runs))
    found = {_kind(contender) for run in runs for contender in run.contenders}
    kinds = [kind for kind in _KINDS if kind in found]
    groups = [f"contenders {kinds[0]}", *(f"some {kind}" for kind in kinds[1:])]
    who = f"{'Some' if kinds[1:] else 'All'} {listed(groups)}"
    return f"This is about {models}, in batches of {sizes}, in {precisions}, on {devices}. {who}."


def _each(texts: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(texts)))


def _device(run: Results) -> str:
    if run.device == "cpu":
        return f"the CPU ({run.machine.cpu}, {counted(run.machine.cores, 'core')})"
    return f"the GPU ({run.machine.accelerator}, {run.device})"


def _precision(run: Results) -> str:
    strict = run.workload.precision == "float32" and run.device.startswith("cuda")
    return "float32 without TF32" if strict else run.workload.precision


def _kind(contender: ContenderResult) -> str:
    items = re.sub(r"(#\d+)?(@\d+)?$", "", contender.name).partition(":")[2].split(",")
    names = {item.partition("=")[0].strip() for item in items} - {"", "python"}
    return _KINDS[1 if "tuned" in names else 2 if names else 0]
