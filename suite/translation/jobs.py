"""What a worker does for a translation."""

from collections.abc import Mapping
from dataclasses import dataclass

from suite.contract import CodeModel, Dataset
from suite.contract.code import Source
from suite.parity.jobs import Reread, on_torch, unless_misread
from suite.worker.events import Emit


@dataclass(frozen=True)
class Translate:
    #: The original's.
    api: str
    source: Source
    data: Dataset
    compare: bool

    def run(self, emit: Emit) -> CodeModel | Reread:
        with_port = on_torch("suite.translation.translating").with_port
        return unless_misread(
            {self.api: self.source},
            self.data,
            lambda: with_port(self.api, self.source, self.data, self.compare, emit),
        )


@dataclass(frozen=True)
class FindApi:
    """Whose model does the function build? Each source has that API's shape of input."""

    sources: Mapping[str, Source]

    def run(self, emit: Emit) -> str:
        api: str = on_torch("suite.translation.translating").find_api(self.sources)
        return api
