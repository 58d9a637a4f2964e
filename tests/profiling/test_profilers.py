"""Each framework's real profiler. These tests ask where time is booked, and never how much."""

import gzip
import json
import re

import pytest

import suite
from suite.contract.profile import BACKWARD, FORWARD, LOSS, UPDATE
from suite.contract.registry import BUILT_IN
from suite.profiling import kinds
from suite.results.breakdown import break_down
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from tests.marks import implementations
from tests.profiling.models import Retrace
from tests.running import plan

FILE = "tests/profiling/models.py"
LAYERS = {"embed", "wave", "memory", "mix", "head"}


def profiled(planned, number=0):
    measured = run_job(TimeEpochs(planned.assignment(planned.contenders[number]), 1, profile=True))
    assert measured.profile.is_valid
    return measured


def booked(profile):
    return {(profile.places[p].name, c.phase, c.kind) for c in profile.costs for p in c.places}


@pytest.fixture(scope="module")
def in_keras():
    return plan(*BUILT_IN[1:], keras_model=f"{FILE}:in_keras", samples=32)


@implementations("keras_jax")
def test_operations_are_booked_to_the_users_layers(name, request):
    if name == "pure_torch":
        measured = profiled(plan(name, torch_model=f"{FILE}:in_torch", samples=32))
    else:
        measured = profiled(request.getfixturevalue("in_keras"), BUILT_IN.index(name) - 1)
    rows = {row[:2] for row in booked(measured.profile)}
    assert {(layer, phase) for layer in LAYERS for phase in (FORWARD, BACKWARD)} <= rows
    assert {(LOSS, FORWARD), (UPDATE, UPDATE)} <= rows
    assert ("memory", BACKWARD, kinds.RECURRENT) in booked(measured.profile)
    events = json.loads(gzip.decompress(measured.trace))["traceEvents"]
    if name != "keras_jax":  # XLA fuses them.
        waves = {
            (event["name"].lower(), event["args"]["layer"], event["args"]["phase"])
            for event in events
            if event["name"].lower() in ("sin", "cos")
        }
        assert waves == {("sin", "wave", FORWARD), ("cos", "wave", BACKWARD)}
    unfused = {"pure_torch": set(), "keras_torch": {kinds.RECURRENT}}
    expected = unfused.get(name, {kinds.RECURRENT, kinds.ATTENTION})
    assert {path.kind for path in measured.profile.missed} == expected


@implementations("keras_torch", "keras_tf")
def test_a_tuned_model_keeps_its_layers_and_inference_has_no_backward_pass(name):
    profile = profiled(plan(f"{name}:tuned", samples=32, mode="inference")).profile
    assert {("conv2", FORWARD, kinds.CONVOLUTIONS)} <= booked(profile)
    assert not {BACKWARD, UPDATE} & {cost.phase for cost in profile.costs}
    assert all(place.flops for place in profile.places if place.name in ("conv2", "dense1"))


@pytest.mark.parametrize(
    "name",
    [
        "keras_tf",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("keras_tf:onednn=off", "keras_tf:xla=on", "keras_jax")
        ),
    ],
)
def test_a_fused_kernel_belongs_to_the_layer_that_does_its_arithmetic(name):
    planned = plan(name, keras_model=f"{FILE}:fusable", samples=32, mode="inference")
    profile = profiled(planned).profile
    having = {
        profile.places[cost.places[0]].name
        for cost in profile.costs
        if re.search("Conv2D|MatMul|^convolution|^dot", cost.kernel)
    }
    assert {"conv1", "conv2", "each"} <= having <= {"conv1", "conv2", "each", "dense", "head"}
    assert "wave" in {layer for layer, _, _ in booked(profile)}
    (each,) = (place for place in profile.places if place.name == "each")
    assert each.flops == 2 * 13 * 13 * 4 * 64 and each.key.endswith("kernel #1")


@pytest.mark.parametrize("name", [pytest.param("keras_tf", marks=pytest.mark.slow), "keras_jax"])
def test_retracing_is_named(name):
    planned = plan(name, model="mlp", samples=32)
    (path,) = run_job(Retrace(planned.assignment(planned.contenders[0]))).missed
    assert "traces its step again" in path.what


@pytest.mark.parametrize("name", ["keras_tf", pytest.param("keras_jax", marks=pytest.mark.slow)])
def test_operations_outside_a_graph_are_not_taken_for_overhead(name):
    profile = profiled(plan(f"{name}:call=direct", samples=32, mode="inference")).profile
    assert kinds.CONVOLUTIONS in {cost.kind for cost in profile.costs}
    assert "without compiling" in profile.missed[0].what


@pytest.mark.slow
def test_a_compiler_that_fell_back_is_named():
    planned = plan("pure_torch:compile", torch_model=f"{FILE}:with_a_graph_break", samples=32)
    assert any("fell back" in path.what for path in profiled(planned).profile.missed)


@pytest.mark.slow
def test_a_generated_port_shares_the_rows_of_the_users_model(tmp_path):
    flags = {"torch_model": f"{FILE}:in_torch", "port": True, "samples": 32, "rounds": 1}
    study = suite.explain("pure_torch", "keras_tf", out=tmp_path, device="cpu", **flags)
    for step in break_down(study.runs["steps"]).contenders.values():
        assert LAYERS - {"wave"} <= set(step.mean(lambda entry: entry.rows[0]))
