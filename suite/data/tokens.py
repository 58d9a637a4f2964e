"""Turns text into token ids: by a model's own tokenizer, or else one id for each character."""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from suite import hub
from suite.data.raw import Flags, Reading, Rows
from suite.errors import BadInput

DEFAULT_LENGTH = 128


@dataclass(frozen=True)
class Tokens:
    ids: Rows
    vocabulary: int
    #: What else the tokenizer gives a model, such as `attention_mask`.
    extra: dict[str, Rows]


def tokenizer_folder(flags: Flags) -> Path | None:
    if not flags.tokenizer:
        return None
    hub.require("transformers", "A Hugging Face model or tokenizer")
    return hub.model_folder(flags.tokenizer.removeprefix("hf:"), weights=False)


def as_rows(texts: pa.ChunkedArray, reading: Reading) -> Tokens:
    """Each text is cut off at `--max-length`, and padded at its end to the longest of them."""
    length = reading.flags.max_length or DEFAULT_LENGTH
    tokens = _tokenized(texts, length, reading) or _characters(texts, length)
    mask = tokens.extra["attention_mask"]
    longest = max(1, *(int(chunk.sum(1).max()) for chunk in mask.chunks()))
    # Attention needs one token even of an empty text.
    extra = tokens.extra | {"attention_mask": mask.mapped(lambda c: np.c_[c[:, :1] | 1, c[:, 1:]])}
    ids, *others = (
        rows.mapped(lambda chunk: chunk[:, :longest].astype(np.int64))
        for rows in (tokens.ids, *extra.values())
    )
    return Tokens(ids, tokens.vocabulary, dict(zip(extra, others, strict=True)))


def _characters(texts: pa.ChunkedArray, length: int) -> Tokens:
    """The ids are made only for the rows that are taken. NumPy pads with the character 0."""
    cut = pc.utf8_slice_codeunits(texts, 0, length).cast(pa.large_string()).combine_chunks()
    lengths, numbers = np.asarray(pc.utf8_length(cut)), _numbering(cut, "\0")
    steps = np.arange(max(1, lengths.max()))

    def ids(rows: np.ndarray) -> np.ndarray:
        padded = np.array(cut.take(rows).to_pylist(), f"U{len(steps)}")
        return np.asarray(numbers[padded[:, None].view(np.uint32)])

    shape = len(cut), len(steps)
    mask = Rows(shape, np.dtype(bool), lambda rows: steps < lengths[rows, None])
    return Tokens(Rows(shape, numbers.dtype, ids), int(numbers[-1]) + 1, {"attention_mask": mask})


def as_run(texts: pa.ChunkedArray, reading: Reading) -> tuple[np.ndarray, int]:
    """The ids of all texts, one after another, and the size of the vocabulary."""
    if tokens := _tokenized(texts, 0, reading):
        return np.concatenate([*tokens.ids.chunks(), np.zeros(0, np.int32)]), tokens.vocabulary
    numbers = _numbering(texts)
    ids = [numbers[_codes("".join(batch))] for batch in _batches(texts)]
    return np.concatenate(ids), int(numbers[-1]) + 1


def _batches(texts: pa.ChunkedArray) -> Iterator[list[str]]:
    """Of about a megabyte, since Python's strings and their ids take many times the space."""
    step = max(1, (len(texts) << 20) // max(1, texts.nbytes))
    return (texts[start : start + step].to_pylist() for start in range(0, len(texts), step))


def _codes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _numbering(texts: pa.ChunkedArray, further: str = "") -> np.ndarray:
    """By its code, each character's place among those that occur."""
    occurs = np.zeros(sys.maxunicode + 1, bool)
    for batch in _batches(texts):
        occurs[_codes("".join(batch) + further)] = True
    return (occurs.cumsum() - 1).astype(np.min_scalar_type(occurs.sum()))


def _tokenized(texts: pa.ChunkedArray, length: int, reading: Reading) -> Tokens | None:
    if not (folder := tokenizer_folder(reading.flags)):
        reading.note("Each character is a token. For others, add --tokenizer hf:NAME.")
        return None
    with reading.file() as source:
        source.writelines(f"{json.dumps(batch)}\n".encode() for batch in _batches(texts))
    script = Path(__file__).with_name("tokenizer.py")
    command = [sys.executable, "-P", script, folder, source.name, length]
    child = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if child.returncode:
        raise BadInput(
            f"The tokenizer of {reading.flags.tokenizer} failed: "
            f"{child.stdout.strip() or 'no answer'}. Give --tokenizer a model that has one."
        )
    vocabulary, shape, types = json.loads(child.stdout.splitlines()[-1])
    arrays = {
        name: Rows.in_file(f"{source.name}.{name}", np.dtype(dtype), tuple(shape))
        for name, dtype in types.items()
    }
    return Tokens(arrays.pop("input_ids"), vocabulary, arrays)
