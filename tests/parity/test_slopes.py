"""The reference's own gradient is held against finite differences."""

import pytest
from torch import nn

from suite.engine.engine import Engine
from suite.engine.referee import Referee
from suite.parity.reference.slopes import Slopes, settled
from suite.parity.reference.training import brief_workload
from suite.parity.reference.user_model import train_users_model
from suite.workers.listener import Listener
from tests.parity.inspecting import function, in_keras, in_torch, keras_function, nothing, plan_here


def slopes_of(middle):
    planned = plan_here("pure_torch", torch=in_torch(middle), samples=40, batch_size=16)
    return train_users_model(brief_workload(planned.workload), "torch", lambda stage: None).slopes


def test_kinks_statistics_dropout_and_narrow_types_leave_the_slopes_equal():
    narrow = function(lambda layer, x: x.bfloat16().float())
    layers = [nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), narrow]
    assert slopes_of(lambda nn: layers).error < 1e-4


@pytest.mark.parametrize(
    ("differences", "disagrees"),
    [([1.02, 1.0], False), ([1.5, 1.5], True), ([1.6, 1.5, 1.5], True), ([1.6, 1.5, 1.4], None)],
)
def test_differences_count_against_a_gradient_only_once_they_have_settled(differences, disagrees):
    answers = iter(differences)
    found = settled(lambda step: Slopes(("kernel",), (next(answers),), (1.0,)))
    assert (found and found.disagree) is disagrees


def test_a_gradient_that_nothing_else_can_confirm_gets_a_note():
    build = in_torch(lambda nn: [function(lambda layer, x: (x + x.detach()) / 2)])
    results = Engine(Listener()).check(plan_here("pure_torch", torch=build, samples=40))
    assert results.work == "same" and "finite differences give" in " ".join(results.warnings)


@pytest.mark.parametrize("mode", ["training", "inference"])
def test_a_gradient_that_was_not_checked_gets_a_note(mode):
    planned = plan_here("pure_torch", torch=in_torch(nothing), samples=40, mode=mode)
    ruling = Referee(planned.workload, lambda api: None, 1).ruling("torch")
    assert ("could not confirm" in (ruling.notice or "")) is (mode == "training")


def stopping_on(*backends):
    def call(keras, layer, x, training):
        return (x + keras.ops.stop_gradient(x)) / 2 if keras.backend.backend() in backends else x

    return in_keras(lambda layers: [keras_function(call)])


def test_a_gradient_that_every_backend_stops_is_meant_so():
    planned = plan_here("keras_torch", keras=stopping_on("torch", "tensorflow"), samples=40)
    results = Engine(Listener()).check(planned)
    assert results.work == "same" and "finite differences" not in " ".join(results.warnings)


@pytest.mark.parametrize("right", ["keras_tf", pytest.param("keras_jax", marks=pytest.mark.slow)])
def test_a_backend_with_a_wrong_gradient_is_named_and_the_right_one_is_ranked(right):
    names = "pure_torch", "keras_torch", right
    planned = plan_here(*names, keras=stopping_on("torch"), port=True, samples=40)
    results = Engine(Listener()).check(planned)
    assert [c.status for c in results.contenders] == ["parity_failed", "parity_failed", "ok"]
    assert "finite differences contradict" in results.contenders[1].reason
    assert "Keras' torch backend computes a wrong gradient" in " ".join(results.warnings)


@pytest.mark.parametrize(
    ("backends", "status"), [(["torch"], "ok"), (["torch", "tensorflow"], "parity_failed")]
)
def test_a_right_port_of_the_users_excuses_only_a_backends_fault(backends, status):
    ports = {"torch": in_torch(nothing), "keras": stopping_on(*backends)}
    results = Engine(Listener()).check(plan_here("pure_torch", "keras_tf", **ports, samples=40))
    assert [c.status for c in results.contenders] == ["ok", status]
    assert status == "ok" or "different gradients" in results.contenders[1].reason
