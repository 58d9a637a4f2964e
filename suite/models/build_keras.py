"""The workload's model in Keras: the user's own, or one built from a model file."""

from collections.abc import Sequence

import keras

from suite.contract import COMPUTE_TYPES, CodeModel, Options, Workload
from suite.frameworks.rewriting import Rewrite, rewrite
from suite.models.code import keras_model
from suite.models.code.loading import load_text
from suite.models.files.source import keras_source


def set_policy(compute_type: str) -> None:
    keras.config.set_floatx("float32")  # Whatever the user's keras.json says.
    keras.config.set_dtype_policy(
        "float32" if compute_type == "float32" else f"mixed_{compute_type}"
    )


def build_model(
    workload: Workload, options: Options, rewrites: Sequence[Rewrite]
) -> tuple[keras.Model, list[str]]:
    """Builds it at the workload's precision. Also returns the options that changed nothing."""
    set_policy(COMPUTE_TYPES[workload.precision])
    if isinstance(workload.model, CodeModel):
        model = keras_model.load(workload.model, workload.data)
    else:
        model = load_text(keras_source(workload.model, options["layout"])).build()
    return model, rewrite(model, rewrites, options)
