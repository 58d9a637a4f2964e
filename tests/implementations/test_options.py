"""Options are read back from the live objects, so that none can stop acting in silence."""

import sys

import pytest

from suite import api
from suite.engine.engine import Engine
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from tests.running import plan

TORCH = "threads=1,onednn=off,fused,rand_dropout,pipeline=tensor_dataset,workers=1"


@pytest.mark.parametrize(
    "contender",
    [
        f"pure_torch:{TORCH},layout=channels_last",
        f"keras_torch:{TORCH},layout=channels_first,steps_per_execution=2",
        "keras_tf:threads=1,inter_threads=1,onednn=off,fused,rand_dropout,xla=on,data_autotune",
        f"keras_jax:steps_per_execution=2{',threads=1' if sys.platform == 'linux' else ''}",
    ],
)
def test_each_option_is_read_back_as_it_was_set(contender):
    planned = plan(contender, samples=16, batch_size=8)
    (contender,) = planned.contenders
    found = run_job(TimeEpochs(planned.assignment(contender), 1)).readback
    given = {name: value for name, value in contender.given.items() if name != "pipeline"}
    given.pop("rand_dropout", None)  # A rewrite shows in `idle`.
    assert {name: found.options.get(name) for name in given} == given and not found.idle


def test_an_idle_option_fails_who_named_it_and_is_noted_for_a_preset(workers, tmp_path):
    workers.changes["keras_tf"] = {"options": {"fused": False, "onednn": "on", "threads": 2}}
    given = {"contenders": ["keras_tf", "keras_tf:tuned", "keras_tf:fused"], "device": "cpu"}
    results, _ = api.execute("run", given | {"rounds": 1}, tmp_path, False)
    stock, tuned, named = results.contenders
    assert stock.ranked and stock.options_in_effect["onednn"] == "on"
    assert tuned.ranked and results.warnings[-1].startswith("keras_tf:tuned ran with fused=off")
    assert not named.ranked and "options is off" in named.reason and "fused" in named.reason


def test_a_named_rewrite_that_finds_nothing_to_change_is_noted(workers):
    workers.changes["pure_torch"] = {"idle": ["small_maps"]}
    results = Engine().run(plan("pure_torch:small_maps", rounds=1))
    assert results.warnings[-1].endswith("small_maps found nothing to change in this model.")
