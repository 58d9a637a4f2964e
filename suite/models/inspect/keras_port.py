"""The `Port` for a user's Keras model, which runs on the torch backend here."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import torch

from suite.contract import Batch
from suite.contract.code_model import ModelSource
from suite.frameworks.keras import internals, layer_types, weights
from suite.frameworks.keras.compiled import compile_arguments
from suite.frameworks.keras.updates import Stages
from suite.frameworks.patching import Patches
from suite.models.code import keras_model
from suite.models.code.keras_loss_model import LossOf
from suite.models.code.own_step import check_own_step, own_methods
from suite.models.code.signature import arguments_of
from suite.models.inspect.graph import Label
from suite.models.inspect.keras_layer_table import function_name, weight_groups
from suite.models.inspect.port import ExtraWork, Port
from suite.models.inspect.tracing import Tracer

_MODE_DEPENDENT = (keras.layers.Dropout, keras.layers.BatchNormalization)
_SHOWN_SETTINGS = ("pool_size", "strides", "padding", "axis", "size", "interpolation", "rate")


class KerasPort(Port):
    api = "keras"
    builder = keras_model
    model: keras.Model

    def __init__(self, source: ModelSource) -> None:
        internals.keep_tensorflow_out()
        keras.config.disable_traceback_filtering()
        keras.config.set_floatx("float32")  # Whatever the user's keras.json says.
        keras.config.set_dtype_policy("float32")
        super().__init__(source)
        #: The model as the user's code built it.
        self.own = self.model.model if isinstance(self.model, LossOf) else self.model
        check_own_step(self.own, "keras", source)
        file = source.path if source.catalog == "saved" else ""
        self.update_code(
            compiled_with=compile_arguments(self.own, file), wrapped=self.own is not self.model
        )

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: v.value for name, v in weights.tensors(self.model).items()}

    def layers(self) -> list[tuple[Label, Any]]:
        return [
            (_label(n, layer), layer) for n, layer in enumerate(weights.nested_layers(self.model))
        ]

    def arguments(self, required: bool = False) -> list[str]:
        declared = keras_model.input_names(self.model)
        if declared or not required:
            return declared or list(self.code.source.inputs)
        return arguments_of(type(self.model).call, required)[1:]

    def file_names(self) -> dict[str, str]:
        return {name: variable.path for name, variable in weights.tensors(self.model).items()}

    def names_by_layer(self) -> dict[str, list[str]]:
        """Returns the names that `tensors` has for the weights of each outermost layer."""
        names = {id(variable): name for name, variable in weights.tensors(self.model).items()}
        return {each.name: [names[id(v)] for v in each.weights] for each in self.model.layers}

    def call(self, x: Any, training: bool) -> Any:
        if training and not internals.TAKES_TRAINING.of(self.model):
            return self.model(x)  # `fit` calls such a model in the same way.
        return self.model(x, training=training)

    def losses(self, x: Any) -> Iterator[torch.Tensor]:
        names = self.code.source.inputs
        return Stages(self.model, dict(zip(("x", *names[1:]), names, strict=True))).losses(x)

    def left_out(self) -> list[str]:
        reports = self.code.wrapped and "compute_metrics" in own_methods(self.own, "keras")
        return super().left_out() + ["the model's own compute_metrics"] * reports

    def notices(self) -> list[str]:
        affected = [label for label, layer in self.layers() if isinstance(layer, _MODE_DEPENDENT)]
        if internals.TAKES_TRAINING.of(self.model) or not affected:
            return []
        return [
            f"The Keras model's call has no `training` argument, so `fit` runs {affected[0]} and "
            "every other layer in inference mode. Add the argument if you did not mean that."
        ]

    def watch(self, tracer: Tracer, patches: Patches) -> None:
        names = {id(variable): name for name, variable in weights.tensors(self.model).items()}

        def report(label: Label, layer: Any, run: Any, /, *args: Any, **kwargs: Any) -> Any:
            groups = weight_groups(layer, names, kwargs.get("training"))
            if getattr(layer, "tie_weights", False) and kwargs.get("reverse", any(args[1:2])):
                groups = []  # This is a further use of an embedding's table.
            call = partial(run, *args, **kwargs)
            if not groups or not isinstance(layer, layer_types.FUSING) or not layer.activation:
                return tracer.run_layer(label, groups, call, (args, kwargs))
            # torch's layers have no activation of their own, so this one becomes a separate step.
            activation = layer.activation
            with Patches() as temporary:
                temporary.set(layer, "activation", keras.activations.linear)
                y = tracer.run_layer(label, groups, call, (args, kwargs))
            fused = replace(label, type=f"{label.type}'s activation", leaf=True, settings="")
            return tracer.run_layer(fused, [], partial(activation, y), y)

        for label, layer in self.layers():
            patches.set(layer, "call", partial(report, label, layer, layer.call))

    def has_further_loss(self, batch: Batch[np.ndarray]) -> bool:
        """If it is compiled without a loss, those that its layers add are its whole loss."""
        if not (self.model.compiled and self.model.loss is None):
            return False
        self.trace(batch)
        return any(internals.OWN_LOSSES.of(layer) for _, layer in self.layers())

    def added_loss(self) -> torch.Tensor | float:
        return sum((loss.sum() for loss in self.model.losses), 0.0)

    def apply_constraints(self) -> None:
        for variable in self.model.trainable_weights:
            if variable.constraint:
                variable.assign(variable.constraint(variable.value))

    def extra_work(self) -> list[ExtraWork]:
        added = []
        for label, layer in self.layers():
            variables = internals.OWN_TRAINABLE.of(layer) if layer.trainable else []
            for v in variables:
                for check, function in ("regulariser", v.regularizer), ("constraint", v.constraint):
                    if function:
                        what = f"a {check} on its {v.name} ({function_name(function)})"
                        added.append(ExtraWork(label, check, what))
            if layer.activity_regularizer:
                added.append(ExtraWork(label, "regulariser", "an activity regulariser"))
            elif internals.OWN_LOSSES.of(layer):
                added.append(ExtraWork(label, "regulariser", "a loss of its own (add_loss)"))
            if isinstance(layer, keras.layers.SpectralNormalization):
                added.append(
                    ExtraWork(
                        label, "constraint", "spectral normalisation", portable=True, assigns=True
                    )
                )
        # A wrapped model's call computes its added losses, as any other operation.
        return [each for each in added if not (self.code.wrapped and each.check == "regulariser")]

    def can_leave_out(self, layer: Any, function: str) -> bool:
        fused = getattr(layer, "activation", None) is getattr(keras.activations, function)
        return fused or type(layer) is keras.layers.Softmax

    def layer_with_fixed_dtype(self) -> str | None:
        policy = keras.config.dtype_policy()
        for label, layer in self.layers():
            if hasattr(layer, "kernel_initializer") and layer.dtype_policy is not policy:
                return str(label)
        return None


def _label(place: int, layer: Any) -> Label:
    name = layer.name if place else ""  # The first layer is the model itself.
    leaf = place > 0 and not internals.INNER_LAYERS.of(layer)
    shown = [f"{key}={getattr(layer, key)}" for key in _SHOWN_SETTINGS if hasattr(layer, key)]
    return Label(place, name, type(layer).__name__, leaf, ", ".join(shown), layer.compute_dtype)
