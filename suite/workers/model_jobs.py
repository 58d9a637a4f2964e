"""What a worker does for a translation."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suite.contract import CodeModel, Dataset
from suite.contract.code_model import Source
from suite.models.code.loading import module_files
from suite.parity.jobs import Reread, on_torch, unless_misread
from suite.workers.events import Emit
from suite.workers.jobs import Job


@dataclass(frozen=True)
class Translate:
    #: The original's.
    api: str
    source: Source
    data: Dataset
    compare: bool

    def run(self, emit: Emit) -> CodeModel | Reread:
        with_port = on_torch("suite.models.translate.translating").with_port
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
        api: str = on_torch("suite.models.translate.translating").find_api(self.sources)
        return api


@dataclass(frozen=True)
class NotingFiles:
    """A job's answer, and every file that Python opened or imported for it."""

    job: Job[CodeModel | Reread]

    def run(self, emit: Emit) -> tuple[CodeModel | Reread, list[Path]]:
        opened = set()

        def note(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open" and not isinstance(arguments[0], int):
                opened.add(Path(os.fsdecode(arguments[0])).absolute())

        sys.addaudithook(note)
        answer = self.job.run(emit)
        return answer, [*opened, *module_files().values()]
