"""Keras' `fit` on JAX. The model and the call are in `suite.frameworks.keras`."""

import jax
import keras
import numpy as np

from keras_jax import runtime
from keras_jax.pipeline import Pipeline
from keras_jax.pooling import SlicedMaxPool
from suite.contract import Options, Workload
from suite.frameworks.keras.model import ModelBuilder
from suite.frameworks.keras.trainer import KerasTrainer


class Trainer(KerasTrainer):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        devices = runtime.replica_devices(workload, device) if workload.replicas else []
        # The workload has given each process its rows already.
        across = devices and keras.distribution.DataParallel(
            devices=devices, auto_shard_dataset=False
        )
        keras.distribution.set_distribution(across or None)
        super().__init__(
            workload,
            options,
            record,
            pipeline=Pipeline(workload, options, devices),
            builder=ModelBuilder(
                options, max_pool=SlicedMaxPool if options["sliced_pool"] else None
            ),
            jit_compile="auto",
            # XLA fuses the update by itself.
            optimizers={},
        )

    def fallback(self) -> str | None:
        why = "ran without XLA, because Keras cannot compile one of the model's layers"
        return None if self.model.jit_compile else why

    def options_in_effect(self, trained: bool) -> Options:
        return runtime.options_in_effect()

    def share_statistics(self, layer: keras.layers.BatchNormalization) -> None:
        """In JAX, a layer sees the whole batch anyway."""

    def replicas(self) -> int:
        return len(self.model.trainable_weights[0].value.devices())

    def copies(self, variable: keras.Variable) -> list[np.ndarray]:
        own = range(len(variable.value.sharding.addressable_devices))
        return [np.array(variable.value.addressable_data(number)) for number in own]

    def batches_seen(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """So does the recorder, in every replica."""
        place = self.workload.place
        whole = self.recorder.seen(lambda each: self.copies(each)[:1]) if self.recorder else []
        return [
            (np.split(x, place.processes)[place.rank], np.split(y, place.processes)[place.rank])
            for x, y in whole
        ]

    def synchronize(self) -> None:
        jax.block_until_ready(jax.live_arrays())

    def device_of(self, tensor: jax.Array) -> str:
        return runtime.device_of(tensor)

    def tf32_allowed(self) -> bool:
        return runtime.tf32_allowed()
