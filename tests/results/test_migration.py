"""What earlier releases stored. `test_reports.py` opens and renders every results file whole."""

from pathlib import Path

import numpy as np
import pytest

import suite
from suite.data.prepare import prepare
from suite.data.raw import Flags
from suite.results.change import between_runs
from tests.running import plan

FIXTURES = Path("tests/fixtures")


def test_old_results_say_which_allocator_they_had():
    old = suite.load(FIXTURES / "results-v1-turns.json")
    assert "Every contender ran with the system's allocator" in " ".join(str(old).split())
    new = old.model_copy(deep=True)
    new.contenders[0].options["malloc"] = "keep"
    assert between_runs(old, new).differences == ["pure_torch's malloc (system against keep)"]


@pytest.mark.parametrize(
    ("name", "public"), [("results-v1.json", True), ("results-v1-images.json", False)]
)
def test_old_results_know_whether_their_data_is_private(name, public):
    data = suite.load(FIXTURES / name).workload.data
    assert data.public == public and len(data.examples) == 10


def test_old_pipelines_get_their_roles_and_old_trials_their_scores():
    run = suite.load(FIXTURES / "study-pipelines-v1.json").runs["pure_torch"]
    assert [c.role for c in run.contenders][::5] == ["preload", "per_sample,workers=2"]
    trial = run.contenders[0].trials[0]
    assert trial.test_score == trial.test_accuracy > 0


def test_a_released_model_file_and_exported_arrays_open():
    assert plan(model=FIXTURES / "model-v1-resnet20.toml").workload.model.parameters == 272_186
    data, stored = prepare(FIXTURES / "export-v1.npz", Flags()).dataset, FIXTURES / "export-v1.npz"
    assert data.task.name == "regression"
    assert np.array_equal(data.array("raw_train"), np.load(stored)["x_train"])


def test_a_model_file_with_a_whole_recipe_and_exported_images_open():
    folder = FIXTURES / "a58172f"
    optimizer = plan(model=folder / "model.toml").workload.optimizer
    assert (optimizer.name, optimizer.lr_schedule, optimizer.accumulate) == ("sgd", "step", 2)
    data, stored = prepare(folder / "export.npz", Flags()).dataset, np.load(folder / "export.npz")
    assert np.array_equal(data.array("raw_train"), stored["x_train"])
    assert np.array_equal(data.array("y_train"), stored["y_train"])
