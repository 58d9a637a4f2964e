"""The user's own optimizer and schedule, as objects."""

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import suite
from suite import BadInput
from suite.contract.optimizer import USUAL
from suite.contract.optimizer_kinds import KINDS
from suite.engine.engine import Engine
from suite.models.code.own_optimizer import declared_by
from tests.models.lift.jobs import EpochLosses
from tests.parity.inspecting import plan_here
from tests.running import checks_here, failed
from tests.scripts.test_scripts import losses, written

SMALL = {"data": "synthetic:6:3", "inputs": "table", "samples": 48, "batch_size": 16}
ON_TORCH = ("pure_torch", "keras_torch")


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))


def with_torchs(make, *contenders):
    model = net()
    optimizer = declared_by(make(model), model)
    return plan_here(*contenders, torch=model, port=True, optimizer=optimizer, **SMALL)


def with_keras(make, *contenders):
    import keras

    return plan_here(
        *contenders, model="mlp", optimizer=declared_by(make(keras.optimizers), None), **SMALL
    )


def assert_alike(planned, epochs=8):
    """Both pass parity, and agree at the real learning rate."""
    assert not [failed(checks_here(planned, n)) for n in (0, 1) if failed(checks_here(planned, n))]
    jobs = (EpochLosses(planned.assignment(each), epochs) for each in planned.contenders)
    ours, theirs = (job.run(lambda event: None)[0] for job in jobs)
    assert theirs == pytest.approx(ours, rel=2e-3) and ours[-1] < ours[0]
    return ours


OF_TORCH = {
    **{
        n: lambda m, n=n: getattr(optim, KINDS[n].classes[0])(m.parameters())
        for n in KINDS.keys() - {*USUAL}
    },
    "amsgrad": lambda m: optim.Adam(m.parameters(), 0.02, amsgrad=True),
    "centered": lambda m: optim.RMSprop(m.parameters(), centered=True),
    "Adam with decay": lambda m: optim.Adam(m.parameters(), 0.02, weight_decay=0.3),
    "Adadelta with decay": lambda m: optim.Adadelta(m.parameters(), weight_decay=0.3),
    "groups": lambda m: optim.SGD(
        [
            {"params": m[0].parameters(), "lr": 0.3},
            {"params": m[2].parameters(), "weight_decay": 0.1},
        ],
        0.03,
        0.9,
    ),
}


@pytest.mark.parametrize("name", sorted(OF_TORCH))
def test_keras_trains_as_torchs_optimizer_does(name):
    assert_alike(with_torchs(OF_TORCH[name], *ON_TORCH))


@pytest.mark.parametrize("name", ["Adadelta", "Adagrad", "Adamax", "Nadam"])
def test_torch_trains_as_keras_optimizer_does(name):
    rate = {"Adadelta": 1.0}.get(name, 0.002)
    make = lambda own: getattr(own, name)(rate, weight_decay=0.001 / rate)  # noqa: E731
    assert_alike(with_keras(make, *ON_TORCH))


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "nadam" else pytest.mark.slow) for n in sorted(OF_TORCH)],
)
def test_so_does_keras_on_its_other_backends(name):
    results = Engine().check(with_torchs(OF_TORCH[name], "keras_tf", "keras_jax"))
    assert [c.reason or c.status for c in results.contenders] == ["ok"] * 2


def scheduled(model):
    optimizer = optim.SGD(model.parameters(), 0.5)
    parts = lr_scheduler.LinearLR(optimizer, 0.1, 1, 4), lr_scheduler.ExponentialLR(optimizer, 0.8)
    schedule = lr_scheduler.SequentialLR(optimizer, [*parts], [4])
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def test_a_schedule_gives_its_own_rates_and_stays_as_it_was(tmp_path):
    model = net()
    given = scheduled(model)
    own = plan_here(*ON_TORCH, torch=model, port=True, optimizer=declared_by(given, model), **SMALL)
    for update in range(20):
        assert own.workload.optimizer.rate(update) == pytest.approx(
            given["optimizer"].param_groups[0]["lr"]
        )
        given["optimizer"].step()
        given["lr_scheduler"]["scheduler"].step()
    found = assert_alike(own)
    alone = with_torchs(scheduled, "pure_torch")
    assert losses(written(alone, tmp_path))[0] == pytest.approx(found[:3], abs=1e-3)


def test_any_keras_schedule_is_followed():
    def make(own):
        class Warming(own.schedules.LearningRateSchedule):
            def __call__(self, step):
                return 0.01 * (step + 1) ** 0.5

        return own.SGD(Warming())

    planned = with_keras(make, *ON_TORCH)
    assert planned.workload.optimizer.rate(15) == pytest.approx(0.04)
    assert_alike(planned)


def test_what_a_table_of_rates_cannot_hold_is_named():
    def plateau(model):
        optimizer = optim.Adam(model.parameters())
        return optimizer, lr_scheduler.ReduceLROnPlateau(optimizer)

    def cycle(model):
        optimizer = optim.Adam(model.parameters())
        return optimizer, lr_scheduler.OneCycleLR(optimizer, 0.1, 30)

    assert "ReduceLROnPlateau" in with_torchs(plateau, *ON_TORCH).left_out[0]
    assert "betas" in with_torchs(cycle, *ON_TORCH).left_out[0]


class Signs(optim.Optimizer):
    def __init__(self, params, lr=0.01, floor=0.0):
        super().__init__(params, {"lr": lr, "floor": floor})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                weight.sub_(group["lr"] * weight.grad / (weight.grad.abs() + group["floor"]))


@pytest.mark.parametrize(
    ("planned", "runs"),
    [
        (lambda: with_torchs(lambda m: optim.RAdam(m.parameters()), *ON_TORCH), 0),
        (lambda: with_torchs(lambda m: Signs(m.parameters(), floor=1e-3), *ON_TORCH), 0),
        (lambda: with_keras(lambda own: own.Lion(), *ON_TORCH), 1),
        (lambda: with_keras(lambda own: own.SGD(clipvalue=0.01), *ON_TORCH), 1),
    ],
)
def test_an_optimizer_that_one_framework_has_runs_there(planned, runs):
    own = planned()
    assert "has no optimizer that trains as your" in own.contenders[1 - runs].unavailable
    assert not failed(checks_here(own, runs))


def test_a_function_gives_the_optimizer_of_a_built_in_model():
    own = plan_here("pure_torch", model="mlp", optimizer=f"{__file__}:scheduled", **SMALL)
    assert own.workload.optimizer.shares and not failed(checks_here(own))


def test_objects_in_a_call_of_run(workers, tmp_path):
    optimizer = optim.Adadelta((model := net()).parameters())
    schedule = lr_scheduler.StepLR(optimizer, 1, 0.7)
    given = {"torch_model": model, "optimizer": optimizer, "lr_schedule": schedule}
    results = suite.run("pure_torch", **given, **SMALL, rounds=1, device="cpu", out=tmp_path)
    assert results.workload.optimizer["name"] == "adadelta" and "YOUR_OPTIMIZER" in results.command
    assert "stepped after each epoch" in " ".join(results.warnings)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda m: optim.LBFGS(m.parameters()), "several times in a step"),
        (lambda m: optim.SGD(m[0].parameters()), "leaves out 2.weight"),
        (lambda m: [optim.SGD(each.parameters()) for each in (m[0], m[2])], "gives 2"),
        (lambda m: OF_TORCH["groups"](net()), "not the model's"),
    ],
)
def test_an_optimizer_that_cannot_be_taken_is_refused(make, words):
    with pytest.raises(BadInput, match=words):
        with_torchs(make, *ON_TORCH)
