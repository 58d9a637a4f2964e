"""A user's Keras model, on the torch backend."""

from dataclasses import replace
from functools import partial
from typing import Any

import keras
import torch

from suite.contract.code_model import Source
from suite.frameworks.keras import internals, layer_types
from suite.models.code import keras_model
from suite.models.code.patching import Patches
from suite.models.inspect.graph import Label
from suite.models.inspect.keras_units import units_of
from suite.models.inspect.port import Addition, Port, required_arguments
from suite.models.inspect.tracing import Tracer

_MODAL = (keras.layers.Dropout, keras.layers.BatchNormalization)
_SHOWN = ("pool_size", "strides", "padding", "axis", "size", "interpolation")


class KerasPort(Port):
    api, backend = "keras", keras_model
    model: keras.Model

    def __init__(self, source: Source) -> None:
        internals.keep_tensorflow_out()
        keras.config.disable_traceback_filtering()
        keras.config.set_floatx("float32")  # Whatever the user's keras.json says.
        keras.config.set_dtype_policy("float32")
        super().__init__(source)

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: v.value for name, v in keras_model.tensors(self.model).items()}

    def parameters(self) -> dict[str, torch.Tensor]:
        return self.tensors()

    def labels(self) -> list[Label]:
        return [
            Label(
                place,
                layer.name if place else "",
                type(layer).__name__,
                bool(place and not internals.INNER_LAYERS.of(layer)),
                ", ".join(f"{key}={getattr(layer, key)}" for key in _SHOWN if hasattr(layer, key)),
                layer.compute_dtype,
            )
            for place, layer in enumerate(keras_model.layers(self.model))
        ]

    def inputs(self) -> list[str]:
        if isinstance(self.model, keras.Function):
            return [each.name for each in self.model.inputs]
        return required_arguments(self.model.call)

    def layout(self, x: torch.Tensor) -> torch.Tensor:
        return x

    def forward(self, x: torch.Tensor, training: bool) -> Any:
        if training and not internals.TAKES_TRAINING.of(self.model):
            return self.model(x)  # As `fit` does.
        return self.model(x, training=training)

    def notices(self) -> list[str]:
        modal = [label for label, layer in self.layers() if isinstance(layer, _MODAL)]
        if internals.TAKES_TRAINING.of(self.model) or not modal:
            return []
        return [
            f"The Keras model's call has no `training` argument, so `fit` runs {modal[0]} and "
            "every other layer in inference mode. Add the argument if you did not mean that."
        ]

    def watch(self, tracer: Tracer, patches: Patches) -> None:
        names = {id(variable): name for name, variable in keras_model.tensors(self.model).items()}

        def report(label: Label, layer: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
            units = units_of(label, layer, names, kwargs.get("training"))
            call = partial(
                tracer.layer, label, units, partial(run, *args, **kwargs), (args, kwargs)
            )
            if not units or not isinstance(layer, layer_types.FUSING) or not layer.activation:
                return call()
            # torch's layers have no activation of their own, so this one is a step apart.
            with Patches() as apart:
                activation = layer.activation
                apart.set(layer, "activation", keras.activations.linear)
                y = call()
            fused = replace(label, type=f"{label.type}'s activation", leaf=True, settings="")
            return tracer.layer(fused, [], partial(activation, y), [y])

        for label, layer in self.layers():
            patches.set(layer, "call", partial(report, label, layer, layer.call))

    def own_loss(self) -> torch.Tensor | float:
        return sum((loss.sum() for loss in self.model.losses), 0.0)

    def constrain(self) -> None:
        for variable in self.model.trainable_weights:
            if variable.constraint:
                variable.assign(variable.constraint(variable.value))

    def additions(self) -> list[Addition]:
        found = []
        for label, layer in self.layers():
            for variable in internals.OWN_TRAINABLE.of(layer) if layer.trainable else ():
                things = {"regulariser": variable.regularizer, "constraint": variable.constraint}
                for check, thing in things.items():
                    if thing:
                        name = getattr(thing, "__name__", type(thing).__name__)
                        what = f"a {check} on its {variable.name} ({name})"
                        found.append(Addition(label, check, what))
            if layer.activity_regularizer:
                found.append(Addition(label, "regulariser", "an activity regulariser"))
            elif internals.OWN_LOSSES.of(layer):
                found.append(Addition(label, "regulariser", "a loss of its own (add_loss)"))
            if isinstance(layer, keras.layers.SpectralNormalization):
                found.append(Addition(label, "constraint", "spectral normalisation", portable=True))
        return found

    def can_leave_out(self, layer: Any, function: str) -> bool:
        fused = getattr(layer, "activation", None) is getattr(keras.activations, function)
        return fused or type(layer) is keras.layers.Softmax

    def keeps_its_type(self) -> str | None:
        policy = keras.config.dtype_policy()
        for label, layer in self.layers():
            if hasattr(layer, "kernel_initializer") and layer.dtype_policy is not policy:
                return str(label)
        return None
