"""Records one epoch of the user's loader as a prepared dataset, for parity and for tuning."""

import contextlib
import hashlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from suite.contract import Dataset
from suite.contract.code_model import ModelSource
from suite.contract.dataset import Scaling, sample_type
from suite.contract.loader import LabelStep, Loader, Place
from suite.data.unlabelled import kind_of, save_as_they_are
from suite.errors import BadInput
from suite.loaders.batches import (
    NoTask,
    as_targets,
    at,
    find_places,
    padded,
    structure_of,
    to_numpy,
)
from suite.loaders.failures import blaming, definition
from suite.loaders.opening import OpenLoader, open_loaders
from suite.loaders.targets import label_step, task_of
from suite.models.code.importing import own_digest
from suite.models.code.loading import find_function
from suite.models.code.ownership import users_line

#: For each name, its array in every batch.
Epoch = dict[str, list[np.ndarray]]
_TEST_SAMPLES = 1000


@dataclass(frozen=True)
class Recording:
    """What the flags say about a loader, and what recording it may use."""

    source: ModelSource
    batch_size: int
    steps: int | None
    samples: int | None
    label: str | None
    task: str | None
    inputs: str | None
    timeout_s: float
    most_bytes: int
    cores: int
    #: Whether the model computes its own loss, and whether it is code that might do so.
    as_it_is: bool = False
    may_lack_task: bool = False

    def record(self, folder: Path, on_batch: Callable[[int, int], None]) -> Dataset:
        with blaming([], self.timeout_s):
            suspects = definition(find_function(self.source))
        with blaming(suspects, self.timeout_s):
            train, *tests = open_loaders(self.source, self.batch_size)
            length = train.length
        suspects += definition(train.loader)
        if length is None and not (self.steps or self.samples):
            raise BadInput(
                f"Your loader is endless or does not say how long it is{users_line(suspects)}. "
                "Give the batches of an epoch as --steps N."
            )
        steps = self.steps or length or 0
        try:
            return self._record(folder, train, tests, steps, suspects, on_batch)
        except NoTask as error:
            if self.as_it_is or not self.may_lack_task:
                raise
            own = replace(self, as_it_is=True)
            data = own._record(folder, train, tests, steps, suspects, on_batch)
            return replace(data, no_task=str(error))

    def _record(
        self,
        folder: Path,
        train: OpenLoader,
        tests: list[OpenLoader],
        steps: int,
        suspects: list[tuple[str, int]],
        on_batch: Callable[[int, int], None],
    ) -> Dataset:
        places, structure, epoch = self._read(train, steps, self.samples, suspects, on_batch)
        splits = {"train": epoch}
        for test in tests:
            most = min(self.samples or _TEST_SAMPLES, _TEST_SAMPLES)
            splits["test"] = self._read(test, self.steps or 0, most, suspects, on_batch)[2]
        samples, first = epoch["x"], epoch["x"][0]
        sides = first.shape[1:2] + first.shape[-1:]
        channels_first = first.ndim == 4 and (
            sides[0] < sides[1] if min(sides) <= 4 else train.library == "torch"
        )
        step: LabelStep = "keep"
        if "y" in places:
            data, step = self._save(folder, train, places, splits, channels_first)
        else:
            whole = {split: _joined(own, epoch, channels_first) for split, own in splits.items()}
            data = save_as_they_are(folder, self.source.name, whole)
        loader = Loader(
            self.source,
            train.title,
            train.library,
            self.batch_size,
            max(map(len, samples)),
            len(samples),
            sum(x.size for x in samples) if data.inputs == "tokens" and data.shape else 0,
            places,
            channels_first,
            step,
            any(len({a.shape[1:] for a in arrays}) > 1 for arrays in epoch.values()),
            spare_workers=self._spare_workers(train),
            autotunes=train.library == "tensorflow"
            and train.loader.options().autotune.enabled is not False,
            workers=getattr(train.loader, "num_workers", getattr(train.loader, "workers", 0)),
            imports=own_digest(),
        )
        return replace(data, loader=loader, structure=structure if self.as_it_is else "")

    def _read(
        self,
        loader: OpenLoader,
        steps: int,
        samples: int | None,
        suspects: list[tuple[str, int]],
        on_batch: Callable[[int, int], None],
    ) -> tuple[dict[str, Place], str, Epoch]:
        """Reads until either limit is reached. 0 and None are no limits."""
        places, epoch, rows, size = dict[str, Place](), Epoch(), 0, 0
        with contextlib.closing(loader.batches(self.source.seed)) as batches:
            for step in itertools.count(1):
                with blaming(suspects, self.timeout_s):
                    if (batch := next(batches, None)) is None:
                        break
                    if not places:
                        places = self._places(batch)
                        structure = repr(structure_of(batch, places))
                    arrays = {name: to_numpy(at(batch, own)).copy() for name, own in places.items()}
                for name, array in arrays.items():
                    epoch.setdefault(name, []).append(array)
                    size += array.nbytes
                if size > self.most_bytes:
                    raise BadInput(
                        "An epoch of your loader is too large to time preloaded as well. Give "
                        f"--steps {max(1, step // 2):d} or fewer."
                    )
                on_batch(step, steps)
                if (rows := rows + len(arrays["x"])) >= (samples or math.inf) or step == steps:
                    break
        if rows < 2:
            found = "one sample" if rows else "no samples"
            raise BadInput(f"Your loader gives {found}{users_line(suspects)}. Give it more.")
        return places, structure, epoch

    def _places(self, batch: object) -> dict[str, Place]:
        places = find_places(batch, self.label, self.as_it_is)
        x = to_numpy(at(batch, places["x"]))
        if self.as_it_is and len(places) == 1 and x.ndim == 2 and kind_of(x) == "tokens":
            return find_places(batch, self.label)  # A model may take the ids that follow.
        return places

    def _spare_workers(self, loader: OpenLoader) -> int:
        if loader.could_have_workers and (workers := min(self.cores, 8)):
            # A dataset that lies on a GPU, for example, cannot be read by other processes.
            with contextlib.suppress(BadInput), blaming([], self.timeout_s):
                next(loader.with_workers(workers).batches(0))
                return workers
        return 0

    def _save(
        self,
        folder: Path,
        opened: OpenLoader,
        places: dict[str, Place],
        splits: dict[str, Epoch],
        channels_first: bool,
    ) -> tuple[Dataset, LabelStep]:
        splits = {split: dict(epoch) for split, epoch in splits.items()}
        samples = splits["train"]["x"]
        first, digest = samples[0], hashlib.sha256()
        kind = kind_of(first)
        kind = "table" if (kind, self.inputs) == ("tokens", "table") else kind
        if places["y"] == places["x"] and kind != "tokens":
            raise NoTask("Your loader's batches have no labels. Add them, or name them in --label.")
        step = label_step(samples, splits["train"]["y"], kind, channels_first, self.task)
        for epoch in splits.values():
            epoch["x"] = [np.moveaxis(x, 1, -1) if channels_first else x for x in epoch["x"]]
            epoch["y"] = [as_targets(np, y * np.int64(1), step) for y in epoch["y"]]
        labels = [y for epoch in splits.values() for y in epoch["y"]]
        ids = [x for epoch in splits.values() for x in epoch["x"]] if kind == "tokens" else []
        vocabulary = max((int(x.max()) + 1 for x in ids), default=0)
        shapes = {
            name: tuple(np.max([a.shape for a in arrays], 0)[1:].tolist())
            for name, arrays in splits["train"].items()
        }
        task = task_of(samples, labels, step, shapes["y"], vocabulary, self.task)
        if names := tuple(map(str, getattr(getattr(opened.loader, "dataset", 0), "classes", ()))):
            task = replace(task, outputs=max(task.outputs, len(names) * task.has_classes))
        for split, epoch in splits.items():
            for name, arrays in epoch.items():
                usual = {"b": "bool", "f": "float32"}.get(arrays[0].dtype.kind, "int64")
                dtype = {"x": sample_type(kind), "y": task.target_type}.get(name, usual)
                whole = np.concatenate(
                    [padded(a, shapes[name], name) for a in arrays], dtype=dtype, casting="unsafe"
                )
                np.save(folder / f"{name}_{split}.npy", whole)
                digest.update(whole.data)
        data = Dataset(
            folder,
            self.source.name,
            digest.hexdigest(),
            sum(map(len, samples)),
            sum(map(len, splits.get("test", {}).get("x", ()))),
            shapes["x"],
            sample_type(kind),
            names if len(names) == task.outputs else tuple(map(str, range(task.outputs))),
            Scaling(1.0, (0.0,), (1.0,)),
            task,
            kind,
            vocabulary=vocabulary,
            possible_inputs=tuple(places.keys() - {"x", "y"}),
            aliases=(("raw", "x"),),
        )
        return data, step


def _joined(epoch: Epoch, like: Epoch, channels_first: bool) -> dict[str, np.ndarray]:
    """Joins the batches, padded to the largest of those in `like`."""
    joined = {}
    for name, arrays in epoch.items():
        shape = np.max([array.shape for array in like[name]], 0)[1:]
        joined[name] = np.concatenate([padded(array, shape, name) for array in arrays])
    return joined | ({"x": np.moveaxis(joined["x"], 1, -1)} if channels_first else {})
