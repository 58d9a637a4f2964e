"""Reads back what only the JAX backend knows."""

import jax
import keras
import numpy as np

from keras_jax import runtime
from keras_jax.profiler import JaxProfiler
from suite.contract import Readback
from suite.frameworks.keras.instrumentation import KerasInstrumented

_NO_XLA = "ran without XLA, because Keras cannot compile one of the model's layers"


class Instrumented(KerasInstrumented):
    def synchronize(self) -> None:
        runtime.synchronize(self.device)

    def profiler(self) -> JaxProfiler:
        traced = bool(self.model.jit_compile) and self.options["call"] != "direct"
        return JaxProfiler(self.model, self.workload, traced, self.device != "cpu", self.pipeline)

    def replica_values(self, variable: keras.Variable) -> list[np.ndarray]:
        replicas = range(len(variable.value.sharding.addressable_devices))
        return [np.array(variable.value.addressable_data(number)) for number in replicas]

    def batches_seen(self) -> list[tuple[np.ndarray, ...]]:
        """In JAX, every replica records the whole batch. This keeps the rows of this process."""
        if not self.recorder:
            return []
        place = self.workload.place
        steps = self.recorder.seen(lambda variable: self.replica_values(variable)[:1])
        return [tuple(np.split(each, place.processes)[place.rank] for each in s) for s in steps]

    def readback(self) -> Readback:
        weight = self.model.trainable_weights[0].value
        return self.keras_readback(
            runtime.options_in_effect(),
            compiled=bool(self.model.jit_compile),
            fallback=None if self.model.jit_compile else _NO_XLA,
            device=runtime.device_of(weight),
            tf32=jax.config.jax_default_matmul_precision != "float32",
            replicas=len(weight.devices()),
        )
