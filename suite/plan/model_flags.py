"""Models that code builds, on the parent's side: the user's own, and those given by name."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from suite.contract import Dataset
from suite.contract.code_model import Source
from suite.contract.registry import implementation
from suite.errors import BadInput
from suite.models.code.catalogs import APIS
from suite.plan.contenders import Contender
from suite.plan.settings import Settings
from suite.storage import user_path


def named_model(text: str | None) -> Source | None:
    """What `--model` gives, unless that is a model file."""
    catalog, colon, name = (text or "").partition(":")
    if text and text.lower().endswith(".keras"):
        if not user_path(text).is_file():
            raise BadInput(f"--model: {text} does not exist. Check the path.")
        return Source("", str(user_path(text).absolute()), catalog="saved")
    if colon and catalog in APIS.keys() - {"saved"} and not user_path(text or "").is_file():
        return Source(name, catalog=catalog)
    return None


def function_in(text: str, flag: str) -> Source:
    place, _, function = text.rpartition(":")
    if not place or not function.isidentifier():
        raise BadInput(
            f"{flag} {text} names no function. Give FILE.py:FUNCTION or package.module:FUNCTION."
        )
    if user_path(place).is_file():
        return Source(function, str(user_path(place).absolute()))
    if place.endswith(".py") or not re.fullmatch(r"\w+(\.\w+)*", place):
        raise BadInput(f"{flag}: {place} does not exist. Check the path.")
    return Source(function, module=place, folder=os.fspath(Path.cwd()))


def references(settings: Settings) -> dict[str, Source]:
    """By API."""
    given = {"torch": settings.torch_model, "keras": settings.keras_model}
    found = {
        api: text if isinstance(text, Source) else function_in(text, f"--{api}-model")
        for api, text in given.items()
        if text is not None
    }
    if found and settings.model:
        raise BadInput("--model and a model from your own code exclude each other. Give one.")
    named = named_model(settings.model)
    return {APIS[named.catalog]: named} if named else found


def for_data(source: Source, api: str, data: Dataset) -> Source:
    return replace(source.for_samples(api, data.shape), classes=data.task.outputs)


def translates(settings: Settings) -> bool:
    """Whether a missing port is to be generated."""
    return settings.port or named_model(settings.model) is not None


def check_references(settings: Settings, contenders: Sequence[Contender]) -> None:
    code = references(settings)
    if settings.port and len(code) != 1:
        raise BadInput(
            "--port writes the missing one of two ports. Give --torch-model or --keras-model "
            "alone, or leave it out."
        )
    for contender in contenders if code and not translates(settings) else ():
        api = implementation(contender.implementation).api
        if api not in code:
            raise BadInput(
                f"{contender.name} has no model. Add --{api}-model or --port, or leave it out."
            )
