import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite import BadInput
from suite.contract.registry import BUILT_IN, implementation
from suite.plan import doctor, machine
from suite.plan.contenders import Contender, numbered, parse_contender
from suite.plan.settings import command_line, parse_settings
from suite.workers import limits
from tests.running import checks_here, failed, plan


@given(st.sampled_from(BUILT_IN), st.data())
def test_options_survive_being_spelt_and_parsed(name, data):
    def values(option):
        if option.choices:
            return st.sampled_from(option.choices)
        return st.booleans() if isinstance(option.default, bool) else st.integers(1, 64)

    described = implementation(name)
    options = {option.name: data.draw(values(option)) for option in described.options}
    options["pipeline"] = "per_sample"
    options |= {o.name: o.default for o in described.options if o.overruled(options)}
    text = Contender(name).with_options(options, {}).text
    assert described.defaults() | dict(parse_contender(text).given) == options


@given(st.text("tunedfsworkpil=,: 0-", max_size=20))
def test_any_contender_string_parses_or_is_refused(items):
    try:
        assert parse_contender(f"pure_torch:{items}").implementation == "pure_torch"
    except BadInput as error:
        assert "pure_torch" in str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("puretorch", "Did you mean pure_torch"),
        ("keras_tf:fuse", "Did you mean fused"),
        ("pure_torch:layout=nhwc", "channels_last"),
        ("pure_torch:workers=2", "pipeline=per_sample"),
        ("pure_torch:fused,fused=off", "twice"),
        ("keras_tf:steps_per_execution=0", "1 or more"),
        ("keras_tf:python=/no/such/python", "not a program"),
    ],
)
def test_bad_contenders(text, message):
    with pytest.raises(BadInput, match=message):
        parse_contender(text)


def test_the_same_contender_twice_gets_two_names():
    assert [c.name for c in numbered([parse_contender("keras_tf")] * 2)] == [
        "keras_tf",
        "keras_tf#2",
    ]


@pytest.mark.parametrize("text", ["5%", "5", 0.05])
def test_resolution(text):
    assert parse_settings({"resolution": text}).resolution == 0.05
    assert command_line("run", {"resolution": text}) == "epochbench run --resolution 5%"


def test_options_that_cannot_run_are_unavailable():
    assert plan("pure_torch:autotune").contenders[0].unavailable == "autotune is for cuda only"


def test_jax_is_no_default_and_the_run_says_how_to_add_it(monkeypatch):
    planned = plan()
    assert [c.name for c in planned.contenders] == ["pure_torch", "keras_torch", "keras_tf"]
    assert planned.notices[-1].endswith("pure_torch keras_torch keras_tf keras_jax.")
    assert "jax" not in " ".join(plan("pure_torch").notices)
    monkeypatch.setitem(sys.modules, "jax", None)
    assert "jax" not in " ".join(plan().notices)
    assert "keras_jax" not in doctor._chosen(())


def test_a_run_says_where_stock_is_not_the_frameworks_own_default():
    assert "autotuner off" in plan("keras_tf").notices[-1]
    assert not plan("keras_tf:data_autotune", "pure_torch").notices


@pytest.mark.parametrize(
    ("flags", "epochs"),
    [({}, 1), ({"epochs": 2}, 2), ({"schedule": "serial"}, 3), ({"model": "mlp"}, 3)],
)
def test_long_epochs_in_turns_are_timed_once_in_a_trial(flags, epochs):
    assert plan("pure_torch", "keras_torch", samples=4096, **flags).epochs == epochs


def test_data_too_large_to_preload_is_streamed(monkeypatch):
    monkeypatch.setattr(limits, "available_bytes", lambda: 20 * 10**6)
    planned = plan("pure_torch", "keras_tf:pipeline=preload", samples=4096)
    assert planned.contenders[0].options["pipeline"] == "stream"
    assert "streamed from disk" in planned.notices[0]
    assert "too large" in planned.contenders[1].unavailable
    assert not failed(checks_here(planned))


def test_no_png_copies_are_written_for_a_contender_that_may_not_read_them(images):
    planned = plan("pure_torch:pipeline=files", data=images, image_size=11)
    assert "resized already" in planned.contenders[0].unavailable
    assert not list(planned.workload.data.folder.rglob("*.png"))
    planned = plan("pure_torch:pipeline=files", data=images)
    assert "reads PNG copies" in planned.notices[-1]
    assert len(list(planned.workload.data.folder.rglob("*.png"))) == planned.workload.data.samples


def test_a_last_batch_of_one_is_refused_where_batch_norm_cannot_take_it(tmp_path):
    (tmp_path / "m.toml").write_text(
        'format_version = 1\nlayers = [{type="batch_norm"}, {type="dense", units="classes"}]'
    )
    table = np.arange(66.0).reshape(33, 2), np.arange(33) % 2
    with pytest.raises(BadInput, match=r"batch_norm1.*--batch-size"):
        plan("pure_torch", data=table, model=tmp_path / "m.toml", samples=None)


def test_settings_in_the_environment_are_named_as_noise(monkeypatch):
    monkeypatch.setenv("MALLOC_TOP_PAD_", "1")
    assert "MALLOC_TOP_PAD_" in machine.noise_sources()[-1]


@pytest.mark.parametrize(("batch_size", "epochs"), [(128, 1), (2048, 1), (4096, 3)])
def test_one_timed_epoch_is_enough_only_after_a_warm_up_of_several_steps(batch_size, epochs):
    assert plan(samples=4096, batch_size=batch_size).epochs == epochs
