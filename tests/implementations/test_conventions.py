"""Where torch and Keras define a recipe differently, all contenders train as one of them does."""

import importlib
import json
import math
from dataclasses import dataclass, replace
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pytest
import torch

import suite
from pure_torch.keras_optimizers import KerasAdam, KerasSGD
from suite.contract.registry import BUILT_IN, implementation
from suite.engine.engine import Engine
from suite.engine.race import Race
from suite.engine.record import workload_facts
from suite.frameworks.torch import graphs
from suite.frameworks.torch.internals import dispatch_mode
from suite.models.weights import initial_weights
from suite.plan.devices import DeviceChoice
from suite.workers.bootstrap import start
from suite.workers.events import Epoch, Stopwatch
from suite.workers.process import run_job
from tests.frameworks.graph_double import CpuCapturer
from tests.implementations.probes import Several
from tests.parity.inspecting import nothing, plan_here, small
from tests.running import GPU, checks_here, failed, plan

STEP = {"lr_schedule": "step", "decay_steps": 20}
SGD = {"optimizer": "sgd", "learning_rate": 0.05, "weight_decay": 0.01} | STEP
#: The rate is 0 in the first update and in the last twenty, while the momentum carries on.
COSINE = {"lr_schedule": "cosine", "warmup_steps": 5, "decay_steps": 25}
RECIPES = {
    "sgd": SGD,
    "nesterov": SGD | COSINE | {"nesterov": True, "no_bias_decay": True, "clip_norm": 1},
    "constant": {"optimizer": "sgd", "weight_decay": 0.05},
    "rmsprop": {"optimizer": "rmsprop", "learning_rate": 1e-4, "momentum": 0.9, "epsilon": 1e-3}
    | STEP,
    "rmsprop_decay": {"optimizer": "rmsprop", "weight_decay": 0.5, "epsilon": 1e-3},
    "adamw": {"optimizer": "adamw", "weight_decay": 1.0, "epsilon": 1e-3} | COSINE,
    "accumulate": SGD | {"accumulate": 2, "decay_steps": 10},
}
#: For each convention, a contender that has it from its framework's own optimizer.
NATIVE = {"torch": "pure_torch", "keras": "keras_torch"}
conventions = pytest.mark.parametrize("convention", NATIVE)


@dataclass
class Losses:
    """The mean losses of ten epochs, from the same weights in every implementation."""

    work: object

    def trainer(self):
        work = self.work
        _, build = start(work.implementation, work.workload, "cpu", work.options)
        trainer = build(work.workload, "cpu", work.options)
        trainer.set_weights(
            initial_weights(work.workload.model, 0, implementation(work.implementation).api)
        )
        return trainer

    def run(self, emit):
        events = []
        self.trainer().fit(10, Stopwatch(events.append))
        return np.array([event.loss for event in events if isinstance(event, Epoch)])


def following(convention, planned):
    optimizer = replace(planned.workload.optimizer, convention=convention)
    return replace(planned, workload=replace(planned.workload, optimizer=optimizer))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "small.toml"
    layers = '{type="flatten"}, {type="dense", units=16}, {type="relu"}, {type="dense", units=10}'
    file.write_text(f"format_version = 1\nlayers = [{layers}]")

    def make(contender, convention, recipe, **options):
        planned = following(convention, plan(contender, model=file, samples=160, **recipe))
        assert planned.workload.steps_per_epoch == 5
        work = planned.assignment(planned.contenders[0])
        return Losses(replace(work, options=work.options | options))

    return make


@pytest.fixture(scope="module")
def native(job):
    known = {}

    def losses(convention, key):
        if (convention, key) not in known:
            known[convention, key] = job(NATIVE[convention], "", RECIPES[key]).run(None)
        return known[convention, key]

    return losses


@pytest.mark.parametrize("key", RECIPES)
def test_the_frameworks_own_optimizers_disagree_on_these_recipes(key, native):
    assert native("torch", key) != pytest.approx(native("keras", key), rel=0.02)
    assert plan("pure_torch", model="mlp", **RECIPES[key]).workload.optimizer.convention == "torch"


def assert_agree(name, keys, variants, job, native, here=False, within=0.002):
    cases = list(product(NATIVE, keys, variants))
    jobs = [job(f"{name}:{own}".rstrip(":"), way, RECIPES[key]) for way, key, own in cases]
    found = [each.run(None) for each in jobs] if here else run_job(Several(jobs))[0]
    for (way, key, own), losses in zip(cases, found, strict=True):
        assert losses == pytest.approx(native(way, key), rel=within), (way, key, own)


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_losses_of_fifty_steps_agree_by_either_definition(name, job, native):
    variants = [""] if name == "keras_jax" else ["", "fused"]
    keys = RECIPES if "torch" in name else ["sgd"]
    assert_agree(name, keys, variants, job, native, here="torch" in name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "variant"),
    [
        *(("keras_tf", variant) for variant in ("", "fused", "xla=on", "fused,xla=on")),
        *((name, "compile") for name in NATIVE.values()),
        ("keras_jax", ""),
    ],
)
def test_every_recipe_agrees_when_it_is_traced(name, variant, job, native):
    keys = ["nesterov", "rmsprop", "adamw"] if variant == "compile" else RECIPES
    assert_agree(name, keys, [variant], job, native)


@conventions
@pytest.mark.parametrize("name", NATIVE.values())
@pytest.mark.parametrize("key", ["nesterov", "adamw"])
def test_a_graph_replays_either_definition(convention, name, key, job, native, monkeypatch):
    monkeypatch.setattr(graphs, "CudaCapturer", CpuCapturer)
    found = job(name, convention, RECIPES[key], graph=True, fused=True).run(None)
    assert found == pytest.approx(native(convention, key), rel=0.002)


