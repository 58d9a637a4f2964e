"""What a model file may say. The keys of each layer come from its type in the contract."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Union

from pydantic import BaseModel, ConfigDict, Field, create_model

from suite.contract.layers import LAYER_TYPES, LayerType
from suite.contract.optimizer_kinds import OPTIMIZERS
from suite.models.recipe import Recipe

FORMAT_VERSION = 1


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def _layer_table(kind: str, layer_type: type[LayerType]) -> type[Table]:
    """Returns a subclass of the layer type that validates its keys."""
    keys: dict[str, Any] = {"type": (Literal[kind], ...)}
    if kind == "residual":  # Its inner layers are tables too.
        keys["layers"] = ("list[LayerEntry]", Field(min_length=1))
        keys["shortcut"] = ("list[LayerEntry]", [])
    bases: Any = (Table, layer_type)
    return create_model(kind, __base__=bases, __module__=__name__, **keys)


_LAYER_TABLES = [_layer_table(kind, layer_type) for kind, layer_type in LAYER_TYPES.items()]
LayerEntry: Any = Annotated[Union[*_LAYER_TABLES], Field(discriminator="type")]


class OptimizerEntry(Table, Recipe):
    name: Literal[OPTIMIZERS] = "adam"  # type: ignore[valid-type]


class ModelFile(Table):
    format_version: Literal[1]
    name: str | None = None
    optimizer: OptimizerEntry = OptimizerEntry()
    layers: list[LayerEntry] = Field(min_length=1)
