"""One model in one framework, against its own float64 run."""

import random

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from suite import BadInput
from suite.contract.registry import implementation
from suite.engine.engine import Engine
from suite.models.code.serialization import pack
from suite.parity import checks as parity
from suite.parity.jobs import TrainBriefly
from suite.parity.reference.training import brief_workload
from suite.parity.reference.user_model import train_users_model
from suite.workers.process import run_job
from tests.implementations import probes
from tests.parity import realistic as r
from tests.parity.inspecting import COLOUR, function, in_keras, in_torch, inspect, plan_here
from tests.parity.inspecting import keras_function as custom
from tests.running import failed, plan


def judged(planned, evidence):
    api, workload = implementation(planned.contenders[0].implementation).api, planned.workload
    reference = train_users_model(brief_workload(workload), api, lambda stage: None)
    return parity.check_all(evidence, reference, workload, api)


def job(planned):
    return TrainBriefly(planned.assignment(planned.contenders[0]), brief_workload(planned.workload))


def checks(planned):
    return judged(planned, job(planned).run(lambda event: None))


def noisy_block(nn):
    """It draws, and has a BatchNorm inside that must go on training."""
    block = function(lambda m, x, *_: F.dropout(m.norm(x), 0.2, m.training))
    block.norm = nn.BatchNorm2d(6)
    return [block]


def keras_noisy_block(layers):
    def call(k, layer, x, training):
        x = layer.norm(x, training=training)
        return k.random.dropout(x, 0.2, seed=layer.seeds) if training else x

    block = custom(call)
    block.norm = layers.BatchNormalization()
    return [block]


def sampling(layer, x):
    return x + 0.1 * torch.randn_like(x) * torch.rand(len(x), 1, 1, 1)


TORCH = {
    "attention dropout": r.torch_vit,
    "recurrent dropout": r.torch_lstm,
    "a block that draws": in_torch(noisy_block),
    "noise that is always on": in_torch(lambda nn: [function(sampling), nn.RReLU()]),
    "python's generator": in_torch(
        lambda nn: [function(lambda m, x: x * random.uniform(0.5, 1.5) + np.random.rand())]
    ),
}
KERAS = {
    "attention dropout and a softmax head": r.keras_vit,
    "recurrent dropout": in_keras(
        lambda k: [k.Reshape((12, 72)), k.LSTM(8, dropout=0.2, recurrent_dropout=0.2)]
    ),
    "a block that draws": in_keras(keras_noisy_block),
    "augmentation, own losses and constraints": in_keras(
        lambda k: [
            k.RandomFlip(),
            k.RandomTranslation(0.1, 0.1),
            k.Dense(
                6, kernel_regularizer="l2", activity_regularizer="l1", bias_constraint="non_neg"
            ),
        ]
    ),
    "noise that is always on, and a softmax of its own": in_keras(
        lambda k: [custom(lambda k, m, x, t: x + k.random.normal(k.ops.shape(x), seed=m.seeds))],
        lambda k: [custom(lambda k, m, x, t: k.ops.softmax(x), name="head")],
    ),
}


@pytest.mark.parametrize("model", TORCH)
def test_a_torch_model_with_randomness_passes_and_shows_it(model):
    found = checks(plan_here("pure_torch", torch=TORCH[model]))
    assert parity.explain(found) is None and "randomness" in {check.check for check in found}


@pytest.mark.parametrize(
    "name",
    ["keras_torch", *(pytest.param(n, marks=pytest.mark.slow) for n in ("keras_tf", "keras_jax"))],
)
def test_keras_models_with_randomness_pass_and_show_it(name):
    plans = [plan_here(name, keras=build, batch_size=8) for build in KERAS.values()]
    answers, _ = run_job(probes.Several([job(planned) for planned in plans]))
    found = dict(zip(KERAS, map(judged, plans, answers), strict=True))
    assert {model: parity.explain(each) for model, each in found.items()} == dict.fromkeys(KERAS)
    assert all("randomness" in {check.check for check in each} for each in found.values())


@pytest.mark.parametrize(
    ("api", "build"), [("torch", in_torch(noisy_block)), ("keras", in_keras(keras_noisy_block))]
)
def test_normalisation_inside_a_silenced_layer_still_trains(api, build):
    workload = plan_here(
        {"torch": "pure_torch", "keras": "keras_torch"}[api], **{api: build}
    ).workload
    reference = train_users_model(brief_workload(workload), api, lambda stage: None)
    (mean,) = (name for name in reference.before if "mean" in name)
    assert not np.allclose(reference.before[mean], reference.after[mean])


def test_a_contender_that_ignores_the_models_own_loss_fails(monkeypatch):
    import keras

    penalty = keras.regularizers.L2(0.1)
    planned = plan_here(
        "keras_torch", keras=in_keras(lambda k: [k.Dense(6, kernel_regularizer=penalty)])
    )
    with monkeypatch.context() as patch:
        patch.setattr(keras.Model, "losses", [])
        evidence = job(planned).run(lambda event: None)
    assert "update_vector" in failed(judged(planned, evidence))


