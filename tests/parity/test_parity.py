"""Parity must fail for each fault, planted in the code that is timed."""

import tracemalloc
from dataclasses import replace

import pytest

from pure_torch import trainer
from suite.engine.engine import Engine
from suite.frameworks.torch import weights
from suite.frameworks.torch.preload import Preloaded
from suite.parity import checks as parity
from suite.parity.reference.numpy_model import NumpyModel
from suite.parity.reference.training import brief_workload, float64_weights
from suite.workers.listener import Listener
from tests.running import checks_here, failed, interpreter, plan


def after_building(monkeypatch, change):
    build = trainer.Trainer.__init__

    def faulty(self, *arguments, **keywords):
        build(self, *arguments, **keywords)
        change(self)

    monkeypatch.setattr(trainer.Trainer, "__init__", faulty)


def learning_rate(monkeypatch):
    def change(self):
        self.optimizer.param_groups[0]["lr"] *= 1.05

    after_building(monkeypatch, change)


def frozen_layer(monkeypatch):
    after_building(monkeypatch, lambda self: self.model[0].requires_grad_(False))


def other_dropout(monkeypatch):
    after_building(monkeypatch, lambda self: setattr(self.model[7], "p", self.model[7].p / 2))


def weight_decay(monkeypatch):
    after_building(monkeypatch, lambda t: t.optimizer.param_groups[0].update(weight_decay=1e-6))


def flatten_order(monkeypatch):
    views = weights.of_layers

    def unpermuted(modules):
        return views([(replace(layer, flattened_from=()), m) for layer, m in modules])

    monkeypatch.setattr(weights, "of_layers", unpermuted)


def in_pipeline(change):
    def plant(monkeypatch):
        batches = Preloaded.batches
        monkeypatch.setattr(Preloaded, "batches", lambda s, e: change(lambda n: batches(s, n), e))

    return plant


def inference_mode(monkeypatch):
    after_building(monkeypatch, lambda self: setattr(self.model.eval(), "train", lambda *_: None))


def dropout_twice(monkeypatch):
    def change(self):
        self.model[7].register_forward_hook(lambda layer, _, y: layer.forward(y))

    after_building(monkeypatch, change)


FAULTS = {
    "model.eval()": (inference_mode, {"randomness", "random_draws"}),
    "dropout twice": (dropout_twice, {"random_draws"}),
    "learning rate 5% off": (learning_rate, {"update_norm", "learning_rate"}),
    "flatten order": (flatten_order, {"logits"}),
    "dropped last batch": (
        in_pipeline(lambda batches, epoch: list(batches(epoch))[:2]),
        {"batches", "update_norm"},
    ),
    "same order": (in_pipeline(lambda batches, epoch: batches(0)), {"batches", "update_vector"}),
    "pixel scaling": (
        in_pipeline(lambda batches, epoch: [((x + 1) / 2, y) for x, y in batches(epoch)]),
        {"batches", "update_vector"},
    ),
    "frozen layer": (frozen_layer, {"tensor_update_norm"}),
    "dropout rate": (other_dropout, {"dropout_rates"}),
    "weight decay": (weight_decay, {"weight_decay"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails(fault, monkeypatch):
    plant, wanted = FAULTS[fault]
    plant(monkeypatch)
    assert wanted <= failed(checks_here(plan("pure_torch")))


def test_the_frozen_layer_is_named(monkeypatch):
    frozen_layer(monkeypatch)
    assert "first at conv1/kernel. Likely cause: a frozen layer" in parity.explain(
        checks_here(plan("pure_torch"))
    )


def test_weights_that_are_not_finite_fail(monkeypatch):
    after_building(monkeypatch, lambda t: t.optimizer.param_groups[0].update(lr=float("nan")))
    assert {"update_norm", "tensor_update_norm"} <= failed(checks_here(plan("pure_torch")))


def test_a_wrong_momentum_shows_in_the_running_statistics(monkeypatch):
    after_building(monkeypatch, lambda self: setattr(self.model[1], "momentum", 0.9))
    checks = checks_here(plan("pure_torch", model="resnet20", batch_size=4))
    assert failed(checks) == {"running_statistics"}


def test_the_reference_keeps_no_patches_and_large_images_get_a_small_batch():
    brief = brief_workload(
        plan("pure_torch", model="resnet20", image_size=224, samples=40).workload
    )
    assert brief.batch_size == 4
    model = NumpyModel(brief.model, float64_weights(brief), True)
    x, y = brief.data.read_batch([0]).arrays.values()
    tracemalloc.start()
    model.gradients(x.astype(float), lambda outputs: brief.task.loss_and_gradient(outputs, y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * sum(layer.values for layer in brief.model.footprints)


def test_parity_tells_its_stage_and_progress():
    heard = []
    listener = Listener()
    listener.stage = lambda stage: heard.append((stage.text, stage.done, stage.total))
    Engine(listener).check(plan("pure_torch", model="mlp"))
    assert ("parity: the float64 reference for torch", 5, 9) in heard
    assert heard[-1] == ("parity of pure_torch: training", 3, 3)


def test_a_fault_in_tf_data_is_seen_from_inside_the_graph(tmp_path):
    stuck = interpreter(
        tmp_path / "python",
        """
        os.environ["KERAS_BACKEND"] = "tensorflow"
        from keras_tf.pipeline import Pipeline
        Pipeline.begin_epoch = lambda self, epoch: None
        """,
    )
    results = Engine().run(plan(f"keras_tf:python={stuck}", rounds=1))
    (contender,) = results.contenders
    assert (contender.status, contender.trials) == ("parity_failed", [])
    assert "batches" in contender.reason and "step 4" in contender.reason


@pytest.mark.parametrize("backend", ["torch", pytest.param("tensorflow", marks=pytest.mark.slow)])
def test_keras_in_inference_mode_fails(backend, tmp_path):
    idle = interpreter(
        tmp_path / "python",
        f"""
        os.environ["KERAS_BACKEND"] = "{backend}"
        from keras.src.models import Functional
        call = Functional.__call__
        Functional.__call__ = lambda self, x, training=None: call(self, x, training=False)
        """,
    )
    name = "keras_torch" if backend == "torch" else "keras_tf"
    results = Engine().check(plan(f"{name}:python={idle}"))
    assert results.work == "different"
    assert "runs the model in inference mode" in results.contenders[0].reason


def test_a_wrong_gradient_is_not_excused_as_drift(tmp_path):
    flipping = interpreter(
        tmp_path / "python",
        """
        from pure_torch.trainer import Trainer
        fit = Trainer.fit
        def faulty(self, *arguments):
            self.model[0].weight.register_hook(lambda gradient: -gradient)
            fit(self, *arguments)
        Trainer.fit = faulty
        """,
    )
    engine = Engine()
    (contender,) = engine.check(plan(f"pure_torch:python={flipping}")).contenders
    assert len(engine.verifier.references) == 2
    assert failed(contender.parity) == {"update_vector", "tensor_update_vector"}
    assert (
        "update_vector is off by 0.1" in contender.reason and "tolerance 0.05" in contender.reason
    )
