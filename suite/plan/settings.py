"""Validates the flags of the commands, `suite.run` and `tox -e bench`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    model_validator,
)

from suite.contract.augmentation import AUGMENTATIONS, Augmentation
from suite.contract.code_model import Declared, ModelSource
from suite.contract.optimizer_kinds import OPTIMIZERS
from suite.contract.task import TASKS
from suite.data.raw import Flags
from suite.errors import BadInput
from suite.models.recipe import Recipe
from suite.results.command import flag, format_command, fraction

#: A list in one of these makes a sweep.
SWEPT = ("model", "precision", "batch_size")
#: These take FILE.py:FUNCTION, or in Python the thing itself.
CODE_FLAGS = ("torch_model", "keras_model", "torch_loss", "keras_loss")
#: These differ between nodes or describe their network, so results do not hold them.
_NOT_STORED = ("node_rank", "rendezvous", "trusted_network")
#: What a flag should be, where pydantic's own words would not help.
_WANTED = {
    "batch_size": "be a number from 1 up, or for run max",
    "encoding": "be an encoding that Python knows, such as utf-8, cp1252 or shift_jis",
    "optimizer": f"be one of {', '.join(OPTIMIZERS)}, or FILE.py:FUNCTION",
    "memory_limit": "be a size with its unit, such as 4GB",
    "replicas": "be a number from 1 up, or several such as 1,2,4",
    "betas": "be two numbers from 0 to below 1, such as 0.9,0.95",
    "class_weights": "be balanced, or a number from 0 up for each class, such as 1,5",
}


def _resolution(value: Any) -> float:
    # A bare 0.05 can only mean 5%, since no run resolves 0.05%. A bare 0.5 can mean either.
    if "%" not in str(value) and 0.1 < fraction(value) == float(value):
        raise BadInput(
            f"--resolution {value} can mean {float(value):g}% or {100 * float(value):g}%. Give "
            "one of those."
        )
    return fraction(value)


def _encoding(name: str) -> str:
    try:
        "a".encode(name)  # Unlike `codecs.lookup`, it refuses codecs such as base64.
    except LookupError:
        raise ValueError(name) from None
    return name


def _optimizer(text: str) -> str:
    if text not in OPTIMIZERS and ":" not in text:
        raise ValueError(text)
    return text


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _comma_separated(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def swept_values(value: Any) -> list[Any]:
    """Return the distinct values in a list or in text with commas, or else the value alone."""
    # Path.is_file raises for a list that is longer than a file's name can be.
    if isinstance(value, str) and not os.path.isfile(value):  # noqa: PTH113
        value = [part.strip() for part in value.split(",")]
    return list(dict.fromkeys(value)) if isinstance(value, list | tuple) else [value]


Count = Annotated[int, Field(ge=1, lt=2**63)]
Positive = Annotated[float, Field(gt=0)]
Text = Annotated[str, BeforeValidator(_path_as_text)]
Columns = Annotated[str, BeforeValidator(_comma_separated)]


class Settings(Recipe):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    contenders: tuple[str, ...] = ()
    script: Text | InstanceOf[ModelSource] | None = None
    data: Annotated[Any, BeforeValidator(_path_as_text)] = None
    samples: Annotated[int, Field(ge=2, lt=2**63)] | None = None
    steps: Count | None = None
    normalize: str = "half"
    image_size: Annotated[int, Field(ge=1, le=10_000)] | None = None
    channels: Count | None = None
    label: Columns | None = None
    drop: Columns | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    quotes: Literal["csv", "text"] | None = None
    task: Literal[*TASKS, "text_to_text"] | None = None  # type: ignore[valid-type]
    inputs: Literal["images", "table", "sequence", "tokens"] | None = None
    extra_inputs: Columns | None = None
    tokenizer: Text | None = None
    max_length: Annotated[int, Field(ge=2, le=1_000_000)] | None = None
    augment: Columns | None = None
    model: Text | None = None
    torch_model: str | InstanceOf[ModelSource] | None = None
    keras_model: str | InstanceOf[ModelSource] | None = None
    port: bool = False
    freeze: Columns | None = None
    optimizer: (
        Annotated[str, AfterValidator(_optimizer)]
        | InstanceOf[ModelSource]
        | InstanceOf[Declared]
        | None
    ) = None
    loss: Literal["task", "model"] | None = None
    torch_loss: str | InstanceOf[ModelSource] | None = None
    keras_loss: str | InstanceOf[ModelSource] | None = None
    mode: Literal["training", "inference"] = "training"
    batch_size: Count = 128
    memory_limit: Annotated[ByteSize, Field(ge=10**6)] | None = None
    precision: Literal["float32", "tf32", "bfloat16", "float16"] = "float32"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: str = "auto"
    replicas: Annotated[
        tuple[Annotated[int, Field(ge=1, le=4096)], ...],
        BeforeValidator(swept_values),
        Field(min_length=1),
        AfterValidator(lambda counts: tuple(sorted(set(counts)))),
    ] = (1,)
    sync_batch_norm: bool = False
    nodes: Annotated[int, Field(ge=1, le=4096)] = 1
    node_rank: Annotated[int, Field(ge=0)] = 0
    rendezvous: str | None = None
    trusted_network: bool = False
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None
    epochs: Count | None = None
    rounds: Count | None = None
    resolution: Annotated[Positive, BeforeValidator(_resolution)] = 0.05
    max_minutes: Positive | None = None
    timeout: Annotated[float, Field(gt=0, le=1e6)] | None = None
    schedule: Literal["turns", "serial"] = "turns"
    quick: bool = False
    load_only: bool = False
    unchecked: bool = False
    skip_parity: bool = False
    share_data: bool = False

    @model_validator(mode="before")
    @classmethod
    def _fine_tuning_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A Hugging Face model gets the batch size and learning rate of that library's Trainer."""
        if not str(given.get("model")).startswith("hf:"):
            return given
        has_own = (
            given.get("optimizer") not in (None, "adam", "adamw", "rmsprop")
            or given.get("mode") == "inference"
        )
        rate = {} if has_own else {"learning_rate": 5e-5}
        return {"batch_size": 8, **rate, **given}

    def data_flags(self) -> Flags:
        names = [field.name for field in fields(Flags) if field.name in Settings.model_fields]
        flags = Flags(**{name: getattr(self, name) for name in names})
        if self.model == "transformer":
            return replace(flags, inputs=flags.inputs or "tokens")
        own = self.model if (self.model or "").startswith("hf:") else None
        return replace(flags, tokenizer=flags.tokenizer or own)

    def own_models(self) -> dict[str, str | ModelSource | None]:
        """Return `--torch-model` and `--keras-model` by API."""
        return {"torch": self.torch_model, "keras": self.keras_model}

    def own_losses(self) -> dict[str, str | ModelSource]:
        given = {"torch": self.torch_loss, "keras": self.keras_loss}
        return {api: own for api, own in given.items() if own}

    def options(self) -> dict[str, Any]:
        """Return the flags that stand for an option of every contender."""
        return {"threads": self.threads} if self.threads else {}

    def replace(self, **changes: Any) -> Settings:
        return self.model_copy(update=changes)

    def given(self) -> dict[str, Any]:
        """Return the settings that were set, without those left at their defaults."""
        return {
            key: getattr(self, key) for key in Settings.model_fields if key in self.model_fields_set
        }


