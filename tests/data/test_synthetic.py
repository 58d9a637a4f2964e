import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite import BadInput, api
from suite.data.built_in import synthetic
from suite.engine.engine import Engine
from suite.plan.duration import Duration
from suite.workers.listener import Listener
from tests.data.files import read
from tests.running import epochbench, plan


@pytest.mark.parametrize(
    ("shape", "wanted"), [("8x6x5", (8, 6, 5)), ("3X9", (3, 9, 1)), ("784", (784,))]
)
def test_any_shape_with_more_classes_than_samples(shape, wanted):
    data = read(f"synthetic:{shape}:1000", samples=20)
    assert (data.shape, data.samples, len(data.classes), data.test_samples) == (wanted, 20, 1000, 0)
    assert np.ptp(data.array("x_train")) > 1 and len(set(data.array("y_train"))) == 20


def test_it_follows_the_seed():
    digests = [read("synthetic:4x4x3:2", seed=seed).sha256 for seed in (1, 2, 1)]
    assert digests[0] == digests[2] != digests[1]


@given(st.text("0123456789x:-. ", max_size=14))
def test_any_description_parses_or_is_refused(text):
    try:
        found = synthetic(f"synthetic:{text}")
        assert synthetic(found.name) == found and min(found.shape) >= 1
    except BadInput as error:
        assert "synthetic:" in str(error)


@pytest.mark.parametrize("flags", [{"image_size": 8}, {"samples": 10**12}])
def test_flags_that_cannot_apply(flags):
    with pytest.raises(BadInput, match=r"--image-size|--samples"):
        read("synthetic:4x4x3:2", **flags)


def test_every_output_says_synthetic_and_has_no_accuracy(workers, tmp_path):
    given = {"data": "synthetic:12x12x5:3", "samples": 64, "device": "cpu", "rounds": 2}
    results, folder = api.execute("run", given, tmp_path / "out", False)
    assert results.workload.data.test_samples == 0
    files = [tmp_path / name for name in ("r.md", "r.csv")]
    done = epochbench("report", folder, "--markdown", files[0], "--csv", files[1])
    for text in (done.stdout, *(file.read_text() for file in (*files, folder / "report.html"))):
        assert "synthetic:12x12x5:3" in text.replace("\\", "")


def test_without_samples_it_is_sized_for_the_time_and_the_command_says_to_what():
    def planned(minutes):
        flags = {"data": "synthetic:32x32x3:10", "model": "resnet20", "samples": None}
        return plan(max_minutes=minutes, **flags)

    tiny, short, long = map(planned, (0.1, 5, 10))
    sizes = [each.workload.data.samples for each in (tiny, short, long)]
    assert 32 == sizes[0] < sizes[1] < sizes[2] and long.settings.given()["samples"] == sizes[2]
    duration = Duration(long.workload.model, long.device, 32, 3, 1 + long.epochs)
    assert duration.total_s(sizes[2], long.rule.min_rounds) < 600


def test_real_data_that_cannot_fit_is_said_before_parity_with_the_samples_that_would(workers):
    def warnings(samples):
        heard, listener = [], Listener()
        listener.warn = heard.append
        Engine(listener).run(plan(model="resnet20", samples=samples, image_size=96, max_minutes=8))
        return [text for text in heard if "by the model's size" in text]

    (warning,) = warnings(2048)
    fitting = int(warning.rpartition("--samples ")[2].rstrip("."))
    assert 32 <= fitting < 2048 and not warnings(fitting)
