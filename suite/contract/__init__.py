"""The types that epochbench and an implementation share. They need only NumPy.

docs/implementations.md states its rules, and which of these names later releases keep.
Arrays cross this interface in one layout: images are (N, H, W, C), convolution kernels
(H, W, in, out) and dense kernels (in, out), with flattened images in HWC order. The weights of a
`CodeModel` are the exception: they have the layout that the user's code gave them.
"""

from suite.contract.augmentation import Augmentation
from suite.contract.batch import Batch, digest_weights
from suite.contract.code_model import CodeModel
from suite.contract.dataset import Dataset
from suite.contract.interface import (
    CPU,
    Clock,
    Device,
    Readback,
    Runtime,
    Trainer,
    WorkCounter,
)
from suite.contract.layers import Layer, Weights
from suite.contract.network import Network
from suite.contract.optimizer import Optimizer
from suite.contract.options import Implementation, Option, Options, Preset
from suite.contract.task import IGNORED, Task
from suite.contract.workload import COMPUTE_TYPES, LOSS_SCALE, Model, Workload
from suite.errors import Unavailable

__all__ = [
    "COMPUTE_TYPES",
    "CPU",
    "IGNORED",
    "LOSS_SCALE",
    "Augmentation",
    "Batch",
    "Clock",
    "CodeModel",
    "Dataset",
    "Device",
    "Implementation",
    "Layer",
    "Model",
    "Network",
    "Optimizer",
    "Option",
    "Options",
    "Preset",
    "Readback",
    "Runtime",
    "Task",
    "Trainer",
    "Unavailable",
    "Weights",
    "WorkCounter",
    "Workload",
    "digest_weights",
]
