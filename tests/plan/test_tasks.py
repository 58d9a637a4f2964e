"""How a model and the data's task and inputs are brought together."""

import csv
import io
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import suite
from suite import BadInput
from suite.contract.registry import implementation
from suite.engine.record import new_results
from suite.report.rows import as_csv
from suite.report.run_page import describe_workload, untimed_costs
from suite.workers.jobs import TimeEpochs
from tests.data.tasks import arrays
from tests.models import task_models as models
from tests.models.task_models import plan_task
from tests.parity.inspecting import plan_here
from tests.running import plan


def keras_dense(shape, outputs=10, activation=None):
    def build():
        import keras

        last = keras.layers.Dense(outputs, activation)
        return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), last])

    return build


def test_one_output_on_two_classes_is_binary(images, tmp_path):
    data = arrays("binary", images)
    planned = plan_here("keras_tf", keras=keras_dense((28, 28, 1), 1, "sigmoid"), data=data)
    assert planned.workload.task.name == "binary"
    assert all(words in " ".join(planned.notices) for words in ("is binary", "ends in a sigmoid"))
    file = tmp_path / "one.toml"
    layers = 'format_version = 1\nlayers = [{type = "flatten"}, {type = "dense", units = 1}'
    file.write_text(layers + "]")
    assert plan("pure_torch", data=data, model=file).workload.task.name == "binary"
    with pytest.raises(BadInput, match="--task binary"):
        plan("pure_torch", data=data, model=file, task="classification")
    with pytest.raises(BadInput, match=r"regression .* needs two"):
        plan("pure_torch", data=arrays("two targets", images), model=file)
    file.write_text(layers + ', {type = "sigmoid"}]')
    with pytest.raises(BadInput, match="Remove that layer"):
        plan("pure_torch", data=data, model=file)


def test_the_model_decides_the_inputs(images):
    for only, contender in (("torch", "keras_tf"), ("keras", "pure_torch")):
        planned = plan_task("tokens", images, contender, **{only: None})
        assert planned.workload.data.inputs == "tokens" and "takes tokens" in planned.notices[0]
    waves = images[0] / 7 - 9, images[1]
    for shape, inputs in (((28, 28), "sequence"), ((784,), "table"), ((28, 28, 1), "images")):
        assert (
            plan_here("keras_tf", keras=keras_dense(shape), data=waves).workload.data.inputs
            == inputs
        )
    rows = plan_here("pure_torch", torch=partial(models.torch_lstm, (28,)))
    assert rows.workload.data.shape == (28, 28)


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("tokens", {"torch": partial(models.torch_embedding, rows=20)}, "Give it 32 rows"),
        ("tokens", {"inputs": "table"}, "starts with an embedding.*--inputs tokens"),
        (
            "tokens",
            {"torch": None, "keras": None, "inputs": "tokens", "model": "mlp"},
            "Use transformer",
        ),
        ("masks", {"torch": None, "keras": None}, "No built-in model.*12x14x3.*Give your own"),
        ("masks", {"torch": partial(models.torch_unet, outputs=2)}, "in torch is 3x12x14"),
        ("outlines", {"torch": models.torch_unet}, "2 in torch and 1 in Keras"),
        ("series", {"augment": "flip"}, "is for images"),
        ("binary", {"augment": "rotate"}, "Give flip, crop or flip,crop"),
    ],
)
def test_what_does_not_fit_is_refused(kind, flags, message, images):
    with pytest.raises(BadInput, match=message):
        plan_task(kind, images, "pure_torch", **flags)


def test_batch_norm_on_a_sequence_is_refused(images, tmp_path):
    layers = '[{type = "batch_norm"}, {type = "flatten"}, {type = "dense", units = "classes"}]'
    (file := tmp_path / "norm.toml").write_text(f"format_version = 1\nlayers = {layers}")
    with pytest.raises(BadInput, match="Put a flatten before it"):
        plan("pure_torch", data=arrays("series", images), model=file)
    assert plan("pure_torch", data=arrays("series", images)).workload.model.name == "mlp"


def test_an_implementation_must_declare_its_tasks_and_augmentation(images, monkeypatch):
    plain = replace(implementation("pure_torch"), tasks=("classification",), augments=False)
    monkeypatch.setattr("suite.plan.resolve_options.implementation", lambda name: plain)
    assert "regression" in plan_task("regression", images, "pure_torch").contenders[0].unavailable
    assert "--augment" in plan("pure_torch", augment="flip").contenders[0].unavailable


def test_a_fully_convolutional_port_gives_its_frameworks_layout(images):
    def build(num_classes):
        from torch import nn

        return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, num_classes, 1))

    model = plan_task("masks", images, torch=build, keras=None, port=True).workload.model
    assert model.generated == "keras" and not model.code["keras"].mismatch


def test_regression_learns_and_is_scored_in_the_targets_units(sample):
    x, test = sample.array("raw_train")[:1000], sample.array("raw_test")[:200]
    data = (x, x.mean((1, 2, 3)) + 500), (test, test.mean((1, 2, 3)) + 500)
    planned = plan("pure_torch", data=data, model="mlp", samples=1000)
    found = TimeEpochs(planned.assignment(planned.contenders[0]), 4).run(lambda event: None)
    assert 0.5 < found.test_score < np.std(data[1][1]) / 3


def test_results_name_the_task_and_old_ones_are_classification(images):
    old = suite.load("tests/fixtures/results-v1.json")
    assert old.workload.task == "classification" and "task" not in old.workload.identity()
    assert (
        untimed_costs(old).table.headers[-1] == "accuracy"
        and untimed_costs(old).table.rows[0][-1] != "-"
    )
    new = new_results(plan_task("regression", images, "pure_torch", augment="crop,flip"))
    assert "regression, augmented by flip and crop" in describe_workload(new)
    assert "not their targets" in " ".join(new.warnings)
    assert "augmentation (none against flip,crop)" in old.workload.differences(new.workload)
    new.contenders = old.contenders
    new.contenders[0].trials[0].test_score = 12.5
    row = next(csv.DictReader(io.StringIO(as_csv(new))))
    assert (row["task"], row["test_score"], untimed_costs(new).table.headers[-1]) == (
        "regression",
        "12.5",
        "RMSE",
    )
