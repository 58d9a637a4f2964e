"""Binary cross-entropy on targets between 0 and 1."""

import numpy as np
import pandas as pd
import pytest

from suite import BadInput
from suite.contract import Task
from suite.loaders.batches import as_targets
from suite.loaders.targets import label_step, task_of
from tests.data.files import read
from tests.parity.inspecting import plan_here

RANDOM = np.random.default_rng(0)
ROWS, IMAGES = RANDOM.normal(size=(8, 4)), RANDOM.random((8, 6, 6, 1), np.float32)
CASES = [
    (ROWS, RANDOM.random(8), "binary", Task("multilabel", 1)),
    (ROWS, RANDOM.random(8), "multilabel", Task("multilabel", 1)),
    (ROWS, RANDOM.random((8, 1)), "binary", Task("multilabel", 1)),
    (ROWS, RANDOM.random((8, 3)), "multilabel", Task("multilabel", 3)),
    (IMAGES, IMAGES, "multilabel", Task("multilabel", 1, (6, 6))),
]


@pytest.mark.parametrize(("x", "y", "stated", "task"), CASES)
def test_arrays(x, y, stated, task):
    data = read((x, y), task=stated)
    assert data.task == task and task.loss == "binary_cross_entropy"
    assert (data.array("y_train").ravel() == y.astype("f4").ravel()).all()


@pytest.mark.parametrize(("x", "y", "stated", "task"), CASES)
def test_loaders(x, y, stated, task):
    def found(y):
        step = label_step([x], [y], "images" if x.ndim == 4 else "table", False, stated)
        targets = as_targets(np, y, step)
        return task_of([x], [targets], step, targets.shape[1:], 0, stated)

    assert found(y) == task
    with pytest.raises(BadInput, match="from 0 to 1"):
        found(y + 1)


def test_tables():
    frame = pd.DataFrame({"a": [1.5, 2, 3], "wet": ["0.25", "1", "0"], "hot": [0.5, 0, 1]})
    assert read(frame, label="wet", task="binary").array("y_train").tolist() == [[0.25], [1], [0]]
    assert read(frame, label="wet,hot", task="multilabel").array("y_train")[0].tolist() == [
        0.25,
        0.5,
    ]
    with pytest.raises(BadInput, match="from 0 to 1"):
        read(frame, label="a,hot", task="multilabel")


def compiled_with_binary_cross_entropy():
    import keras

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    return model


def test_a_compiled_models_loss_decides_the_task():
    y = CASES[0][1]
    flags = {"keras": compiled_with_binary_cross_entropy, "samples": None, "batch_size": 4}
    workload = plan_here("keras_torch", data=(ROWS, y), **flags).workload
    assert workload.task.loss == "binary_cross_entropy"
    assert (workload.data.array("y_train").ravel() == y.astype("f4")).all()
    with pytest.raises(BadInput, match="for regression"):
        plan_here("keras_torch", data=(ROWS, y + 1), **flags)
