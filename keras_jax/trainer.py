"""Sets up Keras' `fit` on JAX. `instrumentation.py` has the rest of the contract."""

from functools import partial

from keras_jax import program
from keras_jax.instrumentation import Instrumented
from keras_jax.pipeline import FromLoader, Pipeline
from keras_jax.rewrites import REWRITES
from keras_jax.runtime import distribute
from suite.contract import Options, Workload
from suite.loaders.feeding import TimedFeed
from suite.models.build_keras import build_model
from suite.models.code.loading import find_function
from suite.models.code.own_loss import keras_criterion


class Trainer(Instrumented):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        super().__init__(workload, device, options, record)
        lines = partial(program.training, workload, device, options)
        replica_devices = distribute(workload, device)
        if options["pipeline"] == "loader":
            self.pipeline = FromLoader(TimedFeed(workload, options))
        else:
            self.pipeline = Pipeline(workload, options, replica_devices)
        self.model, self.idle = build_model(workload, options, REWRITES)
        self.compile(lines, find_function, keras_criterion(workload, workload.replicas.count))
