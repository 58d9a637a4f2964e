"""The parts that contenders play in the claims' experiments."""

from dataclasses import dataclass, replace

from suite.contract.options import Value
from suite.plan.contenders import Contender
from suite.studies.pipelines import loader_workers


@dataclass(frozen=True)
class Role:
    name: str
    implementation: str = "pure_torch"
    tuned: bool = False
    #: The pipeline that the role stands for. A contender that ran another has not played it.
    pipeline: str | None = None
    workers: bool = False

    def contender(self) -> Contender:
        given: dict[str, Value] = {}
        if self.pipeline and self.pipeline != PRELOAD.pipeline:  # Preloading is the default.
            given["pipeline"] = self.pipeline
        if self.workers:
            given["workers"] = loader_workers()
        return Contender(self.implementation, self.tuned, given, role=self.name)


def framework(implementation: str, kind: str) -> Role:
    """`kind` is one of `KINDS`."""
    return Role(f"{kind} {implementation}", implementation, tuned=kind == "tuned")


PRELOAD, BATCHES, ROWS, PER_SAMPLE, FILES = (
    Role(name, pipeline=name)
    for name in ("preload", "batch_sampler", "tensor_dataset", "per_sample", "files")
)
WORKERS = Role("per_sample with workers", pipeline="per_sample", workers=True)
PIPELINES = (PRELOAD, BATCHES, ROWS, PER_SAMPLE, WORKERS, FILES)
TUNED_PIPELINES = tuple(replace(role, name=f"tuned {role.name}", tuned=True) for role in PIPELINES)
KINDS = ("stock", "tuned")
FRAMEWORKS = tuple(
    framework(name, kind) for kind in KINDS for name in ("pure_torch", "keras_tf", "keras_torch")
)
