"""The experiments behind the claims, and the stages in which they get their rounds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from suite.data.built_in import DATASETS, on_this_machine
from suite.plan.settings import Settings

#: Every experiment gets the first number of rounds, and goes on to the next while it is open.
#: Stopping at a verdict would manufacture differences, so the stages share the risk.
STAGES = (4, 8, 24)
ROWS, COLUMNS = 100_000, 32
_BATCH_SIZES = (32, 256)
_WHOLE, _WHOLE_SAMPLES = "fashion-mnist", 60_000
#: Only the table's size matters to indexing, so its values are seeded noise, and the flags that
#: describe the user's data and model are unset.
_TABLE = {
    **dict.fromkeys(("image_size", "channels", "label", "drop", "decimal")),
    **dict.fromkeys(("encoding", "quotes", "task", "inputs", "augment")),
    **dict.fromkeys(("torch_model", "keras_model")),
    "data": f"synthetic:{COLUMNS}:2",
    "samples": ROWS,
    "normalize": "half",
    "port": False,
    "load_only": True,
    "model": "mlp",
}


@dataclass(frozen=True)
class Experiment:
    settings: Mapping[str, Any]
    #: How many intervals share the risk of each of its own, in one stage.
    looks: int = 1


def default_data(settings: Settings) -> Settings:
    """Without the whole of Fashion-MNIST, the built-in sample is repeated to the same size."""
    if settings.data is not None:
        return settings
    if on_this_machine(DATASETS[_WHOLE]):
        return settings.replace(data=_WHOLE)
    return settings.replace(samples=settings.samples or _WHOLE_SAMPLES)


def experiments(settings: Settings, on_gpu: bool, samples: int) -> dict[str, Experiment]:
    """Return them by name, which begins with their kind. A user's model is the grid's only one."""
    # Two cores have no time for whole jobs of convnet.
    models = {f"{name}-": {"model": name} for name in ("mlp", "convnet" if on_gpu else "lenet")}
    if settings.model or any(settings.own_models().values()):
        models = {"": {}}
    job = {"epochs": settings.epochs or (9 if on_gpu else 2)}
    cells = {
        f"{prefix}{size}": {**model, **job, "batch_size": size}
        for prefix, model in models.items()
        for size in _BATCH_SIZES
    }
    # Each cell has an interval for an epoch, and one for a job.
    found = {f"grid-{name}": Experiment(cell, 2 * len(cells)) for name, cell in cells.items()}
    *_, (small, first), (large, second) = cells.items()
    for name, cell in ((small, first), (large, second)) if on_gpu else ():
        found[f"half-{name}"] = Experiment(cell | {"precision": "float16"}, len(_BATCH_SIZES))
    short = {"samples": min(samples, 16384 if on_gpu else 4096), "epochs": settings.epochs or 2}
    found[f"pipelines-{small}"] = Experiment(first | short)
    found[f"large-{large}"] = Experiment(second | short)
    return found | {"table": Experiment(_TABLE | {"epochs": settings.epochs or 2})}


def later_stages(
    still_open: Callable[[], Sequence[Mapping[str, tuple[int, float]]]], left_s: Callable[[], float]
) -> Iterator[tuple[str, int]]:
    """Yield each experiment that is to go on, and the rounds that it is to reach.

    `still_open` gives the rounds so far and the time of one more, in groups by their urgency. A
    group shares the time equally, and what its quick experiments leave goes to the others.
    """
    for goal in STAGES[1:]:
        for group in still_open():
            for done, name in enumerate(sorted(group, key=lambda name: group[name][1])):
                rounds, round_s = group[name]
                affordable = rounds + int(left_s() / (len(group) - done) / round_s)
                if min(goal, affordable) > rounds:
                    yield name, min(goal, affordable)
