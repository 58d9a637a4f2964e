"""`port`: writes a model in the other framework, checks that port, and saves it."""

import contextlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from suite import cache
from suite.contract import CodeModel, Dataset
from suite.contract.code_model import ModelSource
from suite.contract.layers import describe
from suite.contract.options import API_NAMES
from suite.contract.registry import implementation
from suite.data.built_in import synthetic
from suite.errors import BadInput
from suite.frameworks.program import run_text
from suite.models.code.catalogs import APIS
from suite.models.weights import initial_weights
from suite.plan import scripts
from suite.plan.model_flags import (
    examination_job,
    named_model,
    parse_function,
    source_for_data,
    with_flags,
)
from suite.plan.planner import SAMPLES_TO_EXAMINE, Planner
from suite.plan.settings import Settings, parse_settings
from suite.storage import atomic_write, write_text
from suite.studies.outputs import data_files, refuse_overwriting
from suite.text import counted
from suite.workers.listener import Listener
from suite.workers.model_jobs import FindApi, OtherInputKind, TrackOpenedFiles

#: The metadata of our weights files, which are the only ones that `--force` replaces.
_MARK = {"written_by": "epochbench port"}


class NotPorted(BadInput):
    """The model has no translation, or its port failed the check."""


@dataclass(frozen=True, repr=False)
class Port:
    """A checked port. It prints as its code."""

    code: str
    #: What the check found, followed by any notes.
    notes: tuple[str, ...]
    weights: bytes

    def __repr__(self) -> str:
        return self.code

    def build(self) -> Any:
        """Return the ported model, with the original's weights."""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "port.safetensors")).write_bytes(self.weights)
            return run_text(self.code).build(str(path))


@cache.in_use()
def port(
    model: str | ModelSource,
    out: Path | None,
    force: bool,
    flags: dict[str, Any],
    listener: Listener,
) -> Port:
    weights_file = out and out.parent / f"{out.stem}.safetensors"
    if weights_file and weights_file.is_file() and _metadata(weights_file) != _MARK:
        raise BadInput(
            f"The port's weights would replace {weights_file}, which port did not write. Give "
            "--out another name."
        )
    for file in (out, weights_file):
        if file and file.is_file() and not force:
            raise BadInput(
                f"{file} exists, and may hold your changes. Add --force, or give another name."
            )
    planner, settings = Planner(listener), parse_settings(flags)
    if bool(model) == bool(settings.script):
        raise BadInput('Give either a model, or --script "FILE.py ITS ARGUMENTS".')
    source = model and (model if isinstance(model, ModelSource) else _source_of(model))
    if source:
        settings = _settings_for(source, model, flags)
    else:
        source = (watched := planner.watch(settings)).script.source
    if out:
        own = Path(source.folder).glob("*") if source.catalog and source.folder else ()
        inputs = [Path(source.path), *own, *data_files(settings.data, settings.encoding)]
        refuse_overwriting([out, weights_file], inputs)
        # Not every input is known: a library's own code can open a checkpoint unseen.
        if out.is_file() and out.resolve().suffix != ".py" and out.stat().st_size:
            raise BadInput(
                f"{out} is no Python file, so --force does not replace it. Give FILE.py."
            )
    if settings.script:
        if not (step := watched.lifted.source):
            raise NotPorted(
                f"The script's step cannot be lifted, because {watched.lifted.why_not}."
            )
        data = scripts.recorded_data(watched, max(SAMPLES_TO_EXAMINE, watched.lifted.batch_size))
        source, settings = step, scripts.lifted_settings(settings, watched).replace(data=data)
    ported, data = _translate(planner, source, settings, out, weights_file)
    if not ported.generated:
        raise NotPorted(f"{ported.name} was not ported: {ported.untranslated}.")
    code = ported.code[ported.generated]
    if code.mismatch:
        reason = code.mismatch.explanation
        raise NotPorted(f"{ported.name} was not ported, because the check failed: {reason}.")
    outputs = "its own loss" if data.task.model_gives_loss else counted(ported.outputs, "output")
    summary = (
        f"The {API_NAMES[ported.generated]} port of {ported.name}, for samples of "
        f"{'any size' if code.any_size else describe(data.shape)} and {outputs}, "
    )
    if ported.unpaired:
        summary += f"is only comparable to it: {ported.unpaired}."
    else:
        summary += "does the same work."
    weights = safetensors.numpy.save(_named_weights(ported, ported.generated), _MARK)
    if out and weights_file:
        with atomic_write(weights_file) as saved:
            saved.write(weights)
        write_text(out, code.source.text)
        summary += f" It is in {out}, its function is build, and its weights are in {weights_file}."
    return Port(code.source.text, (summary, *(f"Note: {n}" for n in ported.notices)), weights)


def _source_of(text: str) -> ModelSource:
    return named_model(text) or parse_function(text, "The model")


def _settings_for(source: ModelSource, model: object, flags: dict[str, Any]) -> Settings:
    # A library's standard model gets ImageNet's shape, unless a flag describes the data.
    if source.catalog in ("torchvision", "timm", "keras") and flags.keys() <= {"timeout", "freeze"}:
        flags = flags | {"data": "synthetic:224x224x3:1000"}
    elif source.catalog in ("hf", "builtin") and "data" not in flags:
        raise BadInput(f"The data decides what {model} takes and gives. Add --data.")
    settings = parse_settings(flags | ({"model": model} if source.catalog else {}))
    return settings.replace(samples=SAMPLES_TO_EXAMINE) if synthetic(settings.data) else settings


def _metadata(weights: Path) -> dict[str, str] | None:
    with (
        contextlib.suppress(safetensors.SafetensorError, OSError),
        safetensors.safe_open(weights, "numpy") as file,
    ):
        return file.metadata()
    return None


def _named_weights(model: CodeModel, api: str) -> dict[str, np.ndarray]:
    weights = initial_weights(model, 0, api)
    return {
        t.path: np.require(weights[t.name], requirements="C")
        for t in model.code[api].tensors
        if t.path
    }


def _translate(
    planner: Planner,
    source: ModelSource,
    settings: Settings,
    out: Path | None,
    weights: Path | None,
) -> tuple[CodeModel, Dataset]:
    """Return the model with its generated port, and the data as the model takes it."""
    settings = settings if source.catalog else settings.replace(torch_model=source)
    data = planner.dataset(settings, "cpu")
    if not data.target_names:
        settings = settings.replace(loss="model")
    api: str = implementation(planner.watched.script.implementation).api if planner.watched else ""
    api = (
        api
        or APIS.get(source.catalog)
        or planner.examine(FindApi({api: source_for_data(source, api, data) for api in API_NAMES}))
    )
    while True:
        job = examination_job(
            {api: with_flags(source, settings)}, data, translate=True, compare=True
        )
        answer, opened_files = planner.examine(
            TrackOpenedFiles(replace(job, any_size=True)), settings.timeout
        )
        refuse_overwriting([out, weights], opened_files)
        if not isinstance(answer, OtherInputKind):
            return answer, data
        if answer.own_loop:
            raise BadInput(
                answer.refusal
                or f"{source} {answer.own_loop}, which no port can do. To port what it computes "
                "when it is called, add --loss task."
            )
        settings = settings.replace(**answer.flags(settings.extra_inputs))
        data = planner.dataset(settings, "cpu")
