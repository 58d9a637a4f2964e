"""Finds a pretrained model's files: in a folder of the user's, or on the Hugging Face Hub."""

import functools
import importlib.util
import re
import sys
from fnmatch import fnmatch
from pathlib import Path

from suite.errors import BadInput, describe_error
from suite.storage import user_path
from suite.text import abridged, format_bytes, printable

_SETTINGS = ("*.json", "*.txt", "*.model")
#: By preference. Both kinds are read in a way that cannot run code.
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def require(package: str, purpose: str) -> None:
    if not importlib.util.find_spec(package):
        raise BadInput(f"{purpose} needs {package}. Run: pip install {package}")


@functools.cache
def announce(download: str) -> None:
    """Say once what is downloaded."""
    print(printable(download), file=sys.stderr)


def is_hub_name(text: str) -> bool:
    """Whether `--model` or `--tokenizer` names a model on the Hub, and not a folder."""
    name = text.removeprefix("hf:")
    return bool(re.fullmatch(r"hf:(\w[\w.-]*/)?\w[\w.-]*", text)) and not user_path(name).is_dir()


def settings_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in _SETTINGS for path in folder.glob(pattern))


def has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _WEIGHTS)


@functools.cache
def model_folder(name: str, weights: bool = True) -> Path:
    """Return the folder with a model's settings, tokenizer and perhaps weights. It gets no code."""
    if name and user_path(name).is_dir():
        return user_path(name).absolute()
    if not is_hub_name(f"hf:{name}"):
        raise BadInput(f"{name!r} is neither a folder nor a model's name on the Hub. Check it.")
    import huggingface_hub as hub
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    try:
        sizes = {
            file.rfilename: file.size or 0
            for file in hub.model_info(name, files_metadata=True, timeout=20).siblings or ()
            if "/" not in file.rfilename
        }
        kind = [p for p in _WEIGHTS if weights and any(fnmatch(file, p) for file in sizes)][:1]
        wanted = [file for file in sizes if any(fnmatch(file, p) for p in (*_SETTINGS, *kind))]
        if new := [f for f in wanted if not isinstance(hub.try_to_load_from_cache(name, f), str)]:
            size = sum(sizes[file] for file in new)  # A mirror may not tell it.
            amount = f"{format_bytes(size)} of " if size else ""
            announce(f"Downloading {amount}{name} from the Hugging Face Hub: {abridged(new, 8)}")
            hub.snapshot_download(name, allow_patterns=wanted)
        folder = _cached(name)
    except Exception as error:
        if not (folder := _cached(name)) or (weights and not has_weights(folder)):
            if isinstance(error, GatedRepoError):
                raise BadInput(
                    f"{name} is gated. Accept its terms on its page of the Hugging Face Hub, and "
                    "then log in with `hf auth login` or set HF_TOKEN."
                ) from None
            if isinstance(error, RepositoryNotFoundError):
                raise BadInput(
                    f"{name} is no folder, and the Hugging Face Hub has no public model of that "
                    "name. Check the name. If it is private, log in with `hf auth login`."
                ) from None
            raise BadInput(
                f"{name} is no folder, and could not be downloaded from the Hugging Face Hub: "
                f"{describe_error(error)[:200]}. Check the name and the network."
            ) from None
    if not folder or (weights and not has_weights(folder)):
        raise BadInput(f"{name} has no config.json, or no weights for torch. Choose another model.")
    return folder


def _cached(name: str) -> Path | None:
    import huggingface_hub as hub

    try:
        file = hub.try_to_load_from_cache(name, "config.json")
    except ValueError:  # The name is malformed.
        return None
    return Path(file).parent if isinstance(file, str) else None