@pytest.mark.parametrize("kind", [KerasSGD, KerasAdam])
def test_a_fused_step_is_unscaled_and_an_overflow_skips_all_of_it(kind):
    def trained(fused):
        weight, scaler = torch.ones(3, requires_grad=True), torch.amp.GradScaler("cpu", 1024)
        own = {"momentum": 0.9} if kind is KerasSGD else {"eps": 0.1}
        optimizer = kind([weight], 0.1, weight_decay=0.5, fused=fused, **own)
        for factor in (math.inf, 1, math.inf, 2, 3):
            optimizer.zero_grad()
            scaler.scale(factor * weight.square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        return weight.tolist()

    assert trained(fused=True) == pytest.approx(trained(fused=False), rel=1e-5)


@conventions
@pytest.mark.parametrize(
    "flags",
    [
        {"optimizer": "sgd", "lr_schedule": "step"},
        pytest.param({"optimizer": "sgd", "warmup_steps": 100}, marks=pytest.mark.slow),
        {"optimizer": "sgd", "weight_decay": 1e-4},
        {"optimizer": "rmsprop", "weight_decay": 1e-4},
        {"epsilon": 1e-3},
    ],
    ids=str,
)
def test_parity_refuses_the_other_definition(convention, flags, monkeypatch):
    (name,) = {*NATIVE.values()} - {NATIVE[convention]}
    planned = following(convention, plan(name, model="mlp", **flags))
    assert not failed(checks_here(planned))
    trainer = importlib.import_module(f"{name}.trainer").Trainer
    build = trainer.__init__

    def with_its_own(self, workload, *rest, **more):
        own = replace(workload.optimizer, convention="")
        build(self, replace(workload, optimizer=own), *rest, **more)

    monkeypatch.setattr(trainer, "__init__", with_its_own)
    assert {"convention", "update_vector"} <= failed(checks_here(planned))


@pytest.mark.parametrize(
    "flags",
    [
        {"optimizer": "sgd"},
        {"optimizer": "sgd", "momentum": 0, "weight_decay": 0.1} | STEP,
        {"optimizer": "rmsprop"} | STEP,
        {"optimizer": "adamw", "epsilon": 1e-7, "clip_norm": 1} | COSINE,
    ],
    ids=str,
)
def test_where_the_definitions_agree_stock_keeps_its_own_optimizer(flags, job):
    assert not plan("pure_torch", model="mlp", **flags).workload.optimizer.convention
    jobs = [job(name, "", flags) for name in NATIVE.values()]
    homes = [type(each.trainer().optimizer).__module__.split(".")[0] for each in jobs]
    assert homes == ["torch", "keras"]
    assert jobs[0].run(None) == pytest.approx(jobs[1].run(None), rel=0.01)


def test_the_framework_that_the_user_wrote_in_decides():
    ours, theirs = small(nothing, nothing)

    def compiled():
        import keras

        (model := theirs()).compile(keras.optimizers.SGD(momentum=0.9))
        return model

    cases = [({"keras": theirs}, "keras"), ({"torch": ours, "keras": theirs}, "torch")]
    cases += [({"torch": ours, "keras": compiled}, "keras")]
    for models, convention in cases:
        flags = {} if models["keras"] is compiled else {"optimizer": "sgd"}
        planned = plan_here("keras_torch", **models, **flags, **STEP, samples=32)
        assert workload_facts(planned).optimizer["convention"] == convention
        assert f"trains as {convention} does" in " ".join(planned.notices).lower()


def test_an_earlier_run_compares_only_if_its_contenders_had_one_definition(tmp_path):
    stored = json.loads(Path("tests/fixtures/a58172f/results-recipe.json").read_text())

    def convention(*names):
        for contender, name in zip(stored["contenders"], cycle(names)):
            contender["implementation"] = name
        (tmp_path / "results.json").write_text(json.dumps(stored))
        return suite.load(tmp_path).workload.optimizer.get("convention")

    assert convention("pure_torch") == "torch"
    assert convention("keras_torch", "keras_tf") == "keras"
    assert convention("pure_torch", "keras_tf") is None


def test_an_implementation_of_plain_adam_stays_available_with_a_large_epsilon():
    optimizer = plan("pure_torch", epsilon=1e-3).workload.optimizer
    assert optimizer.convention and optimizer.is_basic


def test_the_fused_adam_of_keras_casts_nothing_for_each_weight(job):
    trainer = job("keras_torch:fused", "", {}).trainer()
    trainer.fit(1, Stopwatch(lambda event: None))
    weights, names = trainer.model.trainable_weights, []

    def note(operation, args, kwargs):
        names.append(operation.overloadpacket.__name__)
        return operation(*args, **kwargs)

    gradients = [torch.ones_like(weight.value) for weight in weights]
    with dispatch_mode(note), torch.no_grad():
        trainer.optimizer.apply(gradients, weights)
    assert "_fused_adam_" in names and names.count("_to_copy") < len(weights)


def test_on_cuda_keras_races_without_its_fused_optimizer(workers, monkeypatch):
    def heat(race, entrants, leader):
        for entrant in entrants:
            own = entrant.options
            entrant.idle = ["fused"] * (own["graph"] or own["compile"] != "off")
            entrant.lap_s = 1 + own["fused"] + 2 * own["graph"] + 9 * (not own["autotune"])

    monkeypatch.setattr(Race, "heat", heat)
    monkeypatch.setattr("suite.plan.planner.find_device", lambda *_: DeviceChoice(GPU))
    planned = plan("keras_torch:tuned", model="mlp", data="sample")
    choice = Engine().tuner.search(planned, planned.contenders[0], 20, False)
    assert choice.options["autotune"] and not choice.options.keys() & {"fused", "graph", "compile"}
