"""Turns text into token ids: by a model's own tokenizer, or else one id for each character."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from suite import hub
from suite.data.raw import Flags, Reading
from suite.errors import BadInput

DEFAULT_LENGTH = 128


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray
    vocabulary: int
    #: What else the tokenizer gives a model, such as `attention_mask`.
    extra: dict[str, np.ndarray] = field(default_factory=dict)


def tokenizer_folder(flags: Flags) -> Path | None:
    if not flags.tokenizer:
        return None
    hub.require("transformers", "A Hugging Face model or tokenizer")
    return hub.model_folder(flags.tokenizer.removeprefix("hf:"), weights=False)


def as_rows(texts: Sequence[str], reading: Reading) -> Tokens:
    """Each text is cut off at `--max-length`, and padded at its end to the longest of them."""
    length = reading.flags.max_length or DEFAULT_LENGTH
    tokens = _tokenized(texts, length, reading)
    if tokens is None:
        # NumPy pads with the character 0, which so gets the id 0.
        codes = np.array([*texts, ""], f"U{length}").view(np.uint32).reshape(-1, length)
        characters, ids = np.unique(codes, return_inverse=True)
        mask = {"attention_mask": (codes[:-1] > 0).astype(np.int64)}
        tokens = Tokens(ids.reshape(codes.shape)[:-1], len(characters), mask)
    tokens.extra["attention_mask"][:, 0] = 1  # Attention needs one token even of an empty text.
    longest = int(tokens.extra["attention_mask"].sum(1).max())
    extra = {name: rows[:, :longest] for name, rows in tokens.extra.items()}
    return Tokens(tokens.ids[:, :longest], tokens.vocabulary, extra)


def as_run(texts: Sequence[str], reading: Reading) -> Tokens:
    """The ids of all texts, one after another."""
    if tokens := _tokenized(texts, 0, reading):
        return tokens
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
    numbers = np.cumsum(np.bincount(codes) > 0, dtype=np.int32) - 1
    return Tokens(numbers[codes], int(numbers[-1]) + 1)


def _tokenized(texts: Sequence[str], length: int, reading: Reading) -> Tokens | None:
    if not (folder := tokenizer_folder(reading.flags)):
        reading.note("Each character is a token. For others, add --tokenizer hf:NAME.")
        return None
    source, target = reading.scratch / "texts.json", reading.scratch / "tokens.npz"
    source.write_text(json.dumps(list(texts)))
    script = Path(__file__).with_name("tokenizer.py")
    command = [sys.executable, "-P", script, folder, source, target, str(length)]
    child = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if child.returncode:
        raise BadInput(
            f"The tokenizer of {reading.flags.tokenizer} failed: "
            f"{child.stdout.strip() or 'no answer'}. Give --tokenizer a model that has one."
        )
    with np.load(target) as saved:
        arrays = dict(saved)
    return Tokens(arrays.pop("input_ids"), int(arrays.pop("vocabulary")), arrays)
