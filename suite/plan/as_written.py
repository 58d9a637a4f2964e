"""Keeps the settings in a user's code, such as `jit_compile`, or names them as left out."""

import json
from collections.abc import Sequence

from suite.contract import Dataset, Model
from suite.contract.options import API_NAMES, Implementation, Setting, Value
from suite.contract.registry import implementation
from suite.plan.contenders import Contender
from suite.plan.settings import Settings

_PRECISIONS: dict[Setting, str] = {
    ("dtype_policy", "mixed_bfloat16"): "bfloat16",
    ("dtype_policy", "mixed_float16"): "float16",
}
_INPUTS = {"unit": "pixels from 0 to 1", "none": "the values as they are stored"}


def written_settings(model: Model, api: str) -> list[Setting]:
    code = model.code.get(api)
    text = code.compiled_with if code else ""
    settings = json.loads(text)["settings"].items() if text else ()
    return [each for each in settings if not (code and code.wrapped and each[0] == "loss_weights")]


def options_for(setting: Setting, described: Implementation) -> dict[str, Value]:
    """Return the option that stands for the setting, if the implementation has one."""
    name, value = setting
    for option in described.options:
        if setting in option.written_as:
            return {option.name: option.written_as[setting]}
        if option.name == name and value is not None:
            return {name: value}
    return {}


def with_models_flags(
    settings: Settings, model: Model, data: Dataset
) -> tuple[Settings, list[str]]:
    """Set the flags that the model's code implies, unless the user gave them. Add notices."""
    given, notices = settings.given(), []
    for setting in written_settings(model, "keras"):
        if setting in _PRECISIONS and "precision" not in given:
            settings = settings.replace(precision=_PRECISIONS[setting])
            notices.append(f"The model's {_text(setting)} gives --precision {settings.precision}.")
    wanted = next((code.normalize for code in model.code.values() if code.normalize), None)
    if wanted and "normalize" not in given and not data.loader:
        settings = settings.replace(normalize=wanted)
        notices.append(
            f"The model scales its own input, so it gets {_INPUTS[wanted]} (--normalize {wanted})."
        )
    return settings, notices


def left_out(model: Model, contenders: Sequence[Contender], precision: str) -> list[str]:
    """Name what the user wrote and the contenders of that framework do not run."""
    clauses: list[str] = []
    for api, code in model.code.items():
        clauses += () if code.source.text else code.left_out
        own = {
            contender.implementation: contender.written
            for contender in contenders
            if implementation(contender.implementation).api == api and not contender.unavailable
        }
        for setting in written_settings(model, api):
            if _PRECISIONS.get(setting) == precision:
                continue
            without = [name for name, written in own.items() if not _keeps(name, written, setting)]
            who = f" in {' and '.join(without)}" if len(without) < len(own) else ""
            if without or not own:
                clauses.append(f"the {API_NAMES[api]} model's {_text(setting)}{who}")
    return list(dict.fromkeys(clauses))


def _keeps(name: str, written: dict[str, Value], setting: Setting) -> bool:
    described = implementation(name)
    is_set = any(
        # A later setting may have refined the value, as torch.compile's mode does.
        key in written and (written[key] == value or setting[1] is None)
        for key, value in options_for(setting, described).items()
    )
    return setting in described.always_follows or is_set


def _text(setting: Setting) -> str:
    name, value = setting
    return name if value is None else f"{name}={value}"
