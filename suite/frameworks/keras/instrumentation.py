"""What epochbench asks of a Keras trainer besides training: weights, outputs and read-backs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import attrgetter
from typing import Any, BinaryIO, Protocol

import keras
import numpy as np

from suite.contract import Clock, Options, Readback, Weights, Workload
from suite.contract.loader import Variant
from suite.frameworks.keras import internals
from suite.frameworks.keras.recorder import BatchRecorder
from suite.frameworks.keras.training import train, ways_to_predict
from suite.frameworks.keras.weights import all_layers, variables_of
from suite.frameworks.program import Use, run_program
from suite.frameworks.waiting import WaitingClock

#: Our name for each of an optimizer's attributes.
_SETTINGS = {key: key for key in ("momentum", "nesterov", "epsilon", "rho")}
_SETTINGS |= {"beta_1": "beta1", "beta_2": "beta2"}


class Pipeline(Protocol):
    """What each backend's `pipeline.py` provides."""

    #: What `fit` is given, once for all epochs and without `steps_per_epoch`. With that, Keras
    #: carries one iterator across epochs, and can train on too few or too many batches.
    dataset: Any
    #: With the user's own loader, what reads and counts its batches.
    feed: Any

    def begin_epoch(self, epoch: int) -> None:
        """Sets the order in which `dataset` next gives its samples."""

    def draw(self) -> int:
        """Brings an epoch's batches to the device without training, and counts them."""


