"""Sets up Keras' `fit` on torch. `instrumentation.py` has the rest of the contract."""

from functools import partial

from keras_torch import program
from keras_torch.instrumentation import Instrumented
from keras_torch.pipeline import Pipeline, from_loader
from keras_torch.replicas import sync_batch_norm
from keras_torch.rewrites import REWRITES
from suite.contract import Options, Workload
from suite.frameworks.torch.loaders import batch_source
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
        if options["pipeline"] == "loader":
            self.pipeline = from_loader(TimedFeed(workload, options), device, options)
        else:
            source = batch_source(workload, device, options, channels_first=False)
            self.pipeline = Pipeline(source, workload.steps_per_epoch)
        self.model, self.idle = build_model(workload, options, REWRITES)
        sync_batch_norm(self.model, workload)
        self.compile(lines, find_function, keras_criterion(workload))
