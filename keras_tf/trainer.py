"""Keras' `fit` on TensorFlow. The model and the call are in `suite.frameworks.keras`."""

import contextlib

import keras
import numpy as np
import tensorflow as tf

from keras_tf import runtime
from keras_tf.optimizers import Adam, FusedAdam, FusedSGD
from keras_tf.pipeline import Pipeline
from suite.contract import Options, Workload
from suite.frameworks.keras.internals import SYMBOLIC_BUILD
from suite.frameworks.keras.model import ModelBuilder
from suite.frameworks.keras.trainer import KerasTrainer


class Trainer(KerasTrainer):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        self.on_gpu = device != "cpu"
        across = runtime.strategy_for(workload, device)
        # `runtime.configure` leaves the chosen GPUs as the only visible ones.
        pipeline = Pipeline(workload, options, "GPU:0" if self.on_gpu else None, across, record)
        self.batches = pipeline
        # Keras' own "auto" asks whether the machine has a GPU, not whether it is in use.
        xla = {"auto": "auto" if self.on_gpu else False, "on": True, "off": False}[options["xla"]]
        with across.scope() if across else contextlib.nullcontext():
            super().__init__(
                workload,
                options,
                record,
                pipeline=pipeline,
                builder=ModelBuilder(options, uniform=lambda x: tf.random.uniform(tf.shape(x))),
                jit_compile=xla,
                optimizers={"adam": FusedAdam, "sgd": FusedSGD}
                if options["fused"]
                else {"adam": Adam},
            )
        if samples := pipeline.on_device:
            train_step = self.model.train_step
            self.model.train_step = lambda rows: train_step(samples.gather(rows))
        if across:
            self._prepare_fit()

    def _prepare_fit(self) -> None:
        """For two steps of `fit` that fail across machines."""
        # It would build the optimizer from a mean of the replicas' first batches.
        SYMBOLIC_BUILD.of(self.model)(
            data_batch=(*self.workload.data.read_batch([0, 0]).arrays.values(),)
        )
        SYMBOLIC_BUILD.set(self.model, lambda iterator: None)
        if self.workload.place.addresses:
            # It averages each log along an axis, which a single number does not have.
            step = self.model.train_step
            self.model.train_step = lambda data: {k: log[None] for k, log in step(data).items()}

    def options_in_effect(self, trained: bool) -> Options:
        return {
            "xla": "on" if self.model.jit_compile else "off",
            "data_autotune": self.batches.on_host.options().autotune.enabled,
            **runtime.options_in_effect(self.options),
        }

    def share_statistics(self, layer: keras.layers.BatchNormalization) -> None:
        layer.synchronized = True

    def replicas(self) -> int:
        return int(self.model.distribute_strategy.num_replicas_in_sync)

    def copies(self, variable: keras.Variable) -> list[np.ndarray]:
        own = self.model.distribute_strategy.experimental_local_results(variable.value)
        return [each.numpy() for each in own]

    def synchronize(self) -> None:
        if self.on_gpu:
            tf.test.experimental.sync_devices()

    def device_of(self, tensor: tf.Variable) -> str:
        return runtime.device_of(tensor)

    def tf32_allowed(self) -> bool:
        return bool(tf.config.experimental.tensor_float_32_execution_enabled())
