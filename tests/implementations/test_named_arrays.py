"""A dataset with a second input, which every pipeline must bring to the model."""

import numpy as np

from suite.contract import Batch


def test_one_input_and_target_are_bare_and_several_go_by_name():
    x, mask, y = np.arange(6).reshape(3, 2), np.eye(3, 2), np.arange(3)
    assert Batch.of(x, y).pair == (x, y) and Batch.of(x, y).size == 3
    batch = Batch.named(["x", "mask"], ["y"], [x, mask, y]).updated({"mask": 1 - mask}).take([2, 0])
    assert {name: array.tolist() for name, array in batch.x.items()} == {
        "x": [[4, 5], [0, 1]],
        "mask": [[1, 1], [0, 1]],
    }
    assert batch.y.tolist() == [2, 0]
