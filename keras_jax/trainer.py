"""Keras' `fit` on JAX. The model and the call are in `suite.backends.keras`."""

import jax

from keras_jax import runtime
from keras_jax.pipeline import Pipeline
from keras_jax.pooling import SlicedMaxPool
from suite.backends.keras.model import ModelBuilder
from suite.backends.keras.trainer import KerasTrainer
from suite.contract import Options, Workload


class Trainer(KerasTrainer):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        super().__init__(
            workload,
            options,
            record,
            pipeline=Pipeline(workload, options),
            builder=ModelBuilder(
                options, max_pool=SlicedMaxPool if options["sliced_pool"] else None
            ),
            jit_compile="auto",
            # XLA fuses the update by itself.
            optimizers={},
        )

    def compilation(self, trained: bool) -> tuple[bool, str | None]:
        if not self.model.jit_compile:
            return False, "ran without XLA, because Keras cannot compile one of the model's layers"
        return trained, None

    def synchronize(self) -> None:
        jax.block_until_ready(jax.live_arrays())

    def device_of(self, tensor: jax.Array) -> str:
        return runtime.device_of(tensor)

    def tf32_allowed(self) -> bool:
        return runtime.tf32_allowed()
