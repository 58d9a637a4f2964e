"""The workload's model in Keras: the user's own, or one built from a model file."""

from typing import Any

import keras

from suite.contract import COMPUTE_TYPES, CodeModel, Options, Workload
from suite.frameworks.keras.model import ModelBuilder
from suite.models.code import keras_model


def build_model(workload: Workload, options: Options, **faster_parts: Any) -> keras.Model:
    """Builds it at the workload's precision. `faster_parts` are those of `ModelBuilder`."""
    compute_type = COMPUTE_TYPES[workload.precision]
    keras.config.set_floatx("float32")  # Whatever the user's keras.json says.
    keras.config.set_dtype_policy(
        "float32" if compute_type == "float32" else f"mixed_{compute_type}"
    )
    if isinstance(workload.model, CodeModel):
        return keras_model.load(workload.model, workload.data)
    return ModelBuilder(options, **faster_parts).build(workload.model)
