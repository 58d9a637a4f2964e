"""Finds a Keras model's layers and variables, and names them as the contract's `Weights` does."""

from collections import Counter

import keras

from suite.contract import CodeModel, Model, Workload
from suite.contract.layers import Shape
from suite.contract.network import walk
from suite.frameworks.keras.internals import FLATTEN_LAYERS, OWN_NON_TRAINABLE, OWN_TRAINABLE


def nested_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """The model and every layer in it, however deeply nested."""
    return FLATTEN_LAYERS.of(model)()


def all_layers(model: keras.Model, described: Model) -> list[keras.layers.Layer]:
    """A model file's layers are not nested, so finding them needs no private name of Keras."""
    return nested_layers(model) if isinstance(described, CodeModel) else model.layers


def batch_norms_to_sync(model: keras.Model, workload: Workload) -> list[keras.layers.Layer]:
    """The layers that must normalise by the whole batch, and not by one replica's rows."""
    if not workload.replicas.sync_batch_norm:
        return []
    kind = keras.layers.BatchNormalization
    return [layer for layer in all_layers(model, workload.model) if isinstance(layer, kind)]


def tensors(model: keras.Model) -> dict[str, keras.Variable]:
    """Every floating-point variable. Only their order is the same in every process, because
    Keras numbers the names of layers as a process makes them."""
    found: dict[int, tuple[str, keras.Variable]] = {}
    uses: Counter[str] = Counter()
    for layer in nested_layers(model):
        for variable in OWN_TRAINABLE.of(layer) + OWN_NON_TRAINABLE.of(layer):
            if id(variable) not in found and "float" in variable.dtype:
                uses[name := f"{layer.name}/{variable.name}"] += 1
                found[id(variable)] = f"{name} #{uses[name]}" if uses[name] > 1 else name, variable
    return dict(found.values())


def weights_at(model: keras.Model, places: list[int]) -> list[keras.Variable]:
    found = [*tensors(model).values()]
    return [found[place] for place in places]


def variables_of(model: keras.Model, described: Model) -> dict[str, tuple[Shape, keras.Variable]]:
    """Each variable, by its name in `Weights` and with the shape that it has there."""
    if isinstance(described, CodeModel):
        pairs = zip(described.code["keras"].tensors, tensors(model).values(), strict=True)
        return {tensor.name: (tensor.shape, variable) for tensor, variable in pairs}
    found = {}
    for layer in walk(described.layers):
        if shapes := layer.weight_shapes():
            variables = model.get_layer(layer.name).weights
            for (role, shape), variable in zip(shapes.items(), variables, strict=True):
                found[f"{layer.name}/{role}"] = shape, variable
    return found
