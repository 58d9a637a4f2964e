"""A Keras model's own `train_step` is timed on the backends that it is written for."""

from pathlib import Path

import pytest

import suite
from suite import BadInput
from suite.engine.engine import Engine
from suite.plan import own_loop
from tests.running import plan

FITS = Path(__file__).with_name("fits.py")


@pytest.fixture(autouse=True)
def torch_first(monkeypatch):
    monkeypatch.setattr(own_loop, "_BACKENDS", ("keras_torch",))


def test_it_runs_on_its_backend_and_the_others_say_why_they_cannot(tmp_path):
    contenders = "keras_torch", "keras_torch:bias_last,rand_dropout", "keras_jax", "pure_torch"
    flags = {"samples": 64, "batch_size": 32, "rounds": 1, "epochs": 1, "device": "cpu"}
    given = {"keras_model": f"{FITS}:for_torch", "port": True, "out": tmp_path}
    results = suite.run(*contenders, **flags, **given)
    stock, rewritten, jax, torch = results.contenders
    assert stock.ranked and rewritten.ranked and results.work == "same"
    assert {check.check for check in rewritten.parity} >= {"script_loss", "update_vector"}
    assert jax.status == torch.status == "unavailable"
    assert "written for keras_torch" in jax.reason and "its own train_step" in torch.reason
    assert "its own optimizer" in " ".join(str(results).split())


@pytest.mark.parametrize(
    ("model", "work"),
    [pytest.param("for_both", "same", marks=pytest.mark.slow), ("with_a_slip", "different")],
)
def test_a_step_for_several_backends_must_compute_the_same_on_each(model, work):
    planned = plan("keras_torch", "keras_tf", keras_model=f"{FITS}:{model}")
    assert Engine().check(planned).work == work


def test_a_flag_that_cannot_reach_the_step_is_refused():
    with pytest.raises(BadInput, match=r"own train_step, on which --learning-rate cannot act"):
        plan("keras_torch", keras_model=f"{FITS}:for_torch", learning_rate=0.1)


def test_a_step_that_fails_everywhere_is_refused_with_the_cause():
    with pytest.raises(BadInput, match=r"its fit fails: in keras_torch, .*compile"):
        plan("keras_torch", keras_model=f"{FITS}:uncompiled")
