"""A dataset with a second input, which every pipeline must bring to the model."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from suite.contract import Batch
from suite.contract.registry import implementation
from suite.models.code.serialization import pack
from suite.models.inspect.inspection import inspect_models
from suite.parity import checks as parity
from suite.parity.jobs import TrainBriefly
from suite.parity.reference.training import brief_workload
from suite.parity.reference.user_model import train_users_model
from suite.plan.model_flags import source_for_data
from suite.workers.process import run_job
from tests.implementations.probes import Several
from tests.marks import implementations
from tests.running import failed, plan


def test_one_input_and_target_are_bare_and_several_go_by_name():
    x, mask, y = np.arange(6).reshape(3, 2), np.eye(3, 2), np.arange(3)
    assert Batch.of(x, y).x is x and Batch.of(x, y).y is y and Batch.of(x, y).size == 3
    batch = Batch.named(["x", "mask"], ["y"], [x, mask, y]).updated({"mask": 1 - mask}).take([2, 0])
    assert {name: array.tolist() for name, array in batch.x.items()} == {
        "x": [[4, 5], [0, 1]],
        "mask": [[1, 1], [0, 1]],
    }
    assert batch.y.tolist() == [2, 0]


def in_torch():
    from torch import nn

    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = nn.Conv2d(1, 8, 28), nn.LazyLinear(10)

        def forward(self, mask, x):  # In another order than the data's, so names must be used.
            return self.head(self.conv(x).flatten(1) * mask).softmax(1)

    return Masked()


def in_keras():
    import keras
    from keras import layers

    x, mask = keras.Input((28, 28, 1), name="x"), keras.Input((8,), name="mask")
    y = layers.Flatten()(layers.Conv2D(8, 28)(x)) * mask
    return keras.Model({"x": x, "mask": mask}, layers.Dense(10)(y))


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """A workload with a mask, and the reference for each API."""
    workload = plan("pure_torch:pipeline=files", augment="flip", batch_size=8).workload
    folder = shutil.copytree(workload.data.folder, tmp_path_factory.mktemp("mask") / "data")
    mask = np.random.default_rng(0).integers(2, size=(workload.data.samples, 8))
    np.save(folder / "mask_train.npy", mask.astype(np.float32))
    data = replace(workload.data, folder=folder, input_names=("x", "mask"))
    sources = {"torch": pack("torch_model", in_torch), "keras": pack("keras_model", in_keras)}
    sources = {api: source_for_data(own, api, data) for api, own in sources.items()}
    workload = replace(workload, data=data, model=inspect_models(sources, data))
    assert not workload.model.unpaired and not workload.code("keras").mismatch
    brief = brief_workload(workload)
    return workload, {api: train_users_model(brief, api, lambda stage: None) for api in sources}


@implementations("keras_tf")
def test_every_pipeline_carries_a_further_input(name, masked):
    (workload, references), described = masked, implementation(name)
    kinds = described.option("pipeline").choices[:-1]  # The last is for a loader.
    kinds = kinds[:1] if name == "keras_torch" else kinds  # It has the loaders of pure_torch.
    planned = replace(plan(*(f"{name}:pipeline={kind}" for kind in kinds)), workload=workload)
    jobs = [
        TrainBriefly(planned.assignment(c), brief_workload(workload)) for c in planned.contenders
    ]

    def check(result):
        return parity.check_all(result, references[described.api], workload, described.api)

    for result in run_job(Several(jobs))[0]:
        assert not parity.explain(check(result))
        reordered = [(x, mask[::-1], y) for x, mask, y in result.batches]
        assert failed(check(replace(result, batches=reordered))) == {"batches"}
        without_mask = [(x, y) for x, _, y in result.batches]
        assert failed(check(replace(result, batches=without_mask))) == {"batches"}
