"""Sets up Keras' `fit` on TensorFlow. `instrumentation.py` has the rest of the contract."""

from functools import partial

from keras_tf import program, replicas
from keras_tf.instrumentation import Instrumented
from keras_tf.own_loader import FromLoader
from keras_tf.pipeline import Pipeline
from keras_tf.rewrites import REWRITES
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
        strategy = replicas.strategy_for(workload, device)
        if options["pipeline"] == "loader":
            self.pipeline = FromLoader(TimedFeed(workload, options), options["data_autotune"])
        else:  # `runtime.configure` leaves the chosen GPUs as the only visible ones.
            prefetch_to = None if device == "cpu" else "GPU:0"
            self.pipeline = Pipeline(workload, options, prefetch_to, strategy, record)
        with replicas.scope(strategy):
            self.model, self.idle = build_model(workload, options, REWRITES)
            self.compile(lines, find_function, keras_criterion(workload))
        if strategy:
            replicas.prepare_model(self.model, workload)
