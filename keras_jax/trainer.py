"""Keras' `compile` and `fit` on JAX. `instrumentation.py` has the rest of the contract."""

from keras_jax.instrumentation import Instrumented
from keras_jax.pipeline import FromLoader, Pipeline
from keras_jax.rewrites import REWRITES
from keras_jax.runtime import distribute
from suite.contract import Clock, Options, Workload
from suite.frameworks.keras.compiled import compile_afresh
from suite.frameworks.keras.training import EpochTimer, build_optimizer
from suite.models.build_keras import build_model
from suite.models.code.own_loss import keras_criterion


class Trainer(Instrumented):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        replica_devices = distribute(workload, device)
        if options["pipeline"] == "loader":
            self.pipeline = FromLoader(workload, options)
        else:
            self.pipeline = Pipeline(workload, options, replica_devices)
        self.model, self.idle = build_model(workload, options, REWRITES)
        compile_afresh(
            self.model,
            optimizer=build_optimizer(self.model, workload),  # XLA fuses the update by itself.
            loss=keras_criterion(workload, workload.replicas.count),
            jit_compile="auto",
            steps_per_execution=options["steps_per_execution"],
        )
        self.instrument(workload, device, options, record)

    def fit(self, epochs: int, clock: Clock) -> None:
        timer = EpochTimer(clock, self.pipeline, self.synchronize)
        self.model.fit(
            self.pipeline.dataset, epochs=epochs, shuffle=False, verbose=0, callbacks=[timer]
        )
