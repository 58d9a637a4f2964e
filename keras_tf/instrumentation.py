"""Reads back what only the TensorFlow backend knows."""

import keras
import numpy as np
import tensorflow as tf

from keras_tf import runtime
from keras_tf.own_loader import FromLoader
from keras_tf.pipeline import Pipeline
from keras_tf.profiler import TensorFlowProfiler
from suite.contract import Readback
from suite.frameworks.keras.instrumentation import KerasInstrumented


class Instrumented(KerasInstrumented):
    pipeline: Pipeline | FromLoader

    def synchronize(self) -> None:
        runtime.synchronize(self.device)

    def profiler(self) -> TensorFlowProfiler:
        traced = self.options["call"] != "direct"
        samples = getattr(self.pipeline, "on_device", None)
        return TensorFlowProfiler(self.model, self.workload, traced, self.device != "cpu", samples)

    def replica_values(self, variable: keras.Variable) -> list[np.ndarray]:
        values = self.model.distribute_strategy.experimental_local_results(variable.value)
        return [each.numpy() for each in values]

    def readback(self) -> Readback:
        options = {
            "xla": "on" if self.model.jit_compile else "off",
            **runtime.options_in_effect(self.options),
        }
        if not self.pipeline.feed:  # The user's own pipeline keeps its settings.
            options["data_autotune"] = self.pipeline.on_host.options().autotune.enabled
        return self.keras_readback(
            options,
            compiled=bool(self.model.jit_compile),
            device=runtime.device_of(self.model.trainable_weights[0].value),
            tf32=bool(tf.config.experimental.tensor_float_32_execution_enabled()),
            replicas=int(self.model.distribute_strategy.num_replicas_in_sync),
        )
