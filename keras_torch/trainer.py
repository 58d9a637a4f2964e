"""Keras' `compile` and `fit` on torch. `instrumentation.py` has the rest of the contract."""

from keras_torch.graphs import capturable, replay_train_step
from keras_torch.instrumentation import Instrumented
from keras_torch.optimizers import optimizer_classes
from keras_torch.pipeline import Pipeline
from keras_torch.replicas import sync_batch_norm
from keras_torch.rewrites import REWRITES
from suite.contract import Clock, Options, Workload
from suite.frameworks.keras.compiled import compile_afresh
from suite.frameworks.keras.training import EpochTimer, build_optimizer
from suite.models.build_keras import build_model
from suite.models.code.own_loss import keras_criterion


class Trainer(Instrumented):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        self.pipeline = Pipeline(workload, device, options)
        self.model, self.idle = build_model(workload, options, REWRITES)
        sync_batch_norm(self.model, workload)
        loss = keras_criterion(workload)
        compile_afresh(
            self.model,
            optimizer=build_optimizer(self.model, workload, optimizer_classes(options, workload)),
            loss=capturable(loss) if options["graph"] else loss,
            jit_compile=options["compile"] != "off",
            steps_per_execution=options["steps_per_execution"],
        )
        self.instrument(workload, device, options, record)
        self.step = replay_train_step(self.model, workload) if options["graph"] else None

    def fit(self, epochs: int, clock: Clock) -> None:
        timer = EpochTimer(clock, self.pipeline, self.synchronize)
        self.model.fit(
            self.pipeline.dataset, epochs=epochs, shuffle=False, verbose=0, callbacks=[timer]
        )
