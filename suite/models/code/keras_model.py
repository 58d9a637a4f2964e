"""A user's Keras model. `torch_model.py` has the same functions."""

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from suite.contract import Batch, CodeModel, Dataset
from suite.contract.code_model import SIGMOID_MARGIN, Code, ModelSource
from suite.frameworks.keras.compiled import build_noting_settings
from suite.frameworks.keras.internals import INNER_LAYERS
from suite.frameworks.keras.weights import nested_layers
from suite.frameworks.patching import Patches
from suite.models.code.freezing import frozen_names
from suite.models.code.keras_disable_dropout import disable_dropout
from suite.models.code.keras_loss_model import LossOf
from suite.models.code.loading import call
from suite.models.code.own_step import has_own_keras_loss, set_aside
from suite.models.code.signature import LABELS, first_output, match_inputs, only_loss


def build(source: ModelSource) -> keras.Model:
    model = build_noting_settings(source, lambda: call(source, keras.Model, "keras.Model"))
    if source.freeze:
        freeze(model, source.freeze)
    if source.loss == "model" and _has_compiled_loss(model):
        return with_its_loss(model, ast.literal_eval(source.batch), source.task)
    if source.loss == "model":
        model.call = only_loss(model.call)
    if source.inputs[1:]:
        connect(model, source.inputs)
    return model


def _has_compiled_loss(model: keras.Model) -> bool:
    """A model that takes the targets as an input computes its loss when it is called."""
    takes_targets = {*input_names(model)} & {*LABELS}
    return has_own_keras_loss(model) or bool(model.compiled and not takes_targets)


def with_its_loss(model: keras.Model, structure: Any, task: str) -> keras.Model:
    """A `compute_loss` that builds on Keras' own gets the task's loss, if none is compiled."""
    losses = {
        "regression": keras.losses.MeanSquaredError(),
        "binary": (binary := keras.losses.BinaryCrossentropy(from_logits=True)),
        "multilabel": binary,
    }
    if not model.compiled and task != "own_loss":
        usual = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        keras.Model.compile(model, optimizer=None, loss=losses.get(task, usual))
    return LossOf(model, structure)


def input_names(model: keras.Model) -> list[str]:
    """The names of a functional or sequential model's inputs. Other models declare none."""
    if not isinstance(model, keras.Function):
        return ["x"] if isinstance(model, keras.Sequential) else []
    return [*model.input] if isinstance(model.input, dict) else [each.name for each in model.inputs]


def connect(model: keras.Model, names: Sequence[str]) -> None:
    """Lets the model be called with a batch's inputs. One that declares none gets a dictionary."""
    declared, call = input_names(model), model.call
    matched = match_inputs(declared or names, names)
    by_name = not declared or isinstance(getattr(model, "input", None), dict)

    def renaming(batch: Any, **kwargs: Any) -> Any:
        named = {argument: batch[key] for key, argument in matched.items()}
        listed = [named.get(name) for name in declared]
        kwargs.pop("mask", None)
        return call(named if by_name else listed if listed[1:] else listed[0], **kwargs)

    model.input_spec = None
    model.call = renaming


def freeze(model: keras.Model, patterns: str) -> None:
    def nested(layer: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for inner in INNER_LAYERS.of(layer):
            yield prefix + inner.name, inner
            yield from nested(inner, f"{prefix}{inner.name}.")

    found = [(name, layer, layer.trainable) for name, layer in nested(model, "")]
    frozen = frozen_names([name for name, _, _ in found], patterns)
    for name, layer, trainable in found:  # Setting it also sets the layers inside, which follow.
        if layer.trainable != (trainable and name not in frozen):
            layer.trainable = not layer.trainable


def materialize(model: keras.Model, example: Batch[np.ndarray]) -> None:
    """Calls the model once if it has no weights yet, as happens without an Input."""
    for layer in nested_layers(model):
        if isinstance(layer, keras.Model):  # TensorFlow refuses the name of a class like `_Net`.
            layer.name = layer.name.lstrip("_")
    if not all(layer.built for layer in nested_layers(model)) or not model.weights:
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


def remove_activation(model: keras.Model, place: int, assign: Any = setattr) -> None:
    layer = nested_layers(model)[place]
    if hasattr(layer, "activation"):
        assign(layer, "activation", keras.activations.linear)
    else:
        assign(layer, "call", lambda inputs, mask=None: inputs)


def adapt(model: keras.Model, code: Code, deterministic: bool) -> Patches:
    """Patches the model to give logits and, if `deterministic`, to draw no random numbers."""
    patches, found = Patches(), nested_layers(model)
    if code.removed_activation is not None:
        remove_activation(model, code.removed_activation, patches.set)
    if code.returns_structure:
        patches.set(model, "call", first_output(model.call))
    if code.inverted_activation:
        patches.set(model, "call", giving_logits(model.call, code.inverted_activation))
    if deterministic:
        disable_dropout(found, code, patches)
    return patches


def load(described: CodeModel, data: Dataset) -> keras.Model:
    """Builds the model as a trainer needs it."""
    code = described.code["keras"]
    model = build(code.source)
    set_aside(model)
    materialize(model, data.split("train"))
    adapt(model, code, described.deterministic)
    return model
