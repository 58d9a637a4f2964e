from types import SimpleNamespace

import numpy as np
import pytest

from suite.parity import drift
from suite.parity.reference.training import Reference
from suite.results.schema import Check

UPDATE, ERROR, OTHER_ERROR = np.random.default_rng(0).normal(size=(3, 1000))


def attempt(step, error):
    reference = Reference(
        None, {"w": np.zeros(1000)}, {"w": step * UPDATE}, {"w": np.ones(1000, bool)}
    )
    return SimpleNamespace(weights={"w": step * (UPDATE + error)}), reference


def vector(error):
    return [Check(check="update_vector", error=error, tolerance=0.05)]


@pytest.mark.parametrize(
    ("direction", "size", "passes"),
    [(OTHER_ERROR, 0.1, True), (ERROR, 0.1, False), (OTHER_ERROR, 0.2, False)],
)
def test_only_a_small_error_in_a_new_direction_is_excused(direction, size, passes):
    tries = attempt(1e-4, 0.5 * ERROR), attempt(1e-6, size * direction)
    (found,) = drift.merge_second_try(vector(0.5), vector(size), tries)
    assert found.passed == passes


def test_large_steps_shrink_by_more_than_a_hundredth():
    assert drift.second_try_share(attempt(1e-5, 0)[1]) == 0.01
    assert drift.second_try_share(attempt(5e-3, 0)[1]) == pytest.approx(1e-4, rel=0.1)


def test_a_frozen_layer_or_wrong_logits_get_no_second_try():
    assert drift.may_be_drift(vector(0.5))
    for name in ("tensor_update_norm", "logits"):
        assert not drift.may_be_drift([*vector(0.5), Check(check=name, error=1, tolerance=0.5)])
