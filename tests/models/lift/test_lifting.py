"""A torch model's own training step is what every contender runs."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from suite import BadInput
from suite.contract.registry import BUILT_IN
from suite.engine.engine import Engine
from suite.frameworks import program
from suite.parity.checks import explain
from suite.workers.process import run_job
from tests.models.lift import batches, steps
from tests.models.lift.jobs import EpochLosses
from tests.parity.inspecting import plan_here
from tests.running import checks_here, failed, plan
from tests.scripts.test_scripts import losses, written

STEPS, BATCHES = steps.__file__, batches.__file__
LOADERS = {"TwoHeads": "two_targets", "TwoTowers": "pairs_of_ids"}


def flags(model):
    data = f"{BATCHES}:{LOADERS.get(model, 'unlabelled')}"
    return {"torch_model": f"{STEPS}:{model}", "data": data, "samples": None, "batch_size": 16}


def planned(model, *contenders):
    return plan_here(*contenders, port=contenders != ("pure_torch",), **flags(model))


@pytest.mark.parametrize(
    "model", ["Autoencoder", "TwoHeads", "Adversarial", "Distilled", "TwoTowers"]
)
def test_every_implementation_does_the_same_work(model):
    results = Engine().check(planned(model, *BUILT_IN))
    assert [c.reason or c.status for c in results.contenders] == ["ok"] * 4
    assert results.work == "same" and not results.left_out


@pytest.mark.slow
@pytest.mark.parametrize("model", ["Autoencoder", "TwoHeads", "Adversarial"])
def test_so_does_every_tuned_one_in_a_whole_run(model):
    tuned = [f"{name}:tuned" for name in BUILT_IN]
    results = Engine().run(plan(*tuned, port=True, rounds=1, **flags(model)))
    assert [c.reason or len(c.trials) for c in results.contenders] == [1] * 4


def lightnings_weights(model, loader):
    import lightning

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    lightning.Trainer(max_epochs=10, max_steps=-1, accelerator="cpu", **quiet).fit(model, loader)
    return {f"model.{name}": each.detach().numpy() for name, each in model.named_parameters()}


@pytest.mark.parametrize("model", ["TwoHeads", "Repeatable"])
def test_ten_epochs_end_where_lightning_does_and_keras_follows(model):
    own = planned(model, *BUILT_IN)
    jobs = [EpochLosses(own.assignment(contender), 10) for contender in own.contenders]
    (wanted, weights), *others = (run_job(job, None, 120) for job in jobs)
    torch.manual_seed(0)
    loader = getattr(batches, LOADERS.get(model, "unlabelled"))()
    for name, values in lightnings_weights(getattr(steps, model)(), loader).items():
        if name != "model.maker.0.bias":  # Before BatchNorm, it follows only rounding.
            np.testing.assert_allclose(weights[name], values, atol=2e-3, err_msg=name)
    for found, _ in others:
        assert found[:3] == pytest.approx(wanted[:3], rel=0.01)


@pytest.mark.parametrize("name", ["pure_torch", "keras_torch"])
def test_a_script_takes_both_updates_and_saves_the_users_own_model(name, tmp_path):
    own = planned("Repeatable", name)
    wanted = EpochLosses(own.assignment(own.contenders[0]), 3).run(lambda event: None)[0]
    file = written(own, tmp_path)
    assert losses(file)[0] == pytest.approx(wanted, abs=1e-3)
    if name == "pure_torch":
        steps.Repeatable().load_state_dict(torch.load(file.with_suffix(".pt")))


SLIPS = {
    "a missing second update": (
        "Adversarial",
        ("descend_2(loss_for(1, kept), optimizer_2)", "loss_for(1, kept).detach()"),
        "first at update 2. Likely cause: an update that is missing",
    ),
    "a generator that also trains the discriminator": (
        "Adversarial",
        ('["model.maker"]', '["model"]'),
        "first at model.judge.0.bias in update 2",
    ),
    "one group's learning rate": (
        "TwoHeads",
        ('"lr": 0.02', '"lr": 0.002'),
        "first at model.kind.bias in update 1. Likely cause: another learning rate",
    ),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_planted_slip_fails_and_is_named(slip, monkeypatch):
    model, change, words = SLIPS[slip]
    own = planned(model, "pure_torch")

    def slipping(text, run=program.run_text, **variables):
        return run(text.replace(*change), **variables)

    monkeypatch.setattr(program, "run_text", slipping)
    assert words in explain(checks_here(own))


@pytest.mark.parametrize(
    ("model", "change", "check"),
    [
        ("TwoHeads", (".mul(0.3)", ".mul(0.0)"), "loss"),
        ("Distilled", ("self.model.teacher(", "self.model.student("), "step_arithmetic"),
    ],
    ids=["a dropped term of the loss", "a teacher that is left out"],
)
def test_a_contender_with_less_of_the_step_fails(model, change, check, monkeypatch):
    from suite.models.code import torch_model
    from suite.parity.jobs import TrainBriefly

    own, run, load = planned(model, "pure_torch"), TrainBriefly.run, torch_model.load_text

    def slipping(job, emit):
        with monkeypatch.context() as patch:
            patch.setattr(torch_model, "load_text", lambda text: load(text.replace(*change)))
            return run(job, emit)

    monkeypatch.setattr(TrainBriefly, "run", slipping)
    assert check in failed(checks_here(own))


def stepping(step, **more):
    """Plans for a model with this step, which gets a batch of rows and its number."""

    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.net, self.average, self.other = nn.Linear(6, 6), nn.Linear(6, 6), nn.Tanh()

        def training_step(self, batch, number):
            return step(self, batch[0], number)

    return plan_here("pure_torch", torch=Own, data=batches.ROWS.numpy(), samples=None, **more)


def averaging(model, x, number):
    with torch.no_grad():
        model.average.bias.lerp_(model.net.bias, 0.1)
    return model.net(x).square().mean()


def masking(model, x, number):
    y = model.net(x).clone()
    y[:, 0] = 0
    y[: len(x) // 2].mul_(2)
    return y.square().sum() * (1 / len(x))


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (averaging, "what the step does to average.bias outside its optimizers"),
        (lambda m, x, n: m.net(x).mean() * (n + 0.5), "the change from step to step of a number"),
        (lambda m, x, n: (m.other(x), m.net(x).mean())[1], "a call in the step that no loss needs"),
    ],
)
def test_what_is_not_lifted_is_named(step, named):
    assert named in " ".join(stepping(step).left_out)


def test_changes_in_place_and_the_batchs_size_are_followed():
    own = stepping(masking)
    assert not failed(checks_here(own)) and "the step" not in " ".join(own.left_out)


def damped(model, x, number):
    (y := model.net(x)).register_hook(lambda gradient: gradient / 2)
    return y.square().mean()


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda m, x, n: m.net(x).mean() if n % 2 else m.net(x).sum(), "change by batch .*line"),
        (lambda m, x, n: m.net(x + torch.from_numpy(np.random.rand(6)).float()).sum(), "not make"),
        (lambda m, x, n: m.net(x[: len(x) // 3]).sum(), "follows the batch's size"),
        (damped, "other gradients than its loss gives"),
        (lambda m, x, n: m.net(x).sum().detach(), "no optimizer takes a step"),
        (lambda m, x, n: m.net(x["rows"]), r"fails on batches like \['x'\]"),
    ],
)
def test_a_step_that_cannot_be_lifted_is_refused_with_the_cause(step, cause):
    with pytest.raises(BadInput, match=cause):
        stepping(step)


def test_a_step_that_saves_is_stopped_and_one_that_writes_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def saving(write, model, x, number):
        write(model)
        return model.net(x).mean()

    with pytest.raises(BadInput, match="would save"):
        stepping(partial(saving, lambda model: torch.save(model.net, "net.pt")))
    stepping(partial(saving, lambda model: open("log.txt", "w").close()))  # noqa: PTH123
    assert not [*tmp_path.iterdir()]


def test_batches_without_labels_need_a_model_with_a_loss():
    with pytest.raises(BadInput, match=r"have no labels.* Or let the model return its loss"):
        data = {"data": f"{BATCHES}:unlabelled", "samples": None, "batch_size": 16}
        plan_here("pure_torch", torch=lambda: nn.Linear(6, 2), **data)