def test_a_contender_that_moves_a_frozen_weight_fails():
    frozen = in_torch(lambda nn: [nn.Conv2d(6, 6, 3).requires_grad_(False)])
    planned = plan_here("pure_torch", torch=frozen)
    evidence = job(planned).run(lambda event: None)
    evidence.weights["1.weight"] += 1e-5
    problem = parity.explain(judged(planned, evidence))
    assert "first at 1.weight. Likely cause: a change to a tensor that is not trained" in problem


def test_randomness_that_cannot_be_switched_off_is_named():
    model = inspect(in_torch(lambda nn: [function(lambda m, x: x + torch.poisson(x.abs()))]))
    assert "layer 1 (Custom) draws random numbers even" in model.code["torch"].mismatch.explanation


def test_a_call_without_a_training_argument_runs_as_in_fit_and_is_pointed_out():
    planned = plan_here("keras_torch", keras=r.keras_subclass())
    assert parity.explain(checks(planned)) is None
    assert "no `training` argument" in planned.notices[0]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused_with_the_remedy():
    with pytest.raises(BadInput, match="TorchScript"):
        inspect(lambda: torch.jit.script(torch.nn.Linear(28, 10)))


def test_a_random_layer_that_changes_its_shape_in_inference_mode_is_refused():
    cropping = function(lambda m, x: x[..., :10] + torch.rand(1) if m.training else x)
    with pytest.raises(BadInput, match="same shape in inference mode"):
        inspect(lambda: torch.nn.Sequential(cropping, torch.nn.Flatten(), torch.nn.Linear(280, 10)))


def test_what_was_done_with_a_softmax_is_said():
    fused, own = (inspect(keras=KERAS[name]) for name in KERAS if "softmax" in name)
    assert "(Dense's activation). It is left out" in fused.notices[0]
    assert "in head (Custom). The logarithms" in own.notices[0]


def test_a_layer_that_ignores_mixed_precision_fails_a_pair():
    ports = {
        "torch": in_torch(lambda nn: [nn.Conv2d(6, 6, 1)]),
        "keras": in_keras(lambda k: [k.Dense(6, dtype="float32", name="pinned")]),
    }
    (found,) = Engine().check(plan_here("keras_tf", precision="bfloat16", **ports)).contenders
    assert found.status == "parity_failed" and "pinned (Dense) in Keras has a type" in found.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "build"),
    [
        *(("torch_model", b) for b in (r.efficientnet_b0, r.convnext_tiny, r.vision_transformer)),
        *(("keras_model", b) for b in (r.mobilenet_v2, r.keras_efficientnet_b0)),
    ],
)
def test_standard_models_pass_unchanged(key, build):
    results = Engine().check(plan(**{key: pack(key, build)}, **COLOUR))
    assert [c.reason for c in results.contenders] == [None] * len(results.contenders)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vit", "unet", "lstm"])
def test_realistic_pairs_are_the_same_in_every_implementation(name):
    ports = {f"{api}_model": f"{r.__file__}:{api}_{name}" for api in ("torch", "keras")}
    results = Engine().check(plan(**ports))
    assert [c.status for c in results.contenders] == ["ok"] * 3 and results.work == "same"


SHAPES = """
import keras, torch

class Pair(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1)), x

class Masked(torch.nn.Linear):
    def forward(self, x, mask, scale=1):
        return super().forward(x.flatten(1) * mask)

def pair():
    return Pair(784, 10)

def masked():
    return Masked(784, 10)

def two_inputs():
    a, b = keras.Input((28, 28, 1), name="left"), keras.Input((28, 28, 1), name="right")
    return keras.Model([a, b], keras.layers.Dense(10)(keras.layers.Flatten()(a + b)))

def two_outputs():
    y = keras.layers.Dense(10)(keras.layers.Flatten()(x := keras.Input((28, 28, 1))))
    return keras.Model(x, {"class": y, "other": 2 * y})
"""


@pytest.mark.parametrize(
    ("api", "name", "message"),
    [
        ("torch", "masked", r"takes 2 inputs \(x, mask\)"),
        ("keras", "two_inputs", r"takes 2 inputs \(left, right\)"),
    ],
)
def test_an_input_that_the_data_lacks_is_named_as_the_cause(api, name, message, tmp_path):
    (tmp_path / "shapes.py").write_text(SHAPES)
    with pytest.raises(BadInput, match=message) as raised:
        plan_here(**{f"{api}_model": f"{tmp_path / 'shapes.py'}:{name}"})
    assert "--image-size" not in str(raised.value)


@pytest.mark.parametrize(("api", "name"), [("torch", "pair"), ("keras", "two_outputs")])
def test_the_first_of_several_outputs_is_trained(api, name, tmp_path):
    (tmp_path / "shapes.py").write_text(SHAPES)
    planned = plan_here(**{f"{api}_model": f"{tmp_path / 'shapes.py'}:{name}"})
    assert any("returns 2 tensors" in notice for notice in planned.notices)
