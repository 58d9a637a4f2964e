"""Plans for a loss that is the user's function, or that the model itself returns."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from suite.contract import Dataset, Workload
from suite.contract.code_model import ModelSource
from suite.contract.own_loss import OwnLoss
from suite.errors import BadInput
from suite.plan.model_flags import parse_function
from suite.plan.settings import Settings
from suite.workers.model_jobs import InspectLoss


def for_models_loss(data: Dataset, settings: Settings) -> Dataset:
    """Give the model the targets as `labels`. A language model shifts its own, so it gets ids."""
    if settings.loss != "model" or not data.target_names:
        return data
    if settings.augment and data.task.places:
        raise BadInput("--augment cannot move the masks that a model's own loss takes. Remove it.")
    shifts = data.task.name == "next_token" and str(settings.model).startswith("hf:")
    return replace(
        data,
        task=replace(data.task, model_gives_loss=True),
        input_names=(*data.input_names, "labels"),
        target_names=(),
        aliases=(*data.aliases, ("labels", "x" if shifts else "y")),
    )


def with_own_loss(
    workload: Workload,
    settings: Settings,
    apis: Collection[str],
    run: Callable[[InspectLoss], OwnLoss],
) -> Workload:
    sources = {
        api: own if isinstance(own, ModelSource) else parse_function(own, f"--{api}-loss")
        for api, own in settings.own_losses().items()
    }
    task = workload.task
    if (sources or task.model_gives_loss) and (task.label_smoothing or task.class_weights):
        raise BadInput(
            "Label smoothing and class weights are for the task's loss. Put them in yours."
        )
    if not sources:
        return workload
    if settings.loss:
        raise BadInput(f"--loss {settings.loss} excludes a loss function of your own. Give one.")
    code = b"".join(Path(own.path).read_bytes() for own in sources.values() if own.path)
    name = " and ".join(source.name for source in sources.values())
    loss = OwnLoss(
        name,
        hashlib.sha256(code + name.encode()).hexdigest(),
        sources,
        _activation(workload, next(iter(sources))),
    )
    return replace(workload, loss=run(InspectLoss(loss, workload, frozenset(apis))))


def _activation(workload: Workload, api: str) -> str:
    """Return the function that was taken off the model's end, which its loss expects."""
    if not (model := workload.model).code:
        return ""
    code = model.code.get(api) or next(iter(model.code.values()))
    if code.removed_activation is None and not code.inverted_activation:
        return ""
    return "softmax" if workload.task.loss == "cross_entropy" else "sigmoid"
