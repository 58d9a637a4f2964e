"""What keeps the check and the default run of a large model affordable."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from suite.parity import checks as parity
from suite.parity.jobs import TrainBriefly
from suite.parity.reference.training import brief_workload, sampled
from suite.parity.reference.user_model import train_users_model
from suite.plan import planner
from suite.plan.settings import parse_settings
from tests.parity.inspecting import plan_here
from tests.running import failed


@given(st.integers(600, 1500), st.integers(600, 1500))
def test_a_sample_of_a_large_tensor_reaches_every_row_and_column(rows, columns):
    places = sampled(np.arange(rows * columns).reshape(rows, columns))
    assert len(places) <= 2**18 and sampled(places) is places
    assert (len({*places // columns}), len({*places % columns})) == (rows, columns)


def wide():
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(784, 400), nn.Tanh(), nn.Linear(400, 10))


def test_a_reference_in_float32_passes_the_right_update_and_fails_a_wrong_one():
    planned = plan_here("pure_torch", torch=wide)
    brief, assignment = brief_workload(planned.workload), planned.assignment(planned.contenders[0])
    reference = train_users_model(brief, "torch", lambda stage: None, float64=False)
    assert reference.after["1.weight"].size < 784 * 400
    for share, failures in (1.0, False), (1.1, True):
        trained = replace(brief, optimizer=brief_workload(planned.workload, share).optimizer)
        evidence = TrainBriefly(assignment, trained).run(lambda event: None)
        assert bool(failed(parity.check_training(evidence, reference, brief))) == failures


def test_a_very_large_model_gets_both_answers(monkeypatch):
    monkeypatch.setattr("suite.contract.Network.parameters", 60_000_000)
    planned = planner.Planner().plan(parse_settings({"device": "cpu"}), two_answers=True)
    assert [c.tuned for c in planned.contenders] == [False] * 3 + [True] * 3
