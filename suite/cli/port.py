"""`epochbench port`."""

import contextlib
import sys
from pathlib import Path
from typing import Any

from suite import cache
from suite.cli.exits import FAILED, leave
from suite.cli.outputs import data_files, refuse_overwriting
from suite.contract import Dataset
from suite.contract.code_model import Source
from suite.contract.network import describe
from suite.contract.options import API_NAMES
from suite.data.synthetic import synthetic
from suite.errors import BadInput
from suite.models.code.catalogs import APIS
from suite.plan.model_flags import for_data, function_in, named_model
from suite.plan.planner import Planner, examination
from suite.plan.settings import parse_settings
from suite.progress import Progress
from suite.report.terminal import wrap
from suite.storage import write_text
from suite.workers.model_jobs import FindApi, NotingFiles, Reread
from suite.workers.peer import WorkerFailed
from suite.workers.process import run_job


@cache.in_use()
def port(model: str, out: Path | None, force: bool, flags: dict[str, Any]) -> None:
    if out and out.is_file() and not force:
        raise BadInput(
            f"{out} exists, and may hold your changes. Add --force, or give another name."
        )
    source = named_model(model) or function_in(model, "The model")
    # A standard model is most at home with ImageNet's shape.
    standard = {"data": "synthetic:224x224x3:1000"} if source.catalog not in ("", "saved") else {}
    settings = parse_settings(flags if flags.keys() - {"timeout"} else standard | flags)
    settings = settings.but(samples=32) if synthetic(settings.data) else settings
    if out:
        refuse_overwriting([out], [Path(source.path), *data_files(settings.data)])
    # A library's own code can open a file unseen, as it does a checkpoint.
    if out and out.is_file() and out.resolve().suffix != ".py" and out.stat().st_size:
        raise BadInput(f"{out} is no Python file, so --force does not replace it. Give FILE.py.")
    with contextlib.closing(Progress()) as progress:
        planner = Planner(progress)
        api = APIS.get(source.catalog) or _api_of(source, planner.dataset(settings, "cpu"))
        while True:
            data = planner.dataset(settings, "cpu")
            job = examination({api: source}, data, translate=True, compare=True)
            found, files = planner.examine(NotingFiles(job), settings.timeout)
            refuse_overwriting([out], files)
            if not isinstance(found, Reread):
                break
            settings = settings.but(inputs=found.inputs)
    if not found.generated:
        leave(FAILED, f"{found.name} was not ported: {found.untranslated}.")
    code = found.code[found.generated]
    if code.mismatch:
        leave(
            FAILED,
            f"{found.name} was not ported, because the check failed: {code.mismatch.explanation}.",
        )
    if out:
        write_text(out, code.source.text)
    else:
        print(code.source.text, end="")
    outcome = (
        f"is only comparable to it: {found.unpaired}" if found.unpaired else "does the same work"
    )
    summary = (
        f"The {API_NAMES[found.generated]} port of {found.name}, for samples of "
        f"{describe(data.shape)} and {found.outputs:,} outputs, {outcome}."
    )
    print(
        wrap(summary + f" It is in {out}, and its function is build." * bool(out)), file=sys.stderr
    )


def _api_of(source: Source, data: Dataset) -> str:
    try:
        return run_job(FindApi({api: for_data(source, api, data) for api in API_NAMES}))
    except WorkerFailed as failure:
        raise BadInput(f"Your model could not be examined: {failure.reason}.") from None
