"""Keras' `fit` on TensorFlow. The model and the call are in `suite.backends.keras`."""

import tensorflow as tf

from keras_tf import runtime
from keras_tf.optimizers import Adam, FusedAdam, FusedSGD
from keras_tf.pipeline import Pipeline
from suite.backends.keras.model import ModelBuilder
from suite.backends.keras.trainer import KerasTrainer
from suite.contract import Options, Workload


class Trainer(KerasTrainer):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        self.on_gpu = device != "cpu"
        # `runtime.configure` leaves the chosen GPU as the only visible one.
        pipeline = Pipeline(workload, options, "GPU:0" if self.on_gpu else None)
        # Keras' own "auto" asks whether the machine has a GPU, not whether it is in use.
        xla = {"auto": "auto" if self.on_gpu else False, "on": True, "off": False}[options["xla"]]
        super().__init__(
            workload,
            options,
            record,
            pipeline=pipeline,
            builder=ModelBuilder(options, uniform=lambda x: tf.random.uniform(tf.shape(x))),
            jit_compile=xla,
            optimizers={"adam": FusedAdam, "sgd": FusedSGD} if options["fused"] else {"adam": Adam},
        )
        if samples := pipeline.on_device:
            train_step = self.model.train_step
            self.model.train_step = lambda rows: train_step(samples.gather(rows))

    def synchronize(self) -> None:
        if self.on_gpu:
            tf.test.experimental.sync_devices()

    def device_of(self, tensor: tf.Variable) -> str:
        return runtime.device_of(tensor)

    def tf32_allowed(self) -> bool:
        return bool(tf.config.experimental.tensor_float_32_execution_enabled())
