"""A user's Keras model. `torch_model.py` has the same functions."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from suite.contract import Batch, CodeModel, Dataset
from suite.contract.code_model import SIGMOID_MARGIN, Code, ModelSource
from suite.frameworks.keras.weights import layers
from suite.models.code.keras_disable_dropout import disable_dropout
from suite.models.code.loading import call
from suite.models.code.patching import Patches


def build(source: ModelSource) -> keras.Model:
    return call(source, keras.Model, "keras.Model")


def materialize(model: keras.Model, example: Batch[np.ndarray]) -> None:
    """Calls the model once if it has no weights yet, as happens without an Input."""
    if not all(layer.built for layer in layers(model)) or not model.weights:
        model(example.take([0, 0]).map(np.zeros_like).x, training=False)


def giving_logits(forward: Callable[..., Any], activation: str) -> Callable[..., Any]:
    """Undoes the softmax or sigmoid at the end of `forward`."""

    def logits(*args: Any, **kwargs: Any) -> Any:
        probabilities = ops.cast(forward(*args, **kwargs), "float32")
        if activation == "softmax":
            return ops.log(ops.maximum(probabilities, 1e-30))
        probabilities = ops.clip(probabilities, SIGMOID_MARGIN, 1 - SIGMOID_MARGIN)
        return ops.log(probabilities / (1 - probabilities))

    return logits


def adapt(model: keras.Model, code: Code, deterministic: bool) -> Patches:
    """Patches the model to give logits and, if `deterministic`, to draw no random numbers."""
    patches, found = Patches(), layers(model)
    if code.removed_activation is not None and hasattr(
        found[code.removed_activation], "activation"
    ):
        patches.set(found[code.removed_activation], "activation", keras.activations.linear)
    elif code.removed_activation is not None:
        patches.set(found[code.removed_activation], "call", lambda inputs, mask=None: inputs)
    if code.inverted_activation:
        patches.set(model, "call", giving_logits(model.call, code.inverted_activation))
    if deterministic:
        disable_dropout(found, code, patches)
    return patches


def load(described: CodeModel, data: Dataset) -> keras.Model:
    """Builds the model as a trainer needs it."""
    code = described.code["keras"]
    model = build(code.source)
    materialize(model, data.split("train"))
    adapt(model, code, described.deterministic)
    return model
