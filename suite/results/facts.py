"""The part of the results format that says what was run, and on which machine."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

_USUAL = {
    "task": "classification",
    "augmentation": "none",
    "replicas": "1",
    "nodes": 1,
    "sync-batch-norm": False,
}


class Record(BaseModel):
    # Fields that a later release added survive being read and written here.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class Example(Record):
    label: str
    png_base64: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")]


class DataFacts(Record):
    name: str
    samples: PositiveInt
    sha256: str
    test_samples: int = 0
    shape: list[int] = []
    #: images, table, sequence or tokens.
    inputs: str | None = None
    #: It is built in or synthetic, so that nothing about it is private.
    public: bool = False
    examples: list[Example] = []
    #: Those of the run's warnings that are about reading the data, and so may quote it.
    notices: list[str] = []
    notices_left_out: int = 0


class ModelFacts(Record):
    name: str
    parameters: int
    flops_per_sample: int
    sha256: str
    classes: int | None = None
    #: It is from the user's code, and `sha256` covers its tensors' shapes.
    traced: bool = False
    #: For such a model, a digest of the files that it imports and of one step's operations. An
    #: upgrade of the framework can change it, so it is no part of the workload's identity.
    fingerprint: str | None = None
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
    task: str = "classification"
    augment: list[str] = []
    #: On each node. Several make the run a scaling study.
    replicas: list[PositiveInt] = [1]
    nodes: PositiveInt = 1
    #: The model has BatchNorm, and every contender's replicas shared its statistics.
    sync_batch_norm: bool = False

    def identity(self) -> dict[str, object]:
        """What must be equal for two runs to have done the same work.

        Saved benchmarks are named by its digest, so what is `_USUAL` stays out of it.
        """
        return {key: value for key, value in self.aspects().items() if _USUAL.get(key) != value}

    def aspects(self) -> dict[str, object]:
        return {
            "data": (self.data.samples, self.data.sha256),
            "model": self.model.sha256,
            "optimizer": self.optimizer,
            "batch size": self.batch_size,
            "precision": self.precision,
            "seed": self.seed,
            "load-only": self.load_only,
            "task": self.task,
            "augmentation": ",".join(self.augment) or "none",
            "replicas": ",".join(map(str, self.replicas)),
            "nodes": self.nodes,
            "sync-batch-norm": self.sync_batch_norm,
        }

    def differences(self, other: WorkloadFacts) -> list[str]:
        def shown(workload: WorkloadFacts, key: str) -> object:
            data, model = workload.data, workload.model
            return {
                "data": f"{data.name}, {data.samples:,} samples, {data.sha256[:8]}",
                "model": f"{model.name}, {model.sha256[:8]}",
            }.get(key, workload.aspects()[key])

        theirs = other.aspects()
        return [
            f"{key} ({shown(self, key)} against {shown(other, key)})"
            for key, value in self.aspects().items()
            if value != theirs[key]
        ]


class Machine(Record):
    cpu: str
    cores: int
    accelerator: str | None
    os: str
    python: str

    def differences(self, other: Machine) -> list[str]:
        pairs = ((key, getattr(self, key), getattr(other, key)) for key in Machine.model_fields)
        return [f"{key} ({ours} against {theirs})" for key, ours, theirs in pairs if ours != theirs]
