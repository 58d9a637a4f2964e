"""Keras' `fit` on torch. The model and the call are in `suite.frameworks.keras`."""

from collections.abc import Callable

import keras
import numpy as np
import torch

from keras_torch.fused import FusedAdam, FusedSGD
from keras_torch.pipeline import Pipeline
from suite.contract import Options, Workload
from suite.frameworks.keras.internals import MOMENTS, REDUCTION_AXES
from suite.frameworks.keras.model import ModelBuilder
from suite.frameworks.keras.trainer import KerasTrainer, build_loss
from suite.frameworks.torch import replicas, runtime
from suite.frameworks.torch.graphs import Replayed
from suite.frameworks.torch.internals import CUDA_GRAPHS, INDUCTOR_CONFIG


def capturable(loss: keras.Loss) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Keras' own reduction copies the batch's shape to the device, which a capture forbids."""

    def mean_loss(y: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        return keras.ops.mean(loss.call(y, outputs))

    return mean_loss


class Trainer(KerasTrainer):
    def __init__(
        self, workload: Workload, device: str, options: Options, record: bool = False
    ) -> None:
        self.device, self.compiles = device, options["compile"] != "off"
        if options["compile"] == "cudagraphs":
            # Keras passes no mode to torch.compile; this is what "reduce-overhead" sets.
            CUDA_GRAPHS.set(INDUCTOR_CONFIG.get(), True)
        fused = {"adam": FusedAdam, "sgd": FusedSGD}
        if self.compiles or not options["fused"]:
            fused = {}  # The compiler fuses Keras' own update, and would stop short of these.
        elif options["graph"]:
            del fused["adam"]  # It works out its epsilon on the host, and a graph would freeze it.
        self.batches = Pipeline(workload, device, options)
        self.step: Replayed | None = None
        super().__init__(
            workload,
            options,
            record,
            pipeline=self.batches,
            builder=ModelBuilder(
                options,
                uniform=lambda x: torch.rand_like(x, dtype=torch.float32),
                inplace_relu=torch.relu_ if options["inplace"] else None,
            ),
            jit_compile=self.compiles,
            optimizers=fused,
            loss=capturable(build_loss(workload.task)) if options["graph"] else None,
        )
        if options["graph"]:
            self.model.make_train_function()
            eager = self.model.train_function
            self.step = step = Replayed(lambda x, y: eager([(x, y)]), workload)
            self.model.train_function = lambda batches: [step(*batch) for batch in batches][-1]

    def predict(self, x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return super().predict(x)

    def is_compiled(self) -> bool:
        return runtime.has_compiled(self.options)

    def options_in_effect(self, trained: bool) -> Options:
        return runtime.options_in_effect(self.options, self.batches.source, self.step, trained)

    def share_statistics(self, layer: keras.layers.BatchNormalization) -> None:
        # Keras refuses `synchronized=True` on torch.
        axes = REDUCTION_AXES.of(layer)
        MOMENTS.set(layer, lambda inputs, mask: replicas.moments(inputs, axes))

    def replicas(self) -> int:
        """Keras wraps the model by itself, once it finds a process group."""
        self.model.make_train_function()
        return replicas.replicas_of(self.model.ddp_model)

    def synchronize(self) -> None:
        runtime.synchronize(self.device)

    def device_of(self, tensor: torch.Tensor) -> str:
        return runtime.device_of(tensor)

    def tf32_allowed(self) -> bool:
        return runtime.tf32_allowed()
