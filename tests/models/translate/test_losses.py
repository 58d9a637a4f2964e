"""The user's loss is translated and checked, and so is a model that returns its own."""

import inspect
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional

from suite import BadInput
from suite.engine.engine import Engine
from suite.engine.take_home import save_generated_port
from suite.models.code.serialization import pack
from tests.data.tasks import arrays
from tests.marks import implementations
from tests.models.task_models import PAIRS
from tests.parity.inspecting import in_keras, nothing, plan_here
from tests.running import checks_here, failed, plan
from tests.scripts.test_scripts import losses, written

BOTH = ("pure_torch", "keras_torch")
slow = pytest.mark.slow


def focal(outputs, y):
    each = functional.cross_entropy(outputs, y, reduction="none")
    return (1 - torch.exp(-each)) ** 2 * each


def keras_focal(y, outputs):
    from keras import ops

    each = ops.sparse_categorical_crossentropy(y, outputs, from_logits=True)
    return (1 - ops.exp(-each)) ** 2 * each


def dice(outputs, y):
    found = outputs.sigmoid()
    return 1 - (2 * (found * y).sum() + 1) / (found.sum() + y.sum() + 1)


def huber():
    import keras

    return keras.losses.Huber(0.5)


def with_loss(*contenders, **flags):
    own = {key: pack(key, flags.pop(key)) for key in ("torch_loss", "keras_loss") if key in flags}
    return plan_here(*contenders, **own, **flags)


def assert_all_pass(planned):
    assert [contender.unavailable for contender in planned.contenders] == [None] * len(BOTH)
    assert not any(failed(checks_here(planned, number)) for number in range(len(BOTH)))


@implementations("pure_torch", "keras_torch", "keras_jax")
def test_a_torch_loss_passes_parity_and_reaches_the_script(name, tmp_path):
    imports = "import torch\nfrom torch.nn import functional\n"
    (tmp_path / "own.py").write_text(imports + inspect.getsource(focal))
    planned = plan_here(name, model="mlp", torch_loss=f"{tmp_path}/own.py:focal")
    results = Engine().check(planned)
    assert [(c.status, c.reason) for c in results.contenders] == [("ok", None)]
    assert "own.py:focal" in results.workload.optimizer["loss"]
    file = written(planned, tmp_path)
    save_generated_port(planned, file.parent)
    found, _ = losses(file)
    assert found[-1] < found[0]


def test_a_keras_loss_gets_the_probabilities_that_its_model_gives():
    def of_probabilities(y, probabilities):
        from keras import ops

        return 1 - ops.take_along_axis(probabilities, ops.cast(y, "int32")[:, None], 1)

    model = in_keras(nothing, lambda layers: [layers.Softmax()])
    planned = with_loss(*BOTH, keras=model, port=True, keras_loss=of_probabilities)
    assert planned.workload.loss.activation == "softmax"
    assert_all_pass(planned)


@pytest.mark.parametrize(
    ("kind", "api", "make"),
    [
        ("two targets", "keras", huber),
        pytest.param("two targets", "torch", lambda: nn.SmoothL1Loss, marks=slow),
        pytest.param("multilabel", "torch", lambda: nn.BCEWithLogitsLoss(), marks=slow),
        pytest.param("binary", "torch", lambda: dice, marks=slow),
        pytest.param("masks", "torch", lambda: focal, marks=slow),
        pytest.param("masks", "keras", lambda: keras_focal, marks=slow),
    ],
)
def test_losses_of_other_tasks(kind, api, make, images):
    model = {"torch": PAIRS[kind][0], "port": True} if kind == "masks" else {"model": "mlp"}
    data = {"data": arrays(kind, images), "samples": None, "batch_size": 8}
    data |= {"task": kind} if kind == "binary" else {}
    assert_all_pass(with_loss(*BOTH, **{f"{api}_loss": make()}, **model, **data))


def test_a_contender_that_keeps_the_tasks_loss_fails():
    planned = with_loss("pure_torch", model="mlp", torch_loss=focal)
    with mock.patch("pure_torch.trainer.torch_criterion", lambda *_: nn.CrossEntropyLoss()):
        assert "loss" in failed(checks_here(planned))


def test_two_losses_are_compared_and_one_that_fails_is_named():
    assert with_loss(*BOTH, torch_loss=focal, keras_loss=keras_focal).workload.loss.error < 1e-5
    with pytest.raises(BadInput, match="are not the same"):
        with_loss(*BOTH, torch_loss=functional.cross_entropy, keras_loss=keras_focal)
    with pytest.raises(BadInput, match=r"raised.*must take \(outputs, targets\)"):
        with_loss(*BOTH, torch_loss=lambda y, outputs: focal(outputs, y))
    with pytest.raises(BadInput, match="Put them in yours"):
        with_loss(*BOTH, torch_loss=focal, label_smoothing=0.1)
    hardest = with_loss(*BOTH, torch_loss=lambda x, y: focal(x, y) * x.sum().item())
    assert "reading the value of a tensor" in hardest.contenders[1].unavailable
    assert not hardest.contenders[0].unavailable


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(784, 8), nn.Linear(4, 784)

    def forward(self, x):
        mean, spread = self.encode(x := x.flatten(1)).chunk(2, 1)
        made = self.decode(mean + torch.randn_like(mean) * (spread / 2).exp())
        divergence = (mean**2 + spread.exp() - spread - 1).sum(1).mean() / 2
        return {"made": made, "loss": functional.mse_loss(made, x) + divergence}


class TakesTargets(nn.Linear):
    def __init__(self):
        super().__init__(784, 10)

    def forward(self, x, y):
        return focal(logits := super().forward(x.flatten(1)), y).mean(), logits


@pytest.mark.parametrize("model", [Autoencoder, TakesTargets])
def test_a_models_own_loss_is_trained(model):
    planned = plan_here(*BOTH, torch=model, port=True)
    assert planned.workload.task.loss == "models_own" and planned.workload.model.generated
    assert_all_pass(planned)


def test_a_model_without_a_loss_is_refused_for_it():
    with pytest.raises(BadInput, match="model returns no loss"):
        plan_here("keras_torch", keras=in_keras(nothing), loss="model")


def test_a_loss_keeps_its_constants_and_is_known_by_its_values():
    weighted = [nn.CrossEntropyLoss(torch.arange(n, n + 10.0)) for n in (1, 5)]
    found = [with_loss(*BOTH, torch_loss=each).workload.loss for each in weighted]
    assert found[0].sha256 != found[1].sha256 and found[0].error < 1e-5
    with pytest.raises(BadInput, match="it has weights to train"):
        with_loss(*BOTH, torch_loss=nn.Bilinear(10, 1, 1))


@slow
@implementations()
def test_a_script_trains_on_a_models_own_loss(name, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\nclass Own(torch.nn.Linear):\n    def forward(self, x, labels):\n"
        "        return torch.nn.functional.cross_entropy(super().forward(x.flatten(1)), labels)\n"
        "def Net():\n    return Own(784, 10)\n"
    )
    planned = plan(name, torch_model=f"{tmp_path}/net.py:Net", port=True)
    found, output = losses(written(planned, tmp_path))
    assert found[-1] < found[0] and "noise" not in output


def test_two_losses_with_equal_values_must_also_do_the_same_arithmetic():
    def with_a_teacher(outputs, y):
        return focal(outputs, y) + 1e-12 * (outputs @ torch.ones(10, 50_000)).mean()

    with pytest.raises(BadInput, match="not the same: their arithmetic for a sample differs"):
        with_loss(*BOTH, torch_loss=with_a_teacher, keras_loss=keras_focal)
