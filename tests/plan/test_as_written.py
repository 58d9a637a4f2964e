"""What a user's code asks for is kept by the stock contenders, or named before the answer."""

import numpy as np
import pytest

from suite.contract.registry import implementation
from suite.engine.engine import Engine
from suite.engine.record import new_results
from suite.models.code.serialization import pack
from suite.plan.candidates import candidates
from suite.report.run_page import check_page, run_page
from suite.results.schema import Results
from suite.workers.bootstrap import start
from tests.parity.inspecting import plan_here
from tests.running import checks_here, failed

KERAS = ("keras_torch", "keras_tf", "keras_jax")
LOSS = "sparse_categorical_crossentropy"


def in_keras(first=lambda layers: [], policy=None, shape=(28, 28, 1), **compiled):
    def build(num_classes=10):
        import keras
        from keras import layers

        if policy:
            keras.mixed_precision.set_global_policy(policy)
        last = [layers.Flatten(), layers.Dense(num_classes, "softmax")]
        model = keras.Sequential([keras.Input(shape), *first(layers), *last])
        if compiled:
            model.compile("adam", LOSS, **compiled)
        return model

    return build


def in_torch(first=lambda x: x, finish=lambda torch, model: model):
    def build():
        import torch

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.head = torch.nn.Linear(784, 10)

            def forward(self, x):
                return self.head(first(x).flatten(1))

        return finish(torch, Net())

    return build


def written(planned):
    """Each contender's options that are not its implementation's defaults."""
    return [
        dict(c.options.items() - implementation(c.implementation).defaults().items())
        for c in planned.contenders
    ]


def trainer_of(planned):
    contender, workload = planned.contenders[0], planned.workload
    _, trainer = start(contender.implementation, workload, "cpu", contender.options)
    return trainer(workload, "cpu", contender.options)


@pytest.mark.parametrize("given_as", ["function", "model", "file"])
def test_the_arguments_of_compile_are_kept_or_named(given_as, tmp_path):
    build = in_keras(jit_compile=True, steps_per_execution=4, metrics=["acc"], loss_weights=[2.0])
    flags = {"keras": build if given_as == "function" else build()}
    if given_as == "file":
        build().save(tmp_path / "m.keras")
        flags = {"model": tmp_path / "m.keras"}
    planned = plan_here(*KERAS, **flags)
    steps = {"steps_per_execution": 4}
    assert written(planned) == [{"compile": "on", **steps}, {"xla": "on", **steps}, steps]
    assert {*planned.left_out} == {"the Keras model's metrics", "the Keras model's loss_weights"}
    stored = Results.model_validate_json(new_results(planned).model_dump_json())
    for page in (run_page(stored), check_page(stored, verbose=False)):
        assert "The run leaves out the Keras model's" in page.subject and "metrics" in page.subject


def test_a_plain_compile_changes_no_option():
    planned = plan_here(*KERAS, keras=in_keras(jit_compile="auto", run_eagerly=False))
    assert written(planned) == [{}, {}, {}] and not planned.left_out


def test_what_only_some_backends_can_keep_is_named_for_the_others():
    planned = plan_here(
        *KERAS, keras=in_keras(jit_compile=False, run_eagerly=True, auto_scale_loss=False)
    )
    assert written(planned) == [{}, {"xla": "off"}, {}]
    assert {clause.removeprefix("the Keras model's ") for clause in planned.left_out} == {
        "jit_compile=False in keras_jax",
        "run_eagerly=True in keras_tf and keras_jax",
        "auto_scale_loss=False",
    }


def test_a_contenders_own_options_win_and_tuning_races_the_users_settings():
    planned = plan_here("keras_tf:xla=off", "keras_tf:tuned", keras=in_keras(jit_compile=True))
    assert [contender.options["xla"] for contender in planned.contenders] == ["off", "auto"]
    field = candidates(planned, planned.contenders[1])
    assert (field.stock["xla"], field.preset["xla"]) == ("on", "auto")


def test_a_setting_that_the_framework_gives_up_in_a_trial_is_named(workers):
    planned = plan_here("keras_tf", keras=in_keras(jit_compile=True), rounds=1)
    workers.changes["keras_tf"] = {"options": {"xla": "off"}, "dropout_rates": []}
    assert Engine().run(planned).left_out == ["xla=on in keras_tf"]


