"""What a model file may say."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

FORMAT_VERSION = 1
Fraction = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Conv(Strict):
    type: Literal["conv"]
    filters: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt = 1
    padding: Literal["valid", "same"] | NonNegativeInt = 0
    groups: PositiveInt = 1
    bias: bool = True


class Pool(Strict):
    type: Literal["max_pool", "avg_pool"]
    size: PositiveInt = 2
    stride: PositiveInt | None = None


class BatchNorm(Strict):
    type: Literal["batch_norm"]
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.1
    epsilon: Positive = 1e-5


class Dropout(Strict):
    type: Literal["dropout"]
    rate: Fraction


class Dense(Strict):
    type: Literal["dense"]
    units: Literal["classes"] | PositiveInt
    bias: bool = True


class Plain(Strict):
    type: Literal[
        "flatten", "global_avg_pool", "global_max_pool", "relu", "gelu", "tanh", "sigmoid"
    ]


class Residual(Strict):
    type: Literal["residual"]
    layers: list[LayerEntry] = Field(min_length=1)
    shortcut: list[LayerEntry] = []
    activation: Literal["relu", "gelu", "tanh", "sigmoid"] | None = None
    repeat: Annotated[int, Field(ge=1, le=1000)] = 1


LayerEntry = Annotated[
    Conv | Pool | BatchNorm | Dropout | Dense | Plain | Residual, Field(discriminator="type")
]


class OptimizerEntry(Strict):
    name: Literal["sgd", "adam", "adamw"] = "adam"
    learning_rate: Positive | None = None
    momentum: Fraction | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None


class ModelFile(Strict):
    format_version: Literal[1]
    name: str | None = None
    optimizer: OptimizerEntry = OptimizerEntry()
    layers: list[LayerEntry] = Field(min_length=1)
