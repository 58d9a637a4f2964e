"""Translates the user's loss as a model of outputs and targets, and checks the two versions."""

import hashlib
import math
import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.contract import Workload
from suite.contract.code_model import ModelSource
from suite.contract.options import API_NAMES
from suite.contract.own_loss import OwnLoss
from suite.errors import BadInput, describe_error
from suite.frameworks.codegen import escape
from suite.frameworks.keras.internals import keep_tensorflow_out
from suite.frameworks.torch.op_counter import OpCounter
from suite.models.code import own_loss
from suite.models.inspect.graph import distance
from suite.models.inspect.pairing import both
from suite.models.inspect.work_differences import FLOPS_TOLERANCE
from suite.models.translate.graph import Obstacles
from suite.models.translate.translating import OTHER_API, translate

TOLERANCE = 1e-4
_INPUTS = ("outputs", "targets")


def differentiated(workload: Workload, api: str) -> Callable[..., tuple[float, np.ndarray]]:
    """Returns the workload's loss as a function like `Task.loss_and_gradient`."""
    if api == "torch":
        criterion = own_loss.torch_criterion(workload, "cpu")
    else:
        keep_tensorflow_out()
        in_keras = own_loss.keras_criterion(workload)

    def loss_and_gradient(outputs: np.ndarray, y: np.ndarray, replicas: int = 1) -> Any:
        x, targets = torch.tensor(outputs, requires_grad=True), torch.tensor(y)
        own = x.movedim(-1, 1) if api == "torch" and x.ndim == 4 else x
        shares = zip(own.chunk(replicas), targets.chunk(replicas), strict=True)
        losses = [criterion(a, b) if api == "torch" else in_keras(b, a) for a, b in shares]
        loss = torch.stack(losses).mean()
        return loss.item(), torch.autograd.grad(loss, x)[0].numpy()

    return loss_and_gradient


def inspect_loss(loss: OwnLoss, workload: Workload, apis: Collection[str]) -> OwnLoss:
    found, flops = {}, {}
    for each in loss.sources:
        found[each], flops[each] = _tried(replace(workload, loss=loss), each)
    api = loss.given_api
    # Its values tell apart what its text cannot: two lambdas, or one class with other settings.
    values = [f"{each.item():.4g}" for each in found[api][::2]]
    loss = replace(loss, sha256=hashlib.sha256(ascii((loss.sha256, values)).encode()).hexdigest())
    other, both_given = OTHER_API[api], len(found) == 2
    if not both_given and other not in apis:
        return loss
    try:
        if not both_given:
            loss = replace(loss, sources={**loss.sources, other: _translated(loss, workload, api)})
            found[other], flops[other] = _tried(replace(workload, loss=loss), other)
    except Obstacles as obstacles:
        why = f"there is no translation {obstacles}"
    except Exception as failure:
        why = f"the translation stopped with {describe_error(failure)}"
    else:
        error = max(map(distance, found["torch"], found["keras"]))
        step_flops = workload.model.flops_per_sample + max(flops.values())
        if not error <= TOLERANCE:
            why = f"the two versions or their gradients differ by {error:.2g}"
        elif abs(flops["torch"] - flops["keras"]) > FLOPS_TOLERANCE * step_flops:
            counts = both(f"{flops['torch']:,}", f"{flops['keras']:,}")
            why = f"their arithmetic for a sample differs, with {counts}"
        else:
            return replace(loss, error=error)
        if both_given:
            raise BadInput(f"--torch-loss and --keras-loss are not the same: {why}. Correct one.")
    why = f"your loss has no {API_NAMES[other]} version, because {why}. Give one as --{other}-loss"
    return replace(loss, sources={api: loss.sources[api]}, untranslated=why)


def _tried(workload: Workload, api: str) -> tuple[list[np.ndarray], int]:
    """Returns the losses and gradients for random outputs, on real targets in two batch sizes.

    It also returns the arithmetic for one sample of the larger batch.
    """
    assert workload.loss
    task, random, found = workload.task, np.random.default_rng(0), list[np.ndarray]()
    shape = (*task.places, workload.model.outputs)
    most = max(3, min(32, 10**6 // math.prod(shape)))
    try:
        function = differentiated(workload, api)
        for size in (2, most):
            y = workload.data.read_batch(random.integers(workload.data.samples, size=size)).y
            outputs = random.normal(size=(size, *shape)).astype(np.float32)
            with OpCounter() as counter:
                value, gradient = function(outputs, y)
            found += [np.array([value]), gradient]
    except Exception as error:
        order = "outputs, targets" if api == "torch" else "y_true, y_pred"
        raise BadInput(
            f"The loss {workload.loss.sources[api]} raised {describe_error(error)}. It must take "
            f"({order}), and return a tensor with a gradient."
        ) from None
    return found, counter.flops // most


def _translated(loss: OwnLoss, workload: Workload, api: str) -> ModelSource:
    task, shape = workload.task, (*workload.task.places, workload.model.outputs)
    wrap = partial(_as_model, api, workload)
    source = replace(
        loss.sources[api], wrap=partial(wrap, loss.activation), inputs=_INPUTS, loss="task"
    )
    with tempfile.TemporaryDirectory() as folder:
        y = workload.data.read_batch([0]).y
        arrays = {"x": np.zeros((1, *shape), np.float32), "targets": y, "y": y}
        for name, array in arrays.items():
            np.save(Path(folder, f"{name}_train.npy"), array)
        names = {"input_names": ("x", "targets"), "possible_inputs": (), "aliases": ()}
        data = replace(workload.data, folder=Path(folder), stride=1, task=task, **names)  # type: ignore[arg-type]
        return ModelSource("build", text=translate(api, source, data).text(escape(loss.name), {}))


def _as_model(api: str, workload: Workload, activation: str, function: Any) -> Any:
    if api == "torch":
        in_torch = own_loss.in_torch(function, workload.task, activation, "cpu")

        class Loss(torch.nn.Module):
            def forward(self, outputs: Any, targets: Any) -> Any:
                return in_torch(outputs, targets)

        return Loss()
    import keras

    in_keras = own_loss.in_keras(function, workload.task, activation)

    class KerasLoss(keras.Model):
        def call(self, inputs: Any) -> Any:
            return in_keras(inputs["outputs"], inputs["targets"])

    return KerasLoss()