class KerasInstrumented(ABC):
    """Each backend's `instrumentation.py` adds its knowledge of devices."""

    # The trainer builds these, and then calls `compile`.
    model: keras.Model
    idle: list[str]
    pipeline: Pipeline

    def __init__(self, workload: Workload, device: str, options: Options, record: bool) -> None:
        self.workload, self.device, self.options = workload, device, options
        self.loaded = 0
        self.predicts, self.record = False, record

    def compile(self, lines: Callable[[Use], list[str]], find: Any, criterion: Any) -> None:
        variables = {"model": self.model, "criterion": criterion, "batches": self.pipeline}
        self.program = run_program(lines, find, keras=keras, **variables)
        self.variables = variables_of(self.model, self.workload.model)
        self.recorder = BatchRecorder(self.model, self.workload) if self.record else None

    def fit(self, epochs: int, clock: Clock) -> None:
        train(self.model, self.pipeline, epochs, WaitingClock(clock, self.synchronize))

    @abstractmethod
    def synchronize(self) -> None:
        """Waits until the device has finished its work."""

    def load(self, epochs: int, clock: Clock) -> None:
        for epoch in range(epochs):
            clock.start()
            self.pipeline.begin_epoch(epoch)
            self.loaded += self.pipeline.draw()
            self.synchronize()
            clock.stop(None)

    def vary_loader(self, variant: Variant) -> None:
        self.pipeline.feed.vary(variant)

    def predict(self, x: Any) -> np.ndarray:
        return ways_to_predict(self.model)["direct"](keras.tree.map_structure(np.array, x))

    def predicting(self) -> AbstractContextManager[object]:
        return nullcontext()

    def request(self, x: Any) -> Callable[[], np.ndarray]:
        self.predicts = True
        return self.alternatives(x)[self.options["call"]]

    def alternatives(self, x: Any) -> dict[str, Callable[[], np.ndarray]]:
        return {name: partial(way, x) for name, way in ways_to_predict(self.model).items()}

    def set_weights(self, weights: Weights) -> None:
        for name, (_, variable) in self.variables.items():
            variable.assign(weights[name].reshape(variable.shape))

    def get_weights(self) -> Weights:
        variables = self.variables.items()
        return {name: np.array(each.numpy()).reshape(shape) for name, (shape, each) in variables}

    def save_weights(self, file: BinaryIO) -> None:
        np.savez(file, *self.model.get_weights())

    def batches_seen(self) -> list[tuple[np.ndarray, ...]]:
        return self.recorder.seen(self.replica_values) if self.recorder else []

    def replica_weights(self) -> list[Weights]:
        values = [self.replica_values(variable) for _, variable in self.variables.values()]
        return [dict(zip(self.variables, own, strict=True)) for own in zip(*values, strict=True)]

    def replica_values(self, variable: keras.Variable) -> list[np.ndarray]:
        """The variable's value in each replica of this process."""
        return [np.array(variable.numpy())]

    @property
    def optimizer(self) -> keras.Optimizer:
        """The first optimizer itself. In float16, it is inside a LossScaleOptimizer."""
        outer = self.model.optimizer
        return getattr(outer, "optimizers", [getattr(outer, "inner_optimizer", outer)])[0]

    @property
    def steps(self) -> int:
        if self.optimizer.gradient_accumulation_steps:
            return int(internals.BATCHES_SEEN.of(self.optimizer).numpy())
        return int(self.optimizer.iterations.numpy())

    @property
    def has_run(self) -> bool:
        """Whether Keras has run one of the steps that it can compile. A direct call is none."""
        return self.steps > 0 or (self.predicts and self.options["call"] != "direct")

    def _recipe(self) -> dict[str, Any]:
        """Returns the fields of a `Readback` that the optimizer knows."""
        own, trained = self.optimizer, set(map(id, self.model.trainable_weights))
        settings = {ours: getattr(own, key) for key, ours in _SETTINGS.items() if hasattr(own, key)}
        if not (wanted := self.workload.optimizer).is_usual:
            settings = {}
        if "rho" in settings:
            settings["epsilon"] **= 0.5
        settings |= {} if wanted.others else {"clip_norm": own.global_clipnorm or 0}
        settings |= {"accumulate": own.gradient_accumulation_steps or 1}
        decay = 0.0 if wanted.own_class else own.weight_decay or 0.0
        decayed = {
            name: not internals.IS_EXEMPT_FROM_DECAY.of(own)(variable)
            for name, (_, variable) in self.variables.items()
            if decay and id(variable) in trained and not wanted.others
        }
        return {
            "learning_rate": float(keras.ops.convert_to_numpy(own.learning_rate)),
            "weight_decay": decay,
            "groups": self._groups(),
            "optimizer": {key: float(value) for key, value in settings.items()},
            "decayed": decayed,
            "convention": getattr(own, "convention", ""),
        }

    def _groups(self) -> dict[str, list[tuple[int, float, float]]]:
        names = {id(variable): name for name, (_, variable) in self.variables.items()}
        found: dict[str, list[tuple[int, float, float]]] = {}
        for update, groups in enumerate(getattr(self.model.optimizer, "by_update", ())):
            for own, weights in groups:
                rate = float(keras.ops.convert_to_numpy(own.learning_rate))
                for name in (names[id(weight)] for weight in weights):
                    found.setdefault(name, []).append((update, rate, own.weight_decay or 0.0))
        return found

    def keras_readback(self, options: Options, compiled: bool, **fields: Any) -> Readback:
        """Completes a backend's own fields and options with what Keras knows."""
        layers = all_layers(self.model, self.workload.model)
        from_code = self.workload.code("keras")
        own_weights = internals.OWN_TRAINABLE.of if from_code else attrgetter("trainable_weights")
        types = Counter(layer.compute_dtype for layer in layers if own_weights(layer))
        options = {"steps_per_execution": self.model.steps_per_execution, **options}
        convolutions = [layer for layer in layers if isinstance(layer, keras.layers.Conv2D)]
        if convolutions and not from_code:
            options["layout"] = convolutions[0].data_format
        if self.steps and hasattr(self.optimizer, "fused_steps"):
            options["fused"] = self.optimizer.fused_steps > 0
        unfused = self.options.get("fused") and not hasattr(self.optimizer, "fused_steps")
        dropouts = [layer for layer in layers if isinstance(layer, keras.layers.Dropout)]
        return Readback(
            **self._recipe(),
            dropout_rates=[layer.rate for layer in dropouts if layer.rate],
            compute_type=types.most_common(1)[0][0],
            compiled=self.has_run and compiled,
            steps=self.steps,
            loaded=self.loaded,
            trained_on=self.pipeline.feed and self.pipeline.feed.trained_on,
            options={name: value for name, value in options.items() if name in self.options},
            idle=self.idle + (["fused"] if unfused else []),
            **fields,
        )
