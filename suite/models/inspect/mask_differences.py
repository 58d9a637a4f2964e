"""Names a mask that only one port has, from what each port's outputs depend on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from suite.contract import Batch
from suite.contract.code_model import Mismatch, WeightOrigin
from suite.models.inspect.examination import ExaminedModel
from suite.models.inspect.graph import distance
from suite.models.inspect.tracing import as_array

#: A change in the outputs below the first is rounding, and one above the second is real.
_NONE, _SOME = 1e-6, 1e-4


def compare_masks(
    models: Mapping[str, ExaminedModel], origins: Mapping[str, WeightOrigin], batch: Batch[Any]
) -> Mismatch | None:
    """Finds this even if the batch has no padding. Each port runs with its own test weights."""
    changes = [dict(_changes(models[api], origins, batch)) for api in ("torch", "keras")]
    for (check, text), in_torch in changes[0].items():
        in_keras = changes[1].get((check, text), in_torch)
        if min(in_torch, in_keras) < _NONE and max(in_torch, in_keras) > _SOME:
            changed, unchanged = ("torch", "Keras") if in_torch > in_keras else ("Keras", "torch")
            return Mismatch(check, "", text.format(changed=changed, unchanged=unchanged))
    return None


def _changes(
    model: ExaminedModel, origins: Mapping[str, WeightOrigin], batch: Batch[Any]
) -> Iterator[tuple[tuple[str, str], float]]:
    """Yields each check with its message, and how far that probe moves the outputs."""
    port, x = model.port, batch.inputs["x"]
    embeddings = model.trace.input_embeddings() if x.ndim == 2 and x.dtype.kind == "i" else []
    if not embeddings and len(batch.inputs) == 1:
        return
    port.set_test_weights(port.code.tensors, origins)

    def outputs(**changed: np.ndarray) -> np.ndarray:
        with torch.no_grad(), port.adapted(deterministic=True):
            inputs = port.to_tensors(batch.updated(changed)).x
            return as_array(port.outputs(port.forward(inputs, training=False)))

    for name, values in list(batch.inputs.items())[1:]:
        half, end = values.copy(), np.s_[..., values.shape[-1] // 2 :]
        half[end] = values[end] == 0  # In a mask, this turns tokens into padding and back.
        change = distance(outputs(**{name: half}), outputs(**{name: values}))
        text = (
            f"the {{unchanged}} model ignores its input {name}, and the {{changed}} model uses it"
        )
        yield ("ignored_input", text), change
    if not embeddings or (steps := x.shape[1]) < 2:
        return
    rows = embeddings[0].main.shape[0]
    early = np.s_[:, : steps // 2] if port.task.places else np.s_[:]
    late = np.arange(steps) >= steps // 2
    padded = np.where(late, 0, x.clip(1))
    before = outputs(x=padded)[early]
    if port.task.places:
        text = (
            "the {changed} model sees later tokens, so it lacks the {unchanged} one's causal mask"
        )
        yield (
            ("causal_mask", text),
            distance(*(outputs(x=np.where(late, n, padded))[early] for n in (1, rows - 1))),
        )
    if (name := embeddings[0].tensor_names[0]) in model.trace.tied:
        return
    table = port.tensors()[name].detach()
    table[0] = table[0].flip(0) + 1
    text = "the {changed} model attends to padding, the id 0, which the {unchanged} one masks"
    yield ("padding_mask", text), distance(before, outputs(x=padded)[early])
