"""Finds whether `--data` is a loader of the user's, and has a worker record an epoch of it."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from suite.cache import cache_entry, cache_folder
from suite.contract import Dataset, Model
from suite.contract.code_model import ModelSource
from suite.contract.layers import describe
from suite.data.sources import names_function
from suite.data.unlabelled import save_as_they_are
from suite.errors import BadInput
from suite.loaders.batches import at, find_places, structure_of, to_numpy
from suite.loaders.opening import inner_loaders
from suite.loaders.recording import Recording
from suite.loaders.sending import pack_loader
from suite.models.code.serialization import class_names
from suite.plan.model_flags import parse_function
from suite.plan.resolve_options import PRELOAD_SHARE
from suite.plan.settings import Settings
from suite.results.command import flag
from suite.storage import user_path, writing
from suite.workers import limits
from suite.workers.model_jobs import RecordLoader

#: The flags that would change samples, which a loader gives as they are to be trained on.
_PREPARING = ("normalize", "image_size", "channels", "augment", "drop", "tokenizer", "max_length")
_BATCHED = {"torch.DataLoader", "tensorflow.DatasetV2", "keras.PyDataset", "datasets.Dataset"}
_BATCH_TIMEOUT_S = 120.0


def is_loader(settings: Settings) -> bool:
    """A plain Dataset whose samples we must prepare is read once instead, like arrays."""
    data = settings.data
    first = data[0] if isinstance(data, tuple | list) and len(data) == 2 else data
    preparing = [key for key in _PREPARING if settings.given().get(key)]
    wraps_loader = hasattr(first, "__iter__") and inner_loaders(first)
    if names_function(data) or callable(first) or wraps_loader or _BATCHED & class_names(first):
        if preparing:
            raise BadInput(
                f"A loader's batches are taken as they are. Remove {flag(preparing[0])}."
            )
        return True
    if preparing or isinstance(first, str | Mapping | tuple | list | Iterator):
        return False
    if hasattr(first, "__array__") or hasattr(first, "columns"):
        return False
    if "torch.IterableDataset" in class_names(first):
        return True
    return hasattr(first, "__getitem__") and hasattr(first, "__len__") and _is_ready(first)


def _is_ready(dataset: Any) -> bool:
    """Whether a Dataset's samples are neither pictures nor bytes, and its labels no text."""
    try:
        item = dataset[0]
        if not isinstance(item, tuple | list) or len(item) != 2:
            return True
        sample, label = item
        raw = "PIL.Image" in class_names(sample) | class_names(label) or isinstance(label, str)
        return not (raw or (np.ndim(sample) > 1 and "float" not in str(sample.dtype)))
    except Exception:  # The worker that records it will name the line.
        return True


def recorded(settings: Settings, run: Callable[[RecordLoader, float], Dataset]) -> Dataset:
    """Return an epoch of the loader. `run` carries out a job within a time limit."""
    data = settings.data
    source = parse_function(data, "--data") if isinstance(data, str) else pack_loader(data)
    timeout_s = settings.timeout or _BATCH_TIMEOUT_S
    recording = Recording(
        replace(source, seed=settings.seed),
        settings.batch_size,
        settings.steps,
        settings.samples,
        settings.label,
        settings.task,
        settings.inputs,
        timeout_s,
        int(PRELOAD_SHARE / 2 * limits.available_bytes()),
        limits.cores(),
        settings.loss == "model",
        _may_lack_task(settings),
    )
    made = cached(lambda folder: run(RecordLoader(recording, folder), timeout_s + 30))
    return replace(made, sha256=_identity(made, source))


def _may_lack_task(settings: Settings) -> bool:
    return any(settings.own_models().values()) and not (settings.loss or settings.own_losses())


def cached(save: Callable[[Path], Dataset]) -> Dataset:
    root = cache_folder() / "prepared"
    with writing(root):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root, suffix=".partial") as work:
            made = save(Path(work))
            key = ascii((made.sha256, made.shape, made.task, sorted(made.possible_inputs)))
            folder = root / f"loader-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
            with cache_entry(folder) as partial:
                for path in list(Path(work).iterdir()) if partial else ():
                    path.rename(f"{partial}/{path.name}")
    return replace(made, folder=folder)


