"""Calls the function that gives the user's loader, and makes its kinds iterate alike."""

import contextlib
import copy
import importlib
import os
import random
import sys
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import numpy as np

from suite.contract.code_model import ModelSource
from suite.frameworks.keras.internals import DATA_ADAPTER
from suite.models.code.guard import Guard, standing
from suite.models.code.loading import find_function
from suite.models.code.serialization import class_names
from suite.models.code.signature import arguments_of


def seed_everything(seed: int) -> None:
    """A loader then shuffles alike in every contender, unless it has a generator of its own."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


class OpenLoader:
    def __init__(self, given: Any, batch_size: int, reopen: Callable[[], Any]) -> None:
        """A dataset of single samples is put into batches of `batch_size`."""
        kinds, self.reopen = class_names(given), reopen
        self.title, self.library, self.loader = type(given).__name__, "", given
        if "tensorflow.DatasetV2" in kinds:
            self.title, self.library = "tf.data.Dataset", "tensorflow"
            specs = sys.modules["tensorflow"].nest.flatten(given.element_spec)
            firsts = {spec.shape[0] if spec.shape.rank else 0 for spec in specs}
            if 0 in firsts or len(firsts) > 1:
                self.loader = given.batch(batch_size)
        elif "keras.PyDataset" in kinds:
            self.title, self.library = "PyDataset", "keras"
        elif "torch.DataLoader" in kinds:
            self.title, self.library = "DataLoader", "torch"
        elif "torch.IterableDataset" in kinds or hasattr(given, "__getitem__"):
            self.title, self.library = "Dataset", "torch"
            if hasattr(given, "with_format") and not given.format["type"]:  # Hugging Face's.
                given = given.with_format("torch")
            shuffle = hasattr(given, "__len__") and "torch.IterableDataset" not in kinds
            create = importlib.import_module("torch.utils.data").DataLoader
            self.loader = create(given, batch_size, shuffle=shuffle and len(given) > 0)
        self.used = False

    @property
    def length(self) -> int | None:
        """The number of batches, or None if it is endless or does not say."""
        with contextlib.suppress(TypeError, NotImplementedError):
            return self.loader.num_batches if self.library == "keras" else len(self.loader)
        return None

    def batches(self, seed: int) -> Generator[Any, None, None]:
        """Yields one epoch. Closing this ends any workers that the loader would end."""
        seed_everything(seed)
        if self.used and isinstance(self.loader, Iterator):
            self.loader = self.reopen()
        self.used = True
        if self.library != "keras":
            yield from self.loader
            return
        adapter = DATA_ADAPTER.get()(self.loader)  # It runs the PyDataset's workers, as in `fit`.
        adapter.on_epoch_begin()
        try:
            yield from adapter.get_numpy_iterator()
        finally:
            adapter.on_epoch_end()

    @property
    def could_have_workers(self) -> bool:
        """Each worker of an IterableDataset would give all its samples."""
        if self.library != "torch" or self.loader.num_workers:
            return False
        return "torch.IterableDataset" not in class_names(self.loader.dataset)

    def with_workers(self, workers: int) -> "OpenLoader":
        other = copy.copy(self)
        prefetch = self.loader.prefetch_factor or 2
        other.loader = with_settings(self.loader, num_workers=workers, prefetch_factor=prefetch)
        return other


def inner_loaders(wrapper: Any) -> dict[str, Any]:
    """The attributes that are DataLoaders, as in a wrapper that moves their batches to a device."""
    attributes = getattr(wrapper, "__dict__", {}).items()
    return {name: each for name, each in attributes if "torch.DataLoader" in class_names(each)}


def with_settings(loader: Any, **settings: Any) -> Any:
    """Copies a DataLoader. A wrapper would ignore the settings, so those inside it get them too."""
    other = copy.copy(loader)
    inner = {name: with_settings(each, **settings) for name, each in inner_loaders(loader).items()}
    vars(other).update(settings | inner)
    return other


def loaders_of(
    function: Callable[..., Any], batch_size: int, context: Any = contextlib.nullcontext
) -> list[OpenLoader]:
    """Returns the training loader, and the test loader if there is one."""
    if "batch_size" in arguments_of(function):
        function = partial(function, batch_size=batch_size)

    def create() -> list[Any]:
        with context():
            made = function()
        return [each for each in (made if type(made) is tuple else [made]) if each is not None]

    return [OpenLoader(each, batch_size, lambda: create()[0]) for each in create()[:2]]


def open_loaders(source: ModelSource, batch_size: int) -> list[OpenLoader]:
    # The loader's own framework must leave the GPU to the one that trains.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("KERAS_BACKEND", "torch")
    remedy = "Every worker calls it, so give a function that only creates the loader."

    def seeded_and_guarded() -> contextlib.AbstractContextManager[None]:
        seed_everything(source.seed)
        if tensorflow := sys.modules.get("tensorflow"):
            tensorflow.random.set_seed(source.seed)
        return standing(Guard(f"Calling {source.name}", remedy, may_save=True))

    return loaders_of(find_function(source), batch_size, seeded_and_guarded)
