"""Where whole epochs would overrun the time limit, trials time a few steps."""

import pytest

from suite import api
from suite.plan import duration
from tests.running import plan

FLAGS = {"device": "cpu", "samples": 1000, "batch_size": 16, "max_minutes": 1}
PAIR = "pure_torch", "keras_tf"


@pytest.fixture(autouse=True)
def slow_steps(monkeypatch):
    monkeypatch.setattr(duration.Duration, "step_s", lambda self: 0.5)


def test_a_few_steps_are_scaled_up_and_the_report_says_so(workers, tmp_path):
    sizes = set()
    workers.before = lambda job: sizes.add(job.assignment.workload.data.samples)
    api.execute("run", FLAGS | {"contenders": PAIR, "rounds": 1}, tmp_path, False)
    results, _ = api.execute("run", {"rounds": 2, "max_minutes": 600}, tmp_path, True)
    assert sizes == {48} and results.timed_steps == 3 and results.work == "same"
    assert [c.seconds for c in results.contenders] == pytest.approx([1000 / 48] * 2)
    assert results.contenders[0].trials[0].first_epoch_s == pytest.approx(1000 / 48)
    text = " ".join(str(results).split())
    assert text.index("scaled up from 3 steps") < text.index("Epoch time")
    assert "leave out the rest of the data" in text and "accuracy" not in text


@pytest.mark.parametrize(
    ("contenders", "flags", "steps"),
    [
        (PAIR, {"accumulate": 4}, 4),
        (PAIR, {"epochs": 1}, 0),
        (PAIR, {"max_minutes": 600}, 0),
        (PAIR, {"samples": 140}, 0),
        (PAIR, {"mode": "inference"}, 0),
        (("pure_torch", "pure_torch:pipeline=stream"), {}, 0),
    ],
)
def test_epochs_stay_whole_where_steps_would_not_do(contenders, flags, steps):
    assert plan(*contenders, **FLAGS | flags).cut_to_steps().timed_steps == steps
