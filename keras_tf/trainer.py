"""Keras' `compile` and `fit` on TensorFlow. `instrumentation.py` has the rest of the contract."""

from keras_tf import replicas
from keras_tf.instrumentation import Instrumented
from keras_tf.optimizers import optimizer_classes
from keras_tf.own_loader import FromLoader
from keras_tf.pipeline import Pipeline
from keras_tf.rewrites import REWRITES
from suite.contract import Clock, Options, Workload
from suite.frameworks.keras.compiled import compile_afresh
from suite.frameworks.keras.training import EpochTimer, build_optimizer
from suite.models.build_keras import build_model
from suite.models.code.own_loss import keras_criterion


class Trainer(Instrumented):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        on_gpu = device != "cpu"
        strategy = replicas.strategy_for(workload, device)
        # `runtime.configure` leaves the chosen GPUs as the only visible ones.
        if options["pipeline"] == "loader":
            self.pipeline = FromLoader(workload, options)
        else:
            prefetch_to = "GPU:0" if on_gpu else None
            self.pipeline = Pipeline(workload, options, prefetch_to, strategy, record)
        # Keras' own "auto" asks whether the machine has a GPU, not whether it is in use.
        xla = {"auto": "auto" if on_gpu else False, "on": True, "off": False}[options["xla"]]
        with replicas.scope(strategy):
            self.model, self.idle = build_model(workload, options, REWRITES)
            compile_afresh(
                self.model,
                optimizer=build_optimizer(
                    self.model, workload, optimizer_classes(options, workload)
                ),
                loss=keras_criterion(workload),
                jit_compile=xla,
                steps_per_execution=options["steps_per_execution"],
            )
            self.instrument(workload, device, options, record)
        self.pipeline.adapt_train_step(self.model)
        if strategy:
            replicas.prepare_model(self.model, workload)

    def fit(self, epochs: int, clock: Clock) -> None:
        timer = EpochTimer(clock, self.pipeline, self.synchronize)
        self.model.fit(
            self.pipeline.dataset, epochs=epochs, shuffle=False, verbose=0, callbacks=[timer]
        )
