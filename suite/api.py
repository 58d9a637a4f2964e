"""The code behind the Python interface, whose results print and show in a notebook."""

from __future__ import annotations

import html
import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from suite.cli.progress import Progress
from suite.contract.code_model import Declared
from suite.errors import BadInput
from suite.models.code.own_optimizer import declared_by
from suite.models.code.ownership import is_installed
from suite.models.code.serialization import class_names, pack
from suite.plan.settings import CODE_FLAGS
from suite.report.rows import COLUMNS, epoch_rows
from suite.results import store
from suite.results.schema import Document, Results
from suite.results.study import Study
from suite.storage import user_path
from suite.studies import commands, sweep
from suite.studies import port as porting

if TYPE_CHECKING:
    import pandas as pd


class Shown(Document):
    """Results that print as their report, and that a notebook displays as their page."""

    def __str__(self) -> str:
        return commands.as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        content = html.escape(commands.as_html(self))
        style = "width:100%;height:42em;border:0"
        return f'<iframe sandbox srcdoc="{content}" style="{style}"></iframe>'

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row for each timed epoch, with the columns of `report --csv`."""
        import pandas as pd

        return pd.DataFrame(epoch_rows(self), columns=COLUMNS)


class ShownResults(Shown, Results):
    pass


class ShownStudy(Shown, Study):
    runs: dict[str, ShownResults] = Field(default_factory=dict)  # type: ignore[assignment]


class Checked(ShownResults):
    """What parity found. Nothing was timed."""

    def __str__(self) -> str:
        return commands.check_as_text(self)

    __repr__ = __str__
    _repr_html_ = None  # type: ignore[assignment]


def shown(document: Results | Study) -> ShownResults | ShownStudy:
    kind = ShownStudy if isinstance(document, Study) else ShownResults
    return kind.model_validate(document.model_dump())


def load(path: str | PathLike[str]) -> ShownResults | ShownStudy:
    return shown(store.load(user_path(path)))


def execute(
    command: str, flags: Mapping[str, Any], out: str | PathLike[str] | None, resume: bool
) -> tuple[ShownResults | ShownStudy, Path]:
    """Run a measuring command with progress on standard error. Return its results and folder."""
    with Progress() as progress:
        document, folder = commands.execute(command, flags, out, resume, progress)
    return shown(document), folder


def measure(
    command: str,
    contenders: Sequence[Any],
    out: str | PathLike[str] | None,
    resume: bool,
    flags: dict[str, Any],
) -> ShownResults | ShownStudy:
    if flags.get("quick") and command != "run":
        raise BadInput("Only suite.run takes a quick look. Leave out quick.")
    return execute(command, _as_flags(contenders, flags), out, resume)[0]


def check(contenders: Sequence[Any], flags: dict[str, Any]) -> Checked:
    given = {key: value for key, value in _as_flags(contenders, flags).items() if value is not None}
    if len(sweep.expand(given)) > 1:
        raise BadInput("suite.check takes one workload. Give it one value of each keyword.")
    with Progress() as progress:
        return Checked.model_validate(commands.check(given, progress)[0].model_dump())


def port(
    model: Any, out: str | PathLike[str] | None, force: bool, flags: dict[str, Any]
) -> porting.Port:
    flags = _as_flags((), flags)
    if not isinstance(model, str):
        key = "keras_model" if "keras.Model" in class_names(model) else "torch_model"
        model = _importable_name(model) or pack(key, model)
    with Progress() as progress:
        return porting.port(model, None if out is None else user_path(out), force, flags, progress)


def _as_flags(contenders: Sequence[Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Turns the objects among them into what can be sent to workers."""
    if len(contenders) == 1 and not isinstance(contenders[0], str | PathLike):
        contenders = contenders[0]
    given = ({"contenders": list(contenders)} if contenders else {}) | flags
    if given.get("node_rank"):
        raise BadInput("A node after the first has no results to return. Use the command there.")
    if callable(script := given.get("script")):
        given["script"] = pack("script", script)
    optimizer, schedule = given.get("optimizer"), given.get("lr_schedule")
    if not isinstance(schedule, str | None):
        optimizer = optimizer or getattr(schedule, "optimizer", None), given.pop("lr_schedule")
    if not (isinstance(optimizer, str | None) or inspect.isfunction(optimizer)):
        given["optimizer"] = declared_by(optimizer, given.get("torch_model"))
    for key in (*CODE_FLAGS, "optimizer"):
        if not isinstance(given.get(key), str | Declared | None):
            given[key] = _importable_name(given[key]) or pack(key, given[key])
    return given


def _importable_name(build: Any) -> str | None:
    """Return FILE.py:FUNCTION or MODULE:FUNCTION if workers can import this function.

    Results can record such a name, which they cannot do for a pickled function.
    """
    # Workers would run a script again.
    if not inspect.isfunction(build) or build.__module__ == "__main__":
        return None
    # A decorated function's code is in the decorator's file, so its module is asked.
    module = sys.modules.get(build.__module__)
    file, name = getattr(module, "__file__", None), build.__name__
    if not (file and getattr(module, build.__qualname__, None) is build and Path(file).is_file()):
        return None
    if is_installed(Path(file)):  # A library's file cannot be run a second time.
        return f"{build.__module__}:{name}"
    imports_relatively = re.search(rb"^\s*from\s+\.", Path(file).read_bytes(), re.MULTILINE)
    return None if imports_relatively else f"{file}:{name}"
