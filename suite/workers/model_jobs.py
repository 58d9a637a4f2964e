"""Jobs that examine the user's model or loader, or translate the model, on the torch backend."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from suite.contract import CodeModel, Dataset, Workload
from suite.contract.code_model import Declared, ModelSource
from suite.contract.own_loss import OwnLoss
from suite.errors import BadInput
from suite.loaders.recording import Recording
from suite.models.code.importing import module_files, own_digest
from suite.models.code.loading import find_function
from suite.models.code.own_optimizer import declared_by
from suite.models.code.own_step import OwnLoop
from suite.models.code.signature import NoLoss, ReturnsLoss, WantsInputs, arguments_of
from suite.workers.events import Emit, Stage
from suite.workers.jobs import Job


def import_with_torch(module: str) -> Any:
    """Import a module that needs torch. That must wait, since the parent imports this file too."""
    os.environ.update(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE="cpu")
    importlib.import_module("suite.frameworks.torch.cpu_only").hide_gpus()
    return importlib.import_module(module)


@dataclass(frozen=True)
class OtherInputKind:
    """The user's model takes another kind of input than the data was prepared as, or more.

    A model that returns its own loss takes the targets too.
    """

    inputs: str = ""
    extra_inputs: Sequence[str] = ()
    returns_loss: bool = False
    #: For a Keras model that only its own `fit` can train: why, and what to say if that fails.
    own_loop: str = ""
    refusal: str = ""

    def flags(self, extra_so_far: str | None) -> dict[str, str]:
        if self.returns_loss:
            return {"loss": "model"}
        names = ",".join([*filter(None, [extra_so_far]), *self.extra_inputs])
        return {"inputs": self.inputs} if self.inputs else {"extra_inputs": names}


@dataclass(frozen=True)
class InspectCode:
    """Builds the user's models and, with `compare`, finds the first difference between two."""

    sources: Mapping[str, ModelSource]
    data: Dataset
    compare: bool
    #: The batches in an epoch, which a model's own schedule may ask for.
    steps: int = 1
    #: Whether a generated port should follow the samples' shape.
    any_size: bool = False
    #: Copies of the weights come and go, and glibc would keep the smaller ones' memory.
    environment: ClassVar = {"MALLOC_MMAP_THRESHOLD_": str(1 << 21)}

    def run(self, emit: Emit) -> CodeModel | OtherInputKind:
        try:
            return self._run(emit)
        except OwnLoop as methods:
            return OtherInputKind(own_loop=f"trains with its own {methods}")
        except BadInput as error:
            if "keras" not in self.sources or not sys.modules.get("tensorflow"):
                raise
            return OtherInputKind(own_loop="uses TensorFlow itself", refusal=str(error))

    def _run(self, emit: Emit) -> CodeModel | OtherInputKind:
        other_kind = import_with_torch("suite.models.inspect.input_kind").better_input_kind
        data = self.data
        # Asking the model costs a forward pass, so for plain pictures that is done only on failure.
        pictures = (data.inputs, data.raw_type) == ("images", "uint8")
        certain = pictures and "tokens" not in dict(data.readings)
        if not certain and (kind := other_kind(self.sources, data)):
            return OtherInputKind(kind)
        try:
            lift = import_with_torch("suite.models.lift.lifting").with_lifted_step
            sources, declared = lift(self.sources, data, self.steps)
            model = replace(self, sources=sources).examine(lambda text: emit(Stage(text)))
            return replace(model, imports=own_digest(), declared=declared)
        except WantsInputs as error:
            return OtherInputKind(extra_inputs=error.names)
        except NoLoss as error:
            other = data.no_task and f"{data.no_task} Or let the model return its loss."
            raise BadInput(other or str(error)) from None
        except ReturnsLoss:
            return OtherInputKind(returns_loss=True)
        except OwnLoop:
            raise
        except BadInput:
            if certain and (kind := other_kind(self.sources, data)):
                return OtherInputKind(kind)
            raise

    def examine(self, report: Callable[[str], None]) -> CodeModel:
        inspect_models = import_with_torch("suite.models.inspect.inspection").inspect_models
        model: CodeModel = inspect_models(self.sources, self.data, self.compare, report)
        return model


class Translate(InspectCode):
    """Writes the port of the one model in `sources`, and examines the two as a pair."""

    def examine(self, report: Callable[[str], None]) -> CodeModel:
        inspect_with_port = import_with_torch(
            "suite.models.translate.translating"
        ).inspect_with_port
        ((api, source),) = self.sources.items()
        model: CodeModel = inspect_with_port(
            api, source, self.data, self.compare, report, self.any_size
        )
        return model


@dataclass(frozen=True)
class InspectLoss:
    """Tries the user's loss, writes it for each of `apis` that lacks it, and compares the two."""

    loss: OwnLoss
    workload: Workload
    apis: frozenset[str]

    def run(self, emit: Emit) -> OwnLoss:
        emit(Stage("examining the loss"))
        module = import_with_torch("suite.models.translate.losses")
        loss: OwnLoss = module.inspect_loss(self.loss, self.workload, self.apis)
        return replace(loss, imports=own_digest())


@dataclass(frozen=True)
class ReadOptimizer:
    """Calls the user's function for the optimizer, with the model if it takes an argument."""

    source: ModelSource
    api: str
    model: ModelSource

    def run(self, emit: Emit) -> Declared:
        emit(Stage("examining the optimizer"))
        build = import_with_torch(f"suite.models.code.{self.api}_model").build
        function = find_function(self.source)
        given = [build(self.model)] if arguments_of(function, required=True) else []
        return declared_by(function(*given), given[0] if given else None)


@dataclass(frozen=True)
class RecordLoader:
    recording: Recording
    folder: Path

    def run(self, emit: Emit) -> Dataset:
        def report(done: int, total: int) -> None:
            emit(Stage("recording an epoch of your loader", done, total))

        return self.recording.record(self.folder, report)


@dataclass(frozen=True)
class FindApi:
    """Finds whether a function builds a torch or a Keras model. `sources` offers it as both."""

    sources: Mapping[str, ModelSource]

    def run(self, emit: Emit) -> str:
        api: str = import_with_torch("suite.models.translate.translating").find_api(self.sources)
        return api


@dataclass(frozen=True)
class TrackOpenedFiles:
    """Answers with another job's answer, and every file that Python opened or imported for it."""

    job: Job[CodeModel | OtherInputKind]

    def run(self, emit: Emit) -> tuple[CodeModel | OtherInputKind, list[Path]]:
        opened = set()

        def note(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open" and not isinstance(arguments[0], int):
                opened.add(Path(os.fsdecode(arguments[0])).absolute())

        sys.addaudithook(note)
        answer = self.job.run(emit)
        return answer, [*opened, *module_files()]
