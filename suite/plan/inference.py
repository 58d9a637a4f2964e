"""What `--mode inference` changes in a plan."""

from dataclasses import replace

from suite.contract import Workload
from suite.errors import BadInput
from suite.models.recipe import Recipe
from suite.plan.settings import Settings
from suite.results.command import flag

_FOR_TRAINING = (*Recipe.model_fields, "optimizer", "torch_loss", "keras_loss", "augment")
_FOR_TRAINING += ("load_only", "sync_batch_norm", "replicas", "nodes")
#: Without `--samples`, an epoch has at most so many batches and bytes.
_MOST_BATCHES, _MOST_BYTES = 256, 250_000_000


def check_flags(settings: Settings) -> None:
    for key in _FOR_TRAINING:
        if getattr(settings, key) != Settings.model_fields[key].default:
            raise BadInput(f"{flag(key)} has no effect in inference. Leave it out.")
    if settings.loss == "model":
        raise BadInput(
            "Inference times a model's outputs, and this one returns its loss. Give a function "
            "that builds it without the loss."
        )


def for_inference(workload: Workload, settings: Settings) -> Workload:
    """Keep whole batches only, so that every latency is of the same work."""
    data, size = workload.data, workload.batch_size
    if (batches := data.samples // size) == 0:
        raise BadInput(
            f"The data has {data.samples:,} samples, too few for one batch of {size:,}. Lower "
            "--batch-size."
        )
    if not settings.samples:
        fitting = _MOST_BYTES * data.samples // (size * data.preload_bytes)
        batches = max(1, min(batches, fitting, _MOST_BATCHES))
    data = data.subsampled(batches * size)
    return replace(workload, data=data, inference=True)