def without_task(settings: Settings, refusal: BadInput) -> Dataset:
    """Take arrays that are no samples with one target as they are, or else raise the refusal."""
    data = settings.data
    if isinstance(data, str) and data.endswith((".npy", ".npz")):
        with contextlib.suppress(Exception):
            loaded = np.load(user_path(data))
            (data,) = [loaded] if data.endswith(".npy") else loaded.values()
    if not (_may_lack_task(settings) or settings.loss == "model") or isinstance(data, str):
        raise refusal
    try:
        places = find_places(data, None, as_it_is=True)
        arrays = {name: to_numpy(at(data, place)) for name, place in places.items()}
    except BadInput:
        raise refusal from None
    is_finite = all(np.isfinite(array).all() for array in arrays.values())
    if len({*map(len, arrays.values())}) > 1 or not is_finite:
        raise refusal
    if (x := arrays["x"]).ndim == 4 and x.shape[1] < x.shape[-1]:
        arrays["x"] = np.moveaxis(x, 1, -1)
    rows = np.sort(np.random.default_rng(settings.seed).permutation(len(x))[: settings.samples])
    splits = {"train": {name: array[rows] for name, array in arrays.items()}}
    structure = structure_of(data, places)
    return replace(
        cached(lambda folder: save_as_they_are(folder, "arrays", splits)),
        structure=repr(structure if isinstance(structure, list | dict) else [structure]),
        no_task=str(refusal),
        notices=("The model gets the arrays as they are, without any scaling.",),
    )


def _identity(data: Dataset, source: ModelSource) -> str:
    """A loader is known by its file's text, or else by its batches if a seed can repeat those."""
    loader = data.loader
    assert loader
    code = Path(source.path).read_bytes() if source.path else b""
    values = "" if code or loader.library == "tensorflow" else data.sha256
    facts = data.name, loader.title, loader.workers, loader.steps, data.samples, data.task.name
    shape = loader.varies or data.shape
    return hashlib.sha256(code + ascii((facts, shape, values)).encode()).hexdigest()


def with_inputs(data: Dataset, settings: Settings) -> Dataset:
    """Keep the further arrays that the model asks for, and a mask of the padding."""
    if not data.target_names:
        return data
    asked = settings.data_flags().extra_names
    if unknown := [name for name in asked if name not in data.possible_inputs]:
        raise BadInput(f"Your loader's batches have no {unknown[0]}. Add it to them.")
    mask = ["attention_mask"] if data.inputs == "tokens" else []
    names = [name for name in dict.fromkeys([*mask, *asked]) if name in data.possible_inputs]
    others = tuple(sorted({*data.possible_inputs} - {*names}))
    return replace(data, input_names=("x", *names), possible_inputs=others)


def fitted(data: Dataset, model: Model, settings: Settings) -> tuple[Dataset, list[str]]:
    """Decide how a loader's batches reach this model, and return the notices about that."""
    if not (loader := data.loader):
        if settings.steps:
            raise BadInput("--steps is for a loader of your own. Give --samples instead.")
        return data, []
    is_default = (
        settings.batch_size == Settings.model_validate({"model": settings.model}).batch_size
    )
    if not is_default and loader.batch_size != min(settings.batch_size, data.samples):
        raise BadInput(
            f"Your loader makes batches of {loader.batch_size:,}. Leave out --batch-size, or give "
            "a function with a parameter batch_size."
        )
    if model.generated:
        fixed = not model.code[model.generated].any_size
    else:
        fixed = data.inputs == "images" or not model.code
    if not (loader.varies and (fixed or any(code.source.step for code in model.code.values()))):
        return data, []
    return replace(data, loader=replace(loader, pads=True)), [
        f"Your loader's batches differ in shape, and every contender gets them padded to "
        f"{describe(data.shape)}, because this generated port, a lifted step or a model of images "
        "takes one shape."
    ]
