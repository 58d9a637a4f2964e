"""Describes the user's loss function, in each API that has it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from suite.contract.code_model import ModelSource


@dataclass(frozen=True)
class OwnLoss:
    name: str
    sha256: str
    #: A function that the user gave, or the text of a generated model of outputs and targets.
    sources: Mapping[str, ModelSource] = field(compare=False)
    #: "softmax" or "sigmoid" if the function expects what the model gives with that at its end.
    activation: str = ""
    #: Why the other API has no version of it.
    untranslated: str | None = None
    #: The relative error between the two versions, in the loss or its gradient.
    error: float | None = None
    #: A hash of the user's modules that it runs.
    imports: str = ""

    @property
    def given_api(self) -> str:
        return next(api for api, source in self.sources.items() if not source.text)
