"""The part of the results format that says what was run, and on which machine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

#: Names the difference between two runs whose models have different fingerprints.
FINGERPRINT_DIFFERENCE = "the model's operations, or a file that its code imports"
_DEFAULT_ASPECTS = {
    "mode": "training",
    "task": "classification",
    "augmentation": "none",
    "replicas": "1",
    "nodes": 1,
    "sync-batch-norm": False,
    "freeze": "nothing",
}


def describe_differences(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """Return "KEY (OLD against NEW)" for each key that both have, if its values differ."""
    return [f"{k} ({old[k]} against {new[k]})" for k in old if k in new and old[k] != new[k]]


class Record(BaseModel):
    # Fields that a later release added survive being read and written here.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class Example(Record):
    label: str
    png_base64: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")]


class Quote(Record):
    """A failure's text, which can hold the data, and what stands for it where that is hidden."""

    text: str
    summary: str


class LoaderFacts(Record):
    #: Such as DataLoader.
    kind: str
    steps: PositiveInt
    #: The workers that it had for `Trial.with_workers_s`.
    spare_workers: int = 0
    #: Whether its batches were padded to one shape, or else how much of that shape they fill.
    padded: bool = False
    filled: float = 1.0


class DataFacts(Record):
    name: str
    samples: PositiveInt
    sha256: str
    test_samples: int = 0
    shape: list[int] = []
    #: images, table, sequence or tokens.
    inputs: str | None = None
    #: Whether the data is built in or synthetic, so that nothing about it is private.
    public: bool = False
    examples: list[Example] = []
    #: The run's warnings about reading the data, which may quote it.
    notices: list[str] = []
    notices_left_out: int = 0
    quotes: list[Quote] = []
    #: The user's own loader, if the data is one.
    loader: LoaderFacts | None = None


class ModelFacts(Record):
    name: str
    parameters: int
    flops_per_sample: int
    sha256: str
    classes: int | None = None
    #: Whether the model is the user's code. `sha256` then covers its tensors' shapes.
    traced: bool = False
    #: For such a model, a digest of the files that it imports and of one step's operations. An
    #: upgrade of the framework can change it, so it is no part of the workload's identity.
    fingerprint: str | None = None
    #: A digest of the packages that were installed when the fingerprint was taken.
    traced_with: str | None = None
    #: The API whose port epochbench wrote: torch or keras.
    generated: str | None = None


class WorkloadFacts(Record):
    data: DataFacts
    model: ModelFacts
    optimizer: dict[str, str | float]
    batch_size: PositiveInt
    precision: str
    seed: int
    load_only: bool = False
    #: In inference, `flops_per_sample` counts the forward pass, and `optimizer` has no effect.
    mode: str = "training"
    task: str = "classification"
    augment: list[str] = []
    #: The numbers of replicas on each node. Several make the run a scaling study.
    replicas: list[PositiveInt] = [1]
    nodes: PositiveInt = 1
    #: Whether the model has BatchNorm, and every contender's replicas shared its statistics.
    sync_batch_norm: bool = False
    #: The patterns of --freeze.
    freeze: str = ""
    #: For the user's model, loss and loader: a digest of the user's own modules that it runs.
    code: dict[str, str] = {}

    @property
    def steps(self) -> int:
        """The batches in an epoch."""
        loader = self.data.loader
        return loader.steps if loader else -(-self.data.samples // self.batch_size)

    def identity(self) -> dict[str, object]:
        """Return the aspects without their defaults, so that saved benchmarks keep their names.

        A saved benchmark is named by the digest of this.
        """
        return {k: value for k, value in self.aspects().items() if _DEFAULT_ASPECTS.get(k) != value}

    def aspects(self) -> dict[str, object]:
        """Return what must be equal for two runs to have done the same work."""
        return {
            "data": (self.data.samples, self.data.sha256),
            "model": self.model.sha256,
            "optimizer": self.optimizer,
            "batch size": self.batch_size,
            "precision": self.precision,
            "seed": self.seed,
            "load-only": self.load_only,
            "mode": self.mode,
            "task": self.task,
            "augmentation": ",".join(self.augment) or "none",
            "replicas": ",".join(map(str, self.replicas)),
            "nodes": self.nodes,
            "sync-batch-norm": self.sync_batch_norm,
            "freeze": self.freeze or "nothing",
        }

    def differences(self, other: WorkloadFacts, allow_upgrades: bool = False) -> list[str]:
        """Return why two runs did not do the same work. Code that only one recorded is skipped.

        With `allow_upgrades`, the model's operations count only if no package has changed.
        """
        ours, theirs = self.aspects(), other.aspects()
        found = [
            f"{key} ({self._describe(key)} against {other._describe(key)})"
            for key in ours
            if ours[key] != theirs[key]
        ] or [
            f"the {part}, or a file that its code imports"
            for part, digest in self.code.items()
            if other.code.get(part, digest) != digest
        ]
        same_packages = self.model.traced_with and self.model.traced_with == other.model.traced_with
        if not found and self.ran_other_operations(other) and (same_packages or not allow_upgrades):
            return [FINGERPRINT_DIFFERENCE]
        return found

    def ran_other_operations(self, other: WorkloadFacts) -> bool:
        return len({self.model.fingerprint, other.model.fingerprint} - {None}) > 1

    def _describe(self, aspect: str) -> object:
        return {
            "data": f"{self.data.name}, {self.data.samples:,} samples, {self.data.sha256[:8]}",
            "model": f"{self.model.name}, {self.model.sha256[:8]}",
        }.get(aspect, self.aspects()[aspect])


class Machine(Record):
    cpu: str
    cores: int
    accelerator: str | None
    os: str
    python: str

    def differences(self, other: Machine) -> list[str]:
        known = self.model_dump(include=set(Machine.model_fields))
        return describe_differences(known, other.model_dump())
