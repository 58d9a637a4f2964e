"""A Keras model trains on its own loss, however it is put together."""

import numpy as np
import pytest

from suite.contract.registry import BUILT_IN
from suite.engine.engine import Engine
from tests.models.code.keras_losses import adding, distilled, two_heads
from tests.models.lift.jobs import EpochLosses
from tests.parity.inspecting import plan_here
from tests.running import checks_here, failed
from tests.scripts.test_scripts import losses, written

X = np.random.default_rng(0).normal(size=(48, 6)).astype("f4")
KINDS, PRICES = np.arange(48) % 3, X.sum(1, keepdims=True)


CASES = {
    distilled: (X, KINDS),
    two_heads: (X, {"kind": KINDS, "price": PRICES}),
    adding: X,
}


def planned(build, *contenders):
    data = {"data": CASES[build], "samples": None, "batch_size": 16}
    return plan_here(*contenders, keras=build, port="pure_torch" in contenders, **data)


@pytest.mark.parametrize("build", CASES)
def test_every_implementation_does_the_same_work(build):
    results = Engine().check(planned(build, *BUILT_IN))
    assert [c.reason or c.status for c in results.contenders] == ["ok"] * 4
    assert results.work == "same" and not results.left_out


def test_the_teacher_is_a_part_of_the_work():
    assert planned(distilled, "keras_torch").workload.model.forward_flops == 2 * (18 + 384 + 192)


def test_its_losses_are_those_of_its_own_fit_and_of_its_script(tmp_path):
    own = plan_here(
        "keras_torch", keras=two_heads, data=CASES[two_heads], samples=None, batch_size=48
    )
    found, _ = EpochLosses(own.assignment(own.contenders[0]), 3).run(lambda event: None)
    file, model = written(own, tmp_path), two_heads()
    model.set_weights([*np.load(file.with_name("start.npz")).values()])
    assert found == pytest.approx(model.fit(*CASES[two_heads], 48, 3, 0).history["loss"], rel=1e-4)
    assert losses(file)[0] == pytest.approx(found, abs=1e-3)


def test_a_finished_model_from_a_notebook_keeps_its_losses():
    own = plan_here("keras_torch", keras=two_heads(), data=CASES[two_heads], samples=None)
    assert own.workload.optimizer.name == "nadam" and not failed(checks_here(own))


def test_labels_do_not_give_a_loss_to_a_model_that_is_compiled_without_one():
    own = plan_here("keras_torch", keras=adding, data=(X, np.arange(48) % 6), samples=None)
    assert own.workload.task.model_gives_loss and not failed(checks_here(own))
