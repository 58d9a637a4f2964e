"""BatchNorm over all replicas. Keras wraps the model for data parallelism by itself."""

import keras

from suite.contract import Workload
from suite.frameworks.keras.internals import MOMENTS, REDUCTION_AXES
from suite.frameworks.keras.weights import batch_norms_to_sync
from suite.frameworks.torch.replicas import moments


def sync_batch_norm(model: keras.Model, workload: Workload) -> None:
    """Keras refuses `synchronized=True` on torch, so each layer gets our own statistics."""
    for layer in batch_norms_to_sync(model, workload):
        axes = REDUCTION_AXES.of(layer)
        MOMENTS.set(layer, lambda inputs, mask, axes=axes: moments(inputs, axes))
