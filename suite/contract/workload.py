"""What every contender must compute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from suite.contract.augmentation import Augmentation
from suite.contract.batch import Batch
from suite.contract.code_model import Code, CodeModel, WeightedCall
from suite.contract.dataset import Dataset
from suite.contract.network import Network, walk
from suite.contract.optimizer import Optimizer
from suite.contract.own_loss import OwnLoss
from suite.contract.replicas import ProcessRank, Replicas, positions
from suite.contract.sampler import Sampler
from suite.contract.task import Task

Model = Network | CodeModel
#: The type that layers compute in. Weights stay float32 at every precision.
COMPUTE_TYPES = {
    "float32": "float32",
    "tf32": "float32",
    "bfloat16": "bfloat16",
    "float16": "float16",
}
#: Where float16's loss scale starts. The frameworks' own defaults differ, and are high enough
#: to overflow and skip the first steps.
LOSS_SCALE = 1024.0


@dataclass(frozen=True)
class Workload:
    data: Dataset
    model: Model
    optimizer: Optimizer
    batch_size: int
    precision: str
    seed: int
    augmentation: Augmentation = field(default_factory=Augmentation)
    replicas: Replicas = field(default_factory=Replicas)
    place: ProcessRank = field(default_factory=ProcessRank)
    #: The user's function, in place of the task's loss.
    loss: OwnLoss | None = None
    #: An epoch predicts each batch, and trains nothing.
    inference: bool = False

    @property
    def mode(self) -> str:
        return "inference" if self.inference else "training"

    @property
    def flops_per_sample(self) -> int:
        return self.model.forward_flops if self.inference else self.model.flops_per_sample

    @property
    def task(self) -> Task:
        return self.data.task.for_outputs(self.model.outputs)

    @property
    def steps_per_epoch(self) -> int:
        loader = self.data.loader
        return loader.steps if loader else math.ceil(self.data.samples / self.batch_size)

    @property
    def own_replicas(self) -> int:
        """The number of replicas in this process."""
        return self.replicas.count // self.place.processes

    @property
    def step_rows(self) -> int:
        """This process's rows of a full batch. Without replicas, that is the batch size."""
        return self.replicas.padded_size(self.batch_size) // self.place.processes

    @property
    def epoch_rows(self) -> int:
        return self.sampler.rows

    def code(self, api: str) -> Code | None:
        """The model's port in this API, or None if a model file describes it."""
        return self.model.code[api] if self.model.code else None

    def weighted_calls(self, api: str) -> Sequence[WeightedCall]:
        if isinstance(self.model, CodeModel):
            return self.model.code[api].weighted_calls
        layers = [layer for layer in walk(self.model.layers) if layer.weight_shapes()]
        return [
            WeightedCall(layer.name, layer.name, layer.flops, (3 if number else 2) * layer.flops)
            for number, layer in enumerate(layers)
        ]

    def exempt_from_decay(self, api: str) -> set[str]:
        """The names of the `Weights` that weight decay leaves alone: biases and norms, if asked."""
        if not self.optimizer.no_bias_decay:
            return set()
        if isinstance(model := self.model, Network):
            named = (
                (each.name, role) for each in walk(model.layers) for role in each.weight_shapes()
            )
            return {f"{layer}/{role}" for layer, role in named if role != "kernel"}
        origins = {t.name: model.origins[t.pieces[0].origin] for t in model.code[api].tensors}
        return {name for name, origin in origins.items() if not origin.is_matrix}

    @property
    def sampler(self) -> Sampler:
        """It gives this process's rows."""
        samples, replicas = self.data.samples, self.replicas
        own = positions(samples, self.batch_size, replicas, self.place) if replicas else None
        fills = self.padding_values if self.augmentation else {}
        return Sampler(samples, self.step_rows, self.seed, self.augmentation, fills, own)

    def order(self, epoch: int) -> np.ndarray:
        return self.sampler.order(epoch)

    def moves(self, epoch: int) -> np.ndarray:
        return self.sampler.moves(epoch)

    @property
    def padding_values(self) -> dict[str, np.ndarray]:
        """The arrays that augmentation moves, each with the value that fills a crop's border.

        A segmentation mask moves with its image.
        """
        mask = {"y": np.zeros((), self.task.target_type)} if self.task.places else {}
        return {"x": self.data.black_pixel} | mask

    def augmented(
        self, x: np.ndarray, y: np.ndarray, move: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Crops and flips one scaled image, and its target if that is a mask."""
        moved = self.augmented_batch(Batch.of(x, y).map(lambda each: np.array([each])), move[None])
        return moved.x[0], moved.y[0]

    def augmented_batch(self, batch: Batch[np.ndarray], moves: np.ndarray) -> Batch[np.ndarray]:
        """Crops and flips a batch in NumPy, one sample after another."""
        moved = {
            name: np.stack(
                [*map(partial(self.augmentation.moved, fill=fill), batch.arrays[name], moves)]
            )
            for name, fill in self.padding_values.items()
        }
        return batch.updated(moved)
