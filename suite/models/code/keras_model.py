"""A user's Keras model. `torch_model.py` has the same functions."""

from typing import Any

import keras
import numpy as np
from keras import ops

from suite.contract import CodeModel
from suite.contract.code_model import NEARLY_CERTAIN, Code, Source
from suite.frameworks.keras.weights import layers as layers
from suite.frameworks.keras.weights import tensors as tensors
from suite.models.code.keras_disable_dropout import silence
from suite.models.code.loading import call
from suite.models.code.patching import Patches


def build(source: Source) -> keras.Model:
    return call(source, keras.Model, "keras.Model")


def materialize(model: keras.Model, input_shape: tuple[int, ...], sample_type: str) -> None:
    """A model without an Input has no weights until its first call."""
    if not all(layer.built for layer in layers(model)) or not model.weights:
        model(np.zeros((2, *input_shape), sample_type), training=False)


def adapt(model: keras.Model, code: Code, silent: bool) -> Patches:
    """Make it give logits and, if `silent`, draw nothing."""
    patches, found, forward = Patches(), layers(model), model.call

    def logits(*args: Any, **kwargs: Any) -> Any:
        chances = ops.cast(forward(*args, **kwargs), "float32")
        if code.undone == "softmax":
            return ops.log(ops.maximum(chances, 1e-30))
        chances = ops.clip(chances, NEARLY_CERTAIN, 1 - NEARLY_CERTAIN)
        return ops.log(chances / (1 - chances))

    if code.left_out is not None and hasattr(found[code.left_out], "activation"):
        patches.set(found[code.left_out], "activation", keras.activations.linear)
    elif code.left_out is not None:
        patches.set(found[code.left_out], "call", lambda inputs, mask=None: inputs)
    if code.undone:
        patches.set(model, "call", logits)
    if silent:
        silence(found, code, patches)
    return patches


def ready(described: CodeModel) -> keras.Model:
    code = described.code["keras"]
    model = build(code.source)
    materialize(model, described.input_shape, described.sample_type)
    adapt(model, code, described.silent)
    return model
