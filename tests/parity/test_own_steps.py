"""Whatever a model brings to its training is timed, refused or named."""

import types

import pytest
import torch
from torch import nn
from torch.nn import functional

from suite import BadInput
from suite.models.code import keras_model
from suite.parity.checks import explain
from tests.parity.inspecting import plan_here
from tests.running import checks_here, failed


def keras_with(method):
    """A model in which this method of `fit` also runs a large layer, and ignores the result."""

    def build():
        import keras

        def costly(self, *arguments, **keywords):
            keras.ops.matmul(keras.ops.ones((200, 200)), keras.ops.ones((200, 200)))
            return getattr(keras.Sequential, method)(self, *arguments, **keywords)

        layers = [keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(10)]
        return type("Own", (keras.Sequential,), {method: costly})(layers)

    return build


class Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(784, 10)

    def forward(self, x):
        return self.head(x.flatten(1))


class Autoencoder(Linear):
    def __init__(self):
        super().__init__()
        self.decoder = nn.Linear(10, 784)

    def training_step(self, batch, number):
        return functional.mse_loss(self.decoder(self(batch[0])), batch[0].flatten(1))

    def configure_optimizers(self):
        return torch.optim.Adadelta(self.parameters())


def test_another_loss_takes_the_place_of_a_keras_models_step_and_the_answer_says_so():
    planned = plan_here("keras_torch", keras=keras_with("train_step"), loss="task")
    assert not failed(checks_here(planned))
    assert "the model's own train_step" in planned.workload.model.code["keras"].left_out


def test_parity_counts_the_whole_step_that_fit_runs(monkeypatch):
    monkeypatch.setattr(keras_model, "set_aside", lambda model: None)
    checks = checks_here(plan_here("keras_torch", keras=keras_with("compute_loss"), loss="task"))
    assert failed(checks) == {"step_arithmetic"} and "work in the loss" in explain(checks)


def test_parity_misses_no_work_that_a_contender_skips(monkeypatch):
    def build():
        class Recomputing(nn.Sequential):
            def forward(self, x):
                return torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)

        return Recomputing(nn.Flatten(), nn.Linear(784, 16), nn.Tanh(), nn.Linear(16, 10))

    planned = plan_here("pure_torch", torch=build)
    assert not failed(checks_here(planned))
    from suite.frameworks import program

    def without_recomputing(text, run=program.run_text, **variables):
        return run(text.replace("model(x)", "torch.nn.Sequential.forward(model, x)"), **variables)

    monkeypatch.setattr(program, "run_text", without_recomputing)
    assert failed(checks_here(planned)) == {"step_arithmetic"}


def test_a_training_step_plays_no_part_in_inference():
    predicting = plan_here("pure_torch", torch=Autoencoder, mode="inference")
    assert not predicting.workload.model.code["torch"].left_out


def test_what_the_task_leaves_out_of_such_a_model_is_named():
    planned = plan_here("pure_torch", torch=Autoencoder, loss="task")
    step, optimizers, weights = planned.workload.model.code["torch"].left_out
    assert "training_step" in step and "configure_optimizers" in optimizers
    assert "8,624 of 16,474" in weights and "decoder.weight, decoder.bias" in weights


class LossSecond(Linear):
    def forward(self, x, targets=None):
        logits = super().forward(x)
        return logits, None if targets is None else 3 * functional.cross_entropy(logits, targets)


class NeedsTargets(LossSecond):
    def forward(self, x, y):
        return {"logits": (both := super().forward(x, y))[0], "cost": both[1]}


@pytest.mark.parametrize("model", [LossSecond, NeedsTargets])
def test_the_loss_that_a_model_makes_of_its_targets_is_trained_wherever_it_stands(model):
    planned = plan_here("pure_torch", torch=model)
    assert planned.workload.task.model_gives_loss and not failed(checks_here(planned))


class Penalised(Linear):
    def forward(self, x):
        return (logits := super().forward(x)), logits.square().mean()


def test_a_number_that_may_be_a_part_of_the_loss_gets_a_question():
    with pytest.raises(BadInput, match=r"whole loss, add --loss model.*add --loss task"):
        plan_here("pure_torch", torch=Penalised)
    assert plan_here("pure_torch", torch=Penalised, loss="model").workload.task.model_gives_loss
    (left_out,) = (
        plan_here("pure_torch", torch=Penalised, loss="task").workload.code("torch").left_out
    )
    assert "loss that the model returns" in left_out


def test_two_numbers_are_not_guessed_between():
    class Two(Linear):
        def forward(self, x, y):
            return (logits := super().forward(x)), logits.mean(), logits.std()

    with pytest.raises(BadInput, match="several tensors without axes"):
        plan_here("pure_torch", torch=Two)


def test_targets_that_a_model_could_take_are_named():
    class Margin(Linear):
        def forward(self, x, label=None):
            return super().forward(x) - (0 if label is None else functional.one_hot(label, 10))

    (left_out,) = plan_here("pure_torch", torch=Margin).workload.code("torch").left_out
    assert "argument label" in left_out


def test_a_model_that_names_a_gpu_is_examined_on_the_cpu():
    class OnGpu(Linear):
        def forward(self, x):
            return super().forward(x.cuda()).to("meta") + torch.zeros(10, device="cuda:0")

    model = plan_here("pure_torch", "keras_torch", torch=OnGpu, port=True).workload.model
    assert model.generated == "keras" and not model.code["keras"].mismatch


def test_a_global_device_is_the_cpu_wherever_the_model_runs_there(monkeypatch):
    def pretend_gpu():
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", torch.cuda.device_count)

    def build():
        device = "meta" if torch.cuda.is_available() else "cpu"

        class Global(Linear):
            def forward(self, x):
                return super().forward(x) + torch.zeros(10, device=device)

        return Global().to(device)

    pretend_gpu()
    planned = plan_here("pure_torch", torch=build)
    pretend_gpu()
    assert not failed(checks_here(planned))


def test_a_model_that_assigns_to_a_weight_gets_no_port_for_that_reason():
    class Bounded(Linear):
        def forward(self, x):
            if self.training:
                self.head.weight.data = self.head.weight.data.clamp(-1, 1)
            return super().forward(x)

    model = plan_here("pure_torch", "keras_torch", torch=Bounded, port=True).workload.model
    assert "an assignment to a weight, in head.weight" in model.untranslated


def in_a_dictionary(layer):
    layer.state["steps"] += 1


def in_an_object(layer):
    layer.settings.temperature *= 0.99


@pytest.mark.parametrize(
    ("count", "name"),
    [(in_a_dictionary, "state['steps']"), (in_an_object, "settings.temperature")],
)
def test_no_port_is_the_same_as_a_model_that_counts_its_steps(count, name):
    class Counting(Linear):
        def __init__(self):
            super().__init__()
            self.state, self.settings = {"steps": 0}, types.SimpleNamespace(temperature=1.0)

        def forward(self, x):
            count(self)
            return super().forward(x)

    code = plan_here("pure_torch", "keras_torch", torch=Counting, port=True).workload.model.code
    assert f"changes {name} in Python" in code["keras"].mismatch.explanation
    assert not code["torch"].mismatch and name in code["torch"].left_out[0]
