"""Training with `model.fit`. A backend adds its pipeline and its knowledge of devices."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, Protocol

import keras
import numpy as np

from suite.contract import (
    COMPUTE_TYPES,
    LOSS_SCALE,
    Clock,
    Options,
    Readback,
    Task,
    Weights,
    Workload,
)
from suite.frameworks.keras import internals
from suite.frameworks.keras.model import ModelBuilder, options_of
from suite.frameworks.keras.recorder import Recorder
from suite.frameworks.keras.weights import get_weights, set_weights
from suite.models.code.keras_model import layers


class Pipeline(Protocol):
    #: What `fit` is given.
    dataset: Any

    def begin_epoch(self, epoch: int) -> None: ...

    def draw(self) -> int:
        """Brings an epoch's batches to the device without training, and counts them."""


class EpochTimer(keras.callbacks.Callback):
    """Epoch hooks only: a batch hook would make Keras wait for the device in every step."""

    def __init__(self, clock: Clock, pipeline: Pipeline, synchronize: Callable[[], None]) -> None:
        super().__init__()
        self.clock, self.pipeline, self.synchronize = clock, pipeline, synchronize

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.clock.start()
        self.pipeline.begin_epoch(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.synchronize()
        self.clock.stop(logs.get("loss"))


class KerasTrainer(ABC):
    def __init__(
        self,
        workload: Workload,
        options: Options,
        record: bool,
        *,
        pipeline: Pipeline,
        builder: ModelBuilder,
        jit_compile: bool | str,
        optimizers: Mapping[str, type],
        loss: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        self.workload, self.pipeline, self.loaded = workload, pipeline, 0
        self.options = options
        compute_type = COMPUTE_TYPES[workload.precision]
        keras.config.set_floatx("float32")  # Whatever the user's keras.json says.
        keras.config.set_dtype_policy(
            "float32" if compute_type == "float32" else f"mixed_{compute_type}"
        )
        self.model, self.variables = builder.build(workload.model)
        # A model file's layers all lie directly in the model, which takes no private name.
        self.layers = layers(self.model) if workload.code("keras") else self.model.layers
        for layer in self.layers if workload.replicas.sync_batch_norm else ():
            if isinstance(layer, keras.layers.BatchNormalization):
                self.share_statistics(layer)
        self.optimizer = optimizer = build_optimizer(workload, optimizers)
        if compute_type == "float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, LOSS_SCALE)
        self.model.compile(
            optimizer=optimizer,
            loss=loss or build_loss(workload.task),
            jit_compile=jit_compile,
            steps_per_execution=options["steps_per_execution"],
        )
        self.recorder = Recorder(self.model, workload) if record else None

    def fit(self, epochs: int, clock: Clock) -> None:
        # One call for all epochs, and no steps_per_epoch: with it, Keras carries one iterator
        # across epochs and can train on too few or too many batches.
        timer = EpochTimer(clock, self.pipeline, self.synchronize)
        self.model.fit(
            self.pipeline.dataset, epochs=epochs, shuffle=False, verbose=0, callbacks=[timer]
        )

    def load(self, epochs: int, clock: Clock) -> None:
        timer = EpochTimer(clock, self.pipeline, self.synchronize)
        for epoch in range(epochs):
            timer.on_epoch_begin(epoch)
            self.loaded += self.pipeline.draw()
            timer.on_epoch_end(epoch, {})

    def predict(self, x: np.ndarray) -> np.ndarray:
        logits = self.model(np.array(x), training=False)
        return keras.ops.convert_to_numpy(keras.ops.cast(logits, "float32"))

    def set_weights(self, weights: Weights) -> None:
        set_weights(self.variables, weights)

    def get_weights(self) -> Weights:
        return get_weights(self.variables)

    def batches_seen(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.recorder.seen(self.copies) if self.recorder else []

    def replica_weights(self) -> list[Weights]:
        copies = [self.copies(variable) for _, variable in self.variables.values()]
        return [dict(zip(self.variables, own, strict=True)) for own in zip(*copies, strict=True)]

    def copies(self, variable: keras.Variable) -> list[np.ndarray]:
        """Its value in each of this process's replicas."""
        return [np.array(variable.numpy())]

    def readback(self) -> Readback:
        inner, nested = self.layers, self.workload.code("keras")
        own = internals.OWN_TRAINABLE.of if nested else attrgetter("trainable_weights")
        types = Counter(layer.compute_dtype for layer in inner if own(layer))
        steps = int(self.optimizer.iterations.numpy())
        options = {"steps_per_execution": self.model.steps_per_execution}
        options |= {} if nested else options_of(inner)
        if steps and hasattr(self.optimizer, "fused_steps"):
            options["fused"] = self.optimizer.fused_steps > 0
        options |= self.options_in_effect(trained=steps > 0)
        return Readback(
            device=self.device_of(self.model.trainable_weights[0].value),
            learning_rate=float(self.optimizer.learning_rate.numpy()),
            weight_decay=self.optimizer.weight_decay or 0.0,
            dropout_rates=[d.rate for d in inner if isinstance(d, keras.layers.Dropout) and d.rate],
            compute_type=types.most_common(1)[0][0],
            tf32=self.tf32_allowed(),
            compiled=steps > 0 and self.is_compiled(),
            steps=steps,
            loaded=self.loaded,
            fallback=self.fallback(),
            replicas=self.replicas(),
            options={name: value for name, value in options.items() if name in self.options},
        )

    def is_compiled(self) -> bool:
        return bool(self.model.jit_compile)

    def fallback(self) -> str | None:
        return None

    @abstractmethod
    def options_in_effect(self, trained: bool) -> Options:
        """Those of this backend."""

    @abstractmethod
    def share_statistics(self, layer: keras.layers.BatchNormalization) -> None:
        """Makes it normalise by the whole batch, and not by one replica's rows."""

    @abstractmethod
    def replicas(self) -> int: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def device_of(self, tensor: Any) -> str: ...

    @abstractmethod
    def tf32_allowed(self) -> bool: ...


def build_loss(task: Task) -> keras.Loss:
    if task.loss == "cross_entropy":
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    if task.loss == "binary_cross_entropy":
        return keras.losses.BinaryCrossentropy(from_logits=True)
    return keras.losses.MeanSquaredError()


def build_optimizer(workload: Workload, replacements: Mapping[str, type]) -> Any:
    wanted = workload.optimizer
    if wanted.name == "sgd":
        return replacements.get("sgd", keras.optimizers.SGD)(wanted.learning_rate, wanted.momentum)
    # Keras' AdamW is its Adam with a weight decay.
    return replacements.get("adam", keras.optimizers.Adam)(
        wanted.learning_rate,
        wanted.beta1,
        wanted.beta2,
        wanted.epsilon,
        weight_decay=wanted.weight_decay or None,
    )
