"""Reads what an archive holds from a scratch folder, while messages name the archive."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from suite.data.raw import Flags, Raw, Rows, Split
from suite.data.readers.archives import unpack
from suite.data.readers.source import Source
from suite.errors import BadInput

_ADVICE = ("Give --data", "give --data")


def archived(path: Path, start: bytes, recognise: Callable[[Path], Source]) -> Source:
    """`recognise` is given the folder into which it was unpacked."""

    def read(flags: Flags, scratch: Path) -> Raw:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        notices = unpack(path, start, folder)

        def named(text: str) -> str:
            return text.replace(str(folder), str(path))

        @contextlib.contextmanager
        def naming() -> Iterator[None]:
            try:
                yield
            except BadInput as error:
                message = named(str(error))
                if any(advice in message for advice in _ADVICE):
                    message += f" To give a part of {path.name}, unpack it first."
                raise BadInput(" ".join([message, *notices])) from None

        def rows(own: Rows) -> Rows:
            def take(numbers: np.ndarray) -> np.ndarray:
                with naming():
                    return own.take(numbers)

            return replace(own, take=take)

        def split(own: Split) -> Split:
            """Without its files, which go with the scratch folder."""
            y = rows(own.y) if isinstance(own.y, Rows) else own.y
            return Split(named(own.origin), rows(own.x), y)

        with naming():
            inner = recognise(folder)
            raw = inner.read(flags, scratch)
        return replace(
            raw,
            train=split(raw.train),
            test=raw.test and split(raw.test),
            notices=notices + list(map(named, raw.notices)),
            class_names=raw.class_names or inner.class_names,
        )

    return Source("", [path], read)
