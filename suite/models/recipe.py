"""The recipe's settings, which have the same names as flags, as keywords and in a model file."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from suite.contract.layers import Fraction, Positive
from suite.contract.optimizer import SCHEDULES


def _as_tuple(value: Any) -> Any:
    """Takes a list, an array or text with commas."""
    if isinstance(value, str):
        return value if value == "balanced" else tuple(value.split(","))
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, list) else value


Steps = Annotated[int, Field(ge=1, lt=2**31)]
NonNegative = Annotated[float, Field(ge=0)]


class Recipe(BaseModel):
    """None leaves a setting to the model's file, to its `compile`, or else to the default."""

    learning_rate: Positive | None = None
    momentum: Fraction | None = None
    nesterov: bool | None = None
    betas: Annotated[tuple[Fraction, Fraction], BeforeValidator(_as_tuple)] | None = None
    epsilon: Positive | None = None
    rho: Fraction | None = None
    weight_decay: NonNegative | None = None
    no_bias_decay: bool | None = None
    lr_schedule: Literal[SCHEDULES] | None = None  # type: ignore[valid-type]
    warmup_steps: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    decay_steps: Steps | None = None
    clip_norm: NonNegative | None = None
    accumulate: Steps | None = None
    label_smoothing: Fraction | None = None
    class_weights: Annotated[
        tuple[NonNegative, ...] | Literal["balanced"] | None, BeforeValidator(_as_tuple)
    ] = None

    def recipe(self) -> dict[str, Any]:
        """Returns the settings that were given."""
        own = {key: getattr(self, key) for key in Recipe.model_fields}
        return {key: value for key, value in own.items() if value is not None}