def test_a_model_with_its_own_compile_trains_without_the_metrics_that_are_left_out():
    def build():
        import keras

        class Own(keras.Sequential):
            def compile(self, strength):
                super().compile("sgd", LOSS, metrics=["acc"], steps_per_execution=2)
                self.strength = strength

        layers = [keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
        model = Own([keras.Input((28, 28, 1)), *layers])
        model.compile(strength=0.5)
        return model

    planned = plan_here("keras_torch", keras=build)
    assert planned.workload.optimizer.name == "sgd" and not failed(checks_here(planned))
    model, batch = trainer_of(planned).model, planned.workload.data.read_batch([0, 1])
    assert (model.strength, model.steps_per_execution) == (0.5, 2)
    assert [*model.train_on_batch(batch.x, batch.y, return_dict=True)] == ["loss"]


@pytest.mark.parametrize("given_as", ["function", "file"])
def test_a_mixed_policy_is_the_precision_unless_a_flag_replaces_it(given_as, tmp_path):
    import keras

    flags = {"keras": in_keras(policy="mixed_bfloat16")}
    try:
        if given_as == "file":
            flags.pop("keras")().save(path := tmp_path / "m.keras")
            flags["model"] = path
        planned = plan_here("keras_torch", **flags)
        assert planned.workload.precision == "bfloat16" and not planned.left_out
        assert trainer_of(planned).readback().compute_type == "bfloat16"
        planned = plan_here("keras_torch", precision="float32", **flags)
        assert planned.left_out == ("the Keras model's dtype_policy=mixed_bfloat16",)
        assert trainer_of(planned).readback().compute_type == "float32"
    finally:
        keras.config.set_dtype_policy("float32")


def compiled_in_place(torch, model):
    model.compile()
    return model


def compiled_under_lightning(torch, model):
    """Importing it puts a wrapper around torch.compile."""
    import lightning  # noqa: F401

    return torch.compile(model)


def head_compiled(torch, model):
    model.head = torch.compile(model.head)
    return model


@pytest.mark.parametrize(
    ("finish", "options", "left_out"),
    [
        (lambda torch, model: torch.compile(model), {"compile": "on"}, ()),
        (compiled_under_lightning, {"compile": "on"}, ()),
        (compiled_in_place, {"compile": "on"}, ()),
        (
            lambda torch, model: torch.compile(model, mode="reduce-overhead"),
            {"compile": "on"},
            ("the torch model's mode=reduce-overhead",),
        ),
        (head_compiled, {}, ("the torch model's torch.compile of single layers",)),
    ],
)
def test_torch_compile_is_kept_or_named(finish, options, left_out):
    planned = plan_here("pure_torch", torch=in_torch(finish=finish))
    assert (written(planned), planned.left_out) == ([options], left_out)
    assert planned.workload.code("torch").tensors[0].name == "head.weight"


@pytest.mark.parametrize("finish", [lambda torch, model: torch.compile(model), compiled_in_place])
def test_a_finished_model_keeps_its_torch_compile(finish):
    source = pack("torch_model", in_torch(finish=finish)())
    assert written(plan_here("pure_torch", torch_model=source)) == [{"compile": "on"}]


def augmenting_then_rescaling(layers):
    return [layers.GaussianNoise(0.1), layers.Rescaling(1 / 127.5, -1)]


@pytest.mark.parametrize(
    ("flags", "low", "high"),
    [
        ({"keras": in_keras(lambda layers: [layers.Rescaling(1 / 255)])}, 0, 255),
        ({"keras": in_keras(augmenting_then_rescaling)}, 0, 255),
        ({"keras": in_keras(lambda k: [k.Normalization(mean=73.0, variance=8100.0)])}, 0, 255),
        ({"keras": in_keras(lambda k: [k.Normalization(mean=0.29, variance=0.12)])}, 0, 1),
        ({"torch": in_torch(lambda x: x / 255)}, 0, 255),
        ({"torch": in_torch(lambda x: x - 0.5)}, 0, 1),
        ({"torch": in_torch(lambda x: x - 120)}, 0, 255),
        ({"torch": in_torch(lambda x: x / 255), "normalize": "half"}, -1, 1),
        ({"keras": in_keras(lambda k: [k.GaussianNoise(0.1), k.Normalization()])}, -1, 1),
        ({"torch": in_torch()}, -1, 1),
    ],
)
def test_a_model_that_scales_pixels_gets_those_that_it_was_written_for(flags, low, high):
    planned = plan_here("keras_torch" if "keras" in flags else "pure_torch", **flags)
    x = planned.workload.data.array("x_train")
    assert (x.min(), x.max()) == pytest.approx((low, high))
    assert any("scales its own input" in notice for notice in planned.notices) == (low == 0)


def test_a_model_that_standardises_a_table_gets_it_as_stored():
    x = np.random.default_rng(0).normal(50, 10, (64, 3)).astype(np.float32)
    build = in_keras(lambda k: [k.Normalization(mean=[50.0] * 3, variance=[100.0] * 3)], shape=(3,))
    planned = plan_here("keras_torch", keras=build, data=(x, np.arange(64) % 3), samples=None)
    assert planned.workload.data.array("x_train").mean() == pytest.approx(50, abs=2)
