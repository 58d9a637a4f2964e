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
from suite.studies.study import OpenStudy, Session

#: File systems allow 255, and a number may be added.
_NAME_BYTES = 250


def expand(given: Mapping[str, Any]) -> dict[str, Settings]:
    """Settings by the name of their subfolder, which is empty when nothing is swept."""
    axes = {key: swept_values(given[key]) for key in SWEPT if key in given}
    for key, values in axes.items():
        if not values or "" in values:
            raise BadInput(f"{flag(key)} has an empty value. Give values separated by commas.")
    found: dict[str, Settings] = {}
    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        varied = [
            f"{flag(k)[2:]}-{scrub(Path(str(v)).stem, words=True)}"
            for k, v in chosen.items()
            if axes[k][1:]
        ]
        name = re.sub(r"[^\w-]", "-", "_".join(varied))
        if len(name.encode()) > _NAME_BYTES:
            name = f"{name[:24]}--{name[-24:]}"
        name += f"-{len(found) + 1}" * (name in found)
        found[name] = parse_settings({**given, **chosen})
    if "" not in found and any(each.nodes > 1 for each in found.values()):
        raise BadInput("A sweep cannot span several nodes. Give one command for each workload.")
    return found


def run(session: Session) -> Results | Study:
    plans = {name: session.engine.planner.plan(s) for name, s in expand(session.given).items()}
    if "" in plans:
        session.hold()
        return session.engine.run(plans[""], session.folder)
    study = OpenStudy(session, "sweep", next(iter(plans.values())))
    for name, plan in plans.items():
        study.run(name, plan)
    return study.finish()
