"""Reads back what only the torch backend knows."""

from functools import partial

from keras_torch.pipeline import Pipeline
from suite.contract import Readback
from suite.frameworks.keras.instrumentation import KerasInstrumented
from suite.frameworks.keras.profiler import marking_layers
from suite.frameworks.torch import runtime
from suite.frameworks.torch.profiler import TorchProfiler
from suite.frameworks.torch.replicas import replicas_of


class Instrumented(KerasInstrumented):
    pipeline: Pipeline

    def synchronize(self) -> None:
        runtime.synchronize(self.device)

    def profiler(self) -> TorchProfiler:
        marking, source = partial(marking_layers, self.model, self.workload), self.pipeline.source
        return TorchProfiler(self.workload, "keras", self.device, self.options, source, marking)

    def readback(self) -> Readback:
        self.model.make_train_function()  # Here Keras wraps the model, if it finds a process group.
        graphs = vars(self.model).get("graphs")
        return self.keras_readback(
            runtime.options_in_effect(
                self.options, self.pipeline.source, graphs, self.has_run or self.predicts
            ),
            compiled=runtime.has_compiled(self.options),
            device=runtime.device_of(self.model.trainable_weights[0].value),
            tf32=runtime.tf32_allowed(),
            replicas=replicas_of(self.model.ddp_model),
        )