def parse_settings(given: Mapping[str, Any]) -> Settings:
    try:
        return Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if isinstance(cause := problem.get("ctx", {}).get("error"), BadInput):
            raise cause from None
        if problem["type"] == "extra_forbidden":
            raise BadInput(
                f"There is no setting {key!r}. Choose from: {', '.join(Settings.model_fields)}."
            ) from None
        wanted = problem["msg"].removeprefix("Input should ").partition(", unable")[0]
        if problem["type"] == "value_error":
            wanted = "be a percentage, such as 5%"
        wanted = _WANTED.get(key, wanted)
        raise BadInput(f"{flag(key)} cannot be {given[key]}: it should {wanted}.") from None


def parse_augment(text: str | None) -> Augmentation:
    names = {name.strip().lower() for name in (text or "").split(",")} - {"", "none"}
    if names - {*AUGMENTATIONS}:
        raise BadInput(f"--augment cannot be {text}. Give flip, crop or flip,crop.")
    return Augmentation("flip" in names, "crop" in names)


def _json_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    return _path_as_text(value)


def object_flags(given: Mapping[str, Any]) -> list[str]:
    """Return the flags whose values are Python objects, such as arrays or models."""
    keys = [
        key for key in ("script", "data", "optimizer", *CODE_FLAGS) if given.get(key) is not None
    ]
    return [key for key in keys if not isinstance(given[key], str | os.PathLike)]


def storable(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags as results store them, which is without Python objects."""
    if len(models := swept_values(given.get("model"))) > 1:
        given = {**given, "model": models}
    return {
        key: _json_value(value)
        for key, value in given.items()
        if value is not None and key not in (*object_flags(given), *_NOT_STORED)
    }


def command_line(command: str, given: Mapping[str, Any]) -> str:
    return format_command(command, storable(given), object_flags(given))
