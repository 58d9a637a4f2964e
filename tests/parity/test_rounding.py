"""In TF32 and 16 bits, the update's direction counts too."""

from dataclasses import replace

import numpy as np
import pytest

from suite.parity import rounding
from suite.parity.checks import check_training
from suite.parity.jobs import TrainBriefly
from suite.parity.reference.training import brief_workload, train_reference
from suite.results.schema import Check
from tests.running import failed, plan


@pytest.fixture(scope="module")
def trained():
    planned = plan("pure_torch", precision="bfloat16")
    brief = brief_workload(planned.workload)
    job = TrainBriefly(planned.assignment(planned.contenders[0]), brief, probe=False)
    return job.run(lambda event: None), train_reference(brief, "torch"), brief


@pytest.mark.parametrize("precision", rounding.JITTER)
@pytest.mark.parametrize("turn", [np.negative, np.flip], ids=["reversed", "misplaced"])
def test_an_update_of_the_right_size_in_another_direction_fails(precision, turn, trained):
    evidence, reference, brief = trained
    brief = replace(brief, precision=precision)
    assert "update_vector" not in failed(check_training(evidence, reference, brief))
    turned = {n: w + turn(evidence.weights[n] - w) for n, w in reference.before.items()}
    evidence = replace(evidence, weights=turned)
    jittered = train_reference(brief, "torch", jitter=rounding.JITTER[precision])
    checks = check_training(evidence, reference, brief)
    assert "update_vector" in failed(
        rounding.widen_tolerances(checks, evidence, reference, jittered, brief)
    )


@pytest.mark.parametrize(("error", "passes"), [(1.0, True), (1.9, False)])
def test_a_network_that_magnifies_rounding_gets_room_for_it(error, passes, trained):
    evidence, reference, brief = trained
    checks = [Check(check="update_vector", error=error, tolerance=0.5)]
    assert rounding.may_be_rounding(checks, "bfloat16")
    assert not rounding.may_be_rounding(checks, "float32")
    chaotic = train_reference(brief, "torch", jitter=3.0)
    assert (
        rounding.widen_tolerances(checks, evidence, reference, chaotic, brief)[0].passed == passes
    )


@pytest.mark.parametrize(
    ("cancelled", "factor", "passes"),
    [(True, 2, True), (True, 0, False), (True, 7, False), (False, 2, False)],
)
def test_only_an_update_that_mostly_cancels_gets_room(cancelled, factor, passes, trained):
    evidence, reference, brief = trained
    change = reference.change(name := "dense1/bias", reference.after)
    if cancelled:
        travelled = reference.travelled | {name: 10 * np.linalg.norm(change)}
        reference = replace(reference, travelled=travelled)
    weights = evidence.weights | {name: reference.before[name] + factor * change}
    checks = check_training(replace(evidence, weights=weights), reference, brief)
    assert ("tensor_update_norm" not in failed(checks)) == passes
