"""Keras' `fit` on TensorFlow. The model and the call are in `suite.backends.keras`."""

import tensorflow as tf

from keras_tf import runtime
from keras_tf.fused import FusedAdam, FusedSGD
from keras_tf.pipeline import Pipeline
from suite.backends.keras.model import ModelBuilder
from suite.backends.keras.trainer import KerasTrainer
from suite.contract import Options, Workload

_JIT_COMPILE: dict[str, bool | str] = {"auto": "auto", "on": True, "off": False}


class Trainer(KerasTrainer):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        self.on_gpu = device != "cpu"
        super().__init__(
            workload,
            options,
            record,
            # `runtime.configure` leaves the chosen GPU as the only visible one.
            pipeline=Pipeline(workload, options, "GPU:0" if self.on_gpu else None),
            builder=ModelBuilder(options, uniform=lambda x: tf.random.uniform(tf.shape(x))),
            jit_compile=_JIT_COMPILE[options["xla"]],
            fused={"adam": FusedAdam, "sgd": FusedSGD} if options["fused"] else {},
        )

    def synchronize(self) -> None:
        if self.on_gpu:
            tf.test.experimental.sync_devices()

    def device_of(self, tensor: tf.Variable) -> str:
        return runtime.device_of(tensor)

    def tf32_allowed(self) -> bool:
        return bool(tf.config.experimental.tensor_float_32_execution_enabled())
