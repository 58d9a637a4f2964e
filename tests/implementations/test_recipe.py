"""Each part of the recipe passes parity everywhere, and a slip in it does not."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from suite import BadInput
from suite.contract import IGNORED, Optimizer, Task
from suite.contract.optimizer import SCHEDULES
from suite.contract.registry import BUILT_IN
from suite.engine.record import workload_facts
from suite.frameworks import losses, recipes, schedules
from suite.models.code.serialization import pack
from suite.parity import checks as parity
from suite.plan.planner import Planner
from suite.plan.settings import parse_settings
from suite.workers.jobs import TimeEpochs
from tests.implementations.test_same_work import EVERY_LAYER, assert_parity
from tests.parity.inspecting import plan_here
from tests.running import checks_here, failed, plan

WEIGHTS = [3, 1, 0.2, 1, 0, 5, 1, 1, 2, 1]
FULL = {"weight_decay": 0.05, "no_bias_decay": True, "betas": "0.8,0.95", "epsilon": 1e-6}
FULL |= {"lr_schedule": "cosine", "warmup_steps": 3, "clip_norm": 1.0, "accumulate": 2}
FULL |= {"label_smoothing": 0.1, "class_weights": WEIGHTS}
SGD = {"optimizer": "sgd", "nesterov": True, "weight_decay": 5e-4, "clip_norm": 1.0}
RMSPROP = {"optimizer": "rmsprop", "momentum": 0.5, "rho": 0.9, "lr_schedule": "step"}
WHOLE = [FULL | {"optimizer": "adamw"}, SGD, RMSPROP]
PARTS = [
    *({key: value} for key, value in FULL.items() if key != "no_bias_decay"),
    *({"optimizer": name, "lr_schedule": kind} for name in ("sgd", "adam") for kind in SCHEDULES),
    *({"optimizer": name, "weight_decay": 0.1} for name in ("sgd", "rmsprop")),
    {"optimizer": "rmsprop", "clip_norm": 1.0, "accumulate": 4},
    {"class_weights": "balanced"},
    FULL | {"precision": "bfloat16"},
    FULL | {"precision": "float16"},
]


@pytest.mark.parametrize("name", BUILT_IN)
def test_whole_recipes_pass_parity(name):
    assert_parity([plan(f"{name}:tuned", model="mlp", **own) for own in WHOLE])


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["", ":tuned"])
@pytest.mark.parametrize("name", BUILT_IN)
def test_each_part_passes_parity(name, preset):
    plans = [plan(name + preset, model="mlp", **own) for own in PARTS]
    plans += [plan(name + preset, model=EVERY_LAYER, **own) for own in WHOLE]
    assert_parity(plans)


def slip_fails(name, **flags):
    return failed(checks_here(plan(name, model="mlp", **flags)))


@pytest.mark.parametrize("shift", [1, -1])
@pytest.mark.parametrize(
    "flags", [{"warmup_steps": 500}, *({"lr_schedule": kind} for kind in SCHEDULES[1:])], ids=str
)
def test_a_schedule_that_is_one_step_off_fails(flags, shift, monkeypatch):
    create = torch.optim.lr_scheduler.LambdaLR

    def shifted(optimizer, share):
        return create(optimizer, lambda step: share(max(0, step + shift)))

    monkeypatch.setattr(torch.optim.lr_scheduler, "LambdaLR", shifted)
    assert "update_norm" in slip_fails("pure_torch", **flags)


def test_a_keras_schedule_that_counts_batches_fails(monkeypatch):
    def by_batches(*arguments, make=schedules.keras_schedule):
        return make(*arguments[:-1], 1)

    monkeypatch.setattr(schedules, "keras_schedule", by_batches)
    assert "update_norm" in slip_fails("keras_torch", lr_schedule="linear", accumulate=2)


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "rmsprop"])
@pytest.mark.parametrize("slip", ["each tensor", "none"])
def test_other_clipping_fails(optimizer, slip, monkeypatch):
    clip = torch.nn.utils.clip_grad_norm_

    def other(parameters, norm):
        return [clip(each, norm) for each in parameters if slip != "none"]

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", other)
    assert "update_norm" in slip_fails("pure_torch", optimizer=optimizer, clip_norm=1000)


@pytest.mark.parametrize("name", ["pure_torch", "keras_torch"])
def test_decay_on_a_bias_fails_and_is_named(name, monkeypatch):
    from suite.frameworks import program

    def forgetting_a_bias(text, run=program.run_text, **variables):
        return run(text.replace("ndim < 2", "ndim < 2 and each.shape[0] > 10"), **variables)

    planned = plan(name, model="mlp", weight_decay=0.01, no_bias_decay=True)
    monkeypatch.setattr(program, "run_text", forgetting_a_bias)
    (wrong,) = (c for c in checks_here(planned) if c.check == "decayed_weights")
    assert not wrong.passed and wrong.where == "dense3/bias"


@pytest.mark.parametrize("flags", [{"label_smoothing": 0.05}, {"class_weights": WEIGHTS}], ids=str)
def test_a_loss_that_ignores_its_settings_fails(flags, monkeypatch):
    monkeypatch.setattr(
        "pure_torch.trainer.torch_criterion", lambda *_: torch.nn.CrossEntropyLoss()
    )
    assert "update_vector" in slip_fails("pure_torch", **flags)


@pytest.mark.parametrize(
    ("flags", "slip"),
    [({"betas": "0.9,0.95"}, {"betas": (0.9, 0.999)}), (SGD, {"nesterov": False})],
)
def test_another_setting_of_the_optimizer_fails(flags, slip, monkeypatch):
    def with_slip(*arguments):
        return recipes.torch_arguments(*arguments) | slip

    monkeypatch.setattr("pure_torch.program.torch_arguments", with_slip)
    assert "optimizer" in slip_fails("pure_torch", **flags)


def test_an_update_after_every_batch_fails_accumulation(monkeypatch):
    every_batch = property(lambda _: 1, lambda *_: None)
    monkeypatch.setattr("pure_torch.training.Descent.accumulate", every_batch)
    assert "update_norm" in slip_fails("pure_torch", accumulate=4)


@pytest.mark.parametrize("name", ["pure_torch", "keras_torch"])
def test_a_timed_trial_shows_the_real_schedule(name):
    planned = plan(name, model="mlp", **FULL)
    job = TimeEpochs(planned.assignment(planned.contenders[0]), epochs=1)
    readback, api = (
        job.run(lambda event: None).readback,
        name.split("_")[0].replace("pure", "torch"),
    )
    assert not failed(parity.check_settings(readback, planned.workload, api, epochs=2))
    other = replace(planned.workload, optimizer=replace(planned.workload.optimizer, warmup_steps=4))
    assert failed(parity.check_settings(readback, other, api, epochs=2)) == {"learning_rate"}


@given(st.sampled_from(SCHEDULES), st.integers(1, 9), st.integers(1, 9), st.integers(1, 3))
def test_the_three_schedules_agree(kind, warmup, decay, accumulate):
    import keras

    wanted = Optimizer(learning_rate=1, lr_schedule=kind, warmup_steps=warmup, decay_steps=decay)
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    (in_torch,) = schedules.torch_schedule(optimizer, kind, warmup, decay).lr_lambdas
    in_keras = schedules.keras_schedule(1.0, kind, warmup, decay, accumulate)
    own = keras.optimizers.schedules.CosineDecay(0.0, decay, warmup_target=1.0, warmup_steps=warmup)
    for step in range(0, 20, 2):
        found = [in_torch(step), in_keras(torch.tensor(step * accumulate + accumulate - 1))]
        found += [own(step)] if kind == "cosine" else []
        assert np.allclose([*map(float, found)], wanted.rate(step), atol=1e-6)


@given(st.integers(0, 999), st.sampled_from([1, 4]), st.booleans(), st.booleans(), st.booleans())
def test_the_three_losses_agree(seed, outputs, smooth, weigh, ignore):
    random, classes = np.random.default_rng(seed), max(2, outputs)
    weights = tuple(random.uniform(0, 2, classes).tolist()) if weigh else ()
    task = Task("segmentation", outputs, (3,), (), (), ignore, 0.3 * smooth, weights)
    logits, y = random.normal(size=(5, 3, outputs)), random.integers(classes, size=(5, 3))
    y[random.random(y.shape) < 0.3 * ignore] = IGNORED
    value, gradient = task.loss_and_gradient(logits, y)
    in_keras, labels = losses.keras_loss(task), torch.tensor(y)
    for loss in losses.torch_loss(task), lambda x, y: in_keras(y, x):
        x = torch.tensor(logits, dtype=torch.float32, requires_grad=True)
        (found := loss(x, labels)).backward()
        assert np.isclose(found.item(), value, 1e-4) and np.allclose(x.grad, gradient, atol=1e-6)


def test_flags_keywords_and_a_model_file_have_the_same_names(tmp_path):
    keys = "\n".join(f"{key} = {json.dumps(value)}" for key, value in FULL.items())
    text = (
        'format_version = 1\nlayers = [{type="flatten"}, {type="dense", units=10}]\n[optimizer]\n'
    )
    (tmp_path / "m.toml").write_text(text + keys.replace('"0.8,0.95"', "[0.8, 0.95]"))
    from_file = plan("pure_torch", model=tmp_path / "m.toml", accumulate=3)
    from_flags = plan("pure_torch", **FULL | {"accumulate": 3})
    assert workload_facts(from_file).optimizer == workload_facts(from_flags).optimizer
    assert from_file.workload.optimizer.name == "adamw"
    assert from_file.workload.optimizer.decay_steps == 24  # Ten epochs of seven batches.
    assert len(workload_facts(plan("pure_torch")).optimizer) == 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"nesterov": True}, "adam has no nesterov.*--optimizer sgd"),
        ({"optimizer": "sgd", "momentum": 0, "nesterov": True}, "without --momentum"),
        ({"no_bias_decay": True}, "without --weight-decay"),
        ({"decay_steps": 5}, "without --lr-schedule"),
        ({"betas": "0.9"}, "two numbers"),
        ({"betas": "0.9,1"}, "two numbers"),
        ({"accumulate": 8}, "An epoch has 7 batches"),
        ({"class_weights": "1,2"}, "2 numbers, and the data has 10 classes"),
        ({"class_weights": "even"}, "be balanced, or a number"),
        ({"task": "regression", "label_smoothing": 0.1}, "is for classes"),
        ({"task": "regression", "class_weights": "balanced"}, "one class for a target"),
    ],
)
def test_a_recipe_that_makes_no_sense_is_refused(flags, message):
    with pytest.raises(BadInput, match=message):
        plan("pure_torch", **flags)


def compiled(make_optimizer, loss="sparse_categorical_crossentropy"):
    def build():
        import keras

        layers = [keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
        model = keras.Sequential([keras.Input((28, 28, 1)), *layers])
        model.compile(make_optimizer(keras.optimizers), loss(keras) if callable(loss) else loss)
        return model

    return build


def adamw(optimizers):
    rate = optimizers.schedules.CosineDecay(0.0, 100, warmup_target=0.01, warmup_steps=10)
    made = optimizers.AdamW(rate, 0.1, beta_2=0.95, global_clipnorm=2)
    made.exclude_from_weight_decay(var_names=["bias"])
    return made


@pytest.mark.parametrize("given_as", ["function", "model", "file"])
def test_a_compiled_models_recipe_is_taken_over(given_as, tmp_path):
    build = compiled(adamw, lambda keras: keras.losses.CategoricalCrossentropy(label_smoothing=0.2))
    build().save(tmp_path / "m.keras")
    model = {"keras_model": pack("keras_model", build if given_as == "function" else build())}
    flags = {"contenders": ["keras_torch"], "device": "cpu", "samples": 64, "clip_norm": 3}
    flags |= {"model": tmp_path / "m.keras"} if given_as == "file" else model
    planned = Planner().plan(parse_settings(flags))
    wanted = Optimizer("adamw", 0.01, 0, 0.1, 0.9, 0.95, 1e-7, no_bias_decay=given_as != "file")
    schedule = {"lr_schedule": "cosine", "warmup_steps": 10, "decay_steps": 100}
    assert planned.workload.optimizer == replace(wanted, clip_norm=3, **schedule)
    assert planned.workload.task.label_smoothing == 0.2
    assert any("the compiled Keras model gives optimizer=adamw" in n for n in planned.notices)


@pytest.mark.parametrize(
    ("build", "message", "remedy"),
    [
        (compiled(lambda o: o.SGD(use_ema=True)), "SGD and use_ema", {"optimizer": "sgd"}),
        (compiled(lambda o: "adam", "hinge"), "another loss than that for class", {"loss": "task"}),
    ],
)
def test_what_cannot_be_taken_over_is_refused_by_name(build, message, remedy):
    with pytest.raises(BadInput, match=message):
        plan_here("keras_torch", keras=build)
    assert plan_here("keras_torch", keras=build, **remedy).workload
