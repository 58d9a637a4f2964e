"""`run`: one workload, or every combination of the flags that hold lists."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from suite.errors import BadInput
from suite.plan.settings import SWEPT, Settings, parse_settings, swept_values
from suite.results.command import flag
from suite.results.privacy import scrub
from suite.results.schema import Results
from suite.results.study import Study
from suite.studies import largest_batch
from suite.studies.recorder import Invocation, StudyRecorder

#: The longest name of a subfolder. File systems allow 255 bytes, and a number may be added.
_NAME_BYTES = 250


def _folder_name(varied: Mapping[str, Any]) -> str:
    parts = [f"{flag(k)[2:]}-{scrub(Path(str(v)).stem, words=True)}" for k, v in varied.items()]
    name = re.sub(r"[^\w-]", "-", "_".join(parts))
    return f"{name[:24]}--{name[-24:]}" if len(name.encode()) > _NAME_BYTES else name


def expand(given: Mapping[str, Any]) -> dict[str, Settings]:
    """Return each workload's settings by its subfolder, whose name is empty if nothing is swept."""
    axes = {key: swept_values(given[key]) for key in SWEPT if key in given}
    for key, values in axes.items():
        if not values or "" in values:
            raise BadInput(f"{flag(key)} has an empty value. Give values separated by commas.")
    workloads: dict[str, Settings] = {}
    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        name = _folder_name({key: chosen[key] for key in axes if len(axes[key]) > 1})
        if name in workloads:
            name += f"-{len(workloads) + 1}"
        workloads[name] = parse_settings({**given, **chosen})
    if "" not in workloads and any(each.nodes > 1 for each in workloads.values()):
        raise BadInput("A sweep cannot span several nodes. Give one command for each workload.")
    return workloads


def run(session: Invocation) -> Results | Study:
    if "max" in swept_values(session.given.get("batch_size")):
        others = {key: value for key, value in session.given.items() if key != "batch_size"}
        if "" not in (workloads := expand(others)) or session.given["batch_size"] != "max":
            raise BadInput("--batch-size max is for one workload. Leave out the other values.")
        if workloads[""].quick:
            raise BadInput("The largest batch cannot be found quickly. Leave out --quick.")
        return largest_batch.run(session, workloads[""])
    if "memory_limit" in session.given:
        raise BadInput("--memory-limit is for --batch-size max. Add that, or leave it out.")
    planner, workloads = session.engine.planner, expand(session.given)
    plans = {
        name: planner.plan(each, two_answers=True).cut_to_steps()
        for name, each in workloads.items()
    }
    if "" in plans:
        session.lock_folder()
        return session.engine.run(plans[""], session.folder)
    study = StudyRecorder(session, "sweep", next(iter(plans.values())))
    for done, (name, plan) in enumerate(plans.items()):
        session.engine.progress.expect(
            0 if plan.rule.fixed_rounds else (len(plans) - done) * plan.rule.budget_s
        )
        study.run(name, plan)
    return study.finish()
