"""`--resume` from what is stored, with a stand-in for the workers."""

import json
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from suite import BadInput, api
from suite.engine import disturbance
from suite.engine.record import new_results, resumed_results
from suite.plan import machine
from suite.results import store
from suite.studies import commands
from tests.data.files import write_idx
from tests.running import plan

INTERRUPTED = Path("tests/fixtures/results-v1-interrupted.json")


@pytest.fixture
def interrupted(tmp_path):
    """A serial run that was left in the middle of round 2, as if by this release and machine."""
    stored = store.load(INTERRUPTED).model_dump()
    stored["flags"]["schedule"] = "serial"
    planned = plan(*stored["flags"]["contenders"])
    for contender, fitted in zip(stored["contenders"], planned.contenders, strict=True):
        contender["options"] = fitted.options
    stored["machine"] = machine.describe_machine(None).model_dump()
    return stored


def resume(stored, folder, workers, **flags):
    workers.versions = stored["contenders"][0]["versions"]
    workers.changes["pure_torch"] = {"dropout_rates": []}
    (folder / "results.json").write_text(json.dumps(stored))
    return api.execute("run", flags, folder, True)[0]


def test_a_run_goes_on_with_its_own_schedule(interrupted, workers, tmp_path):
    results = resume(interrupted, tmp_path, workers)
    assert results.complete and results.schedule == "serial" and len(workers.order) == 3
    for contender, stored in zip(results.contenders, interrupted["contenders"], strict=True):
        assert list(contender.by_round()) == [0, 1, 2]
        assert contender.trials[0].epoch_s == stored["trials"][0]["epoch_s"]


def test_a_disturbance_does_not_cost_a_stored_trial(interrupted, workers, tmp_path, monkeypatch):
    monkeypatch.setattr(disturbance, "busy_cpu_s", lambda: 10 if workers.order else 0)
    results = resume(interrupted, tmp_path, workers)
    stored = [trial["epoch_s"] for c in interrupted["contenders"] for trial in c["trials"]]
    now = [trial.epoch_s for contender in results.contenders for trial in contender.trials]
    assert results.redone == ["busy"] and all(epochs in now for epochs in stored)


def test_it_can_go_on_in_turns(interrupted, workers, tmp_path):
    del interrupted["flags"]["epochs"]
    results = resume(interrupted, tmp_path, workers, schedule="turns")
    assert results.schedule == "turns" and results.epochs == 1
    assert "taking turns in slices or one trial after another" in " ".join(str(results).split())


def test_a_contender_that_it_unranked_gets_its_trials_back(interrupted, workers, tmp_path):
    interrupted["contenders"][0] |= {"status": "failed", "reason": "hung", "epoch_s": None}
    results = resume(interrupted, tmp_path, workers)
    assert commands.succeeded(results) and results.comparisons[0].rounds == 3


def test_private_flags_are_found_in_the_cache_or_asked_for(images, workers, tmp_path, monkeypatch):
    data = str(write_idx(tmp_path / "carla" / "digits", *images))
    contenders = ["pure_torch", f"pure_torch:python={sys.executable}"]
    given = {"contenders": contenders, "data": data, "rounds": 1, "device": "cpu"}
    api.execute("run", given, tmp_path / "out", False)
    assert not any("carla" in path.read_text() for path in (tmp_path / "out").iterdir())
    moved = shutil.copytree(tmp_path / "out", tmp_path / "moved")
    results, _ = api.execute("run", {"rounds": 2}, moved, True)
    assert results.comparisons[0].rounds == 2 and results.workload.data.name == "digits"
    monkeypatch.setenv("EPOCHBENCH_CACHE", str(tmp_path / "another cache"))
    with pytest.raises(BadInput, match="Give the contenders and --data again"):
        api.execute("run", {}, moved, True)
    assert api.execute("run", {"contenders": contenders, "data": data}, moved, True)[0].complete


def test_a_preset_that_has_gained_an_option_is_another_contender():
    planned = plan("pure_torch:tuned", "pure_torch")
    earlier, fresh = new_results(planned), new_results(planned)
    del earlier.contenders[0].options["fused"]
    with pytest.raises(BadInput, match="pure_torch:tuned's fused"):
        resumed_results(earlier, fresh)


def test_trials_with_another_allocator_are_not_joined(workers, tmp_path):
    stored = json.loads(INTERRUPTED.read_text())
    stored["machine"] = machine.describe_machine(None).model_dump()
    with pytest.raises(BadInput, match="pure_torch's malloc"):
        resume(stored, tmp_path, workers)
    assert json.loads((tmp_path / "results.json").read_text()) == stored


NET = """
import json, pathlib
from torch import nn
from blocks import activation

def build():
    rate = json.loads(pathlib.Path(__file__).with_name("rate.json").read_text())
    return nn.Sequential(nn.Flatten(), nn.Dropout(rate), activation(), nn.Linear(784, 10))
"""


def test_an_edit_in_a_file_that_the_model_reads_is_another_model(workers, tmp_path):
    (tmp_path / "net.py").write_text(NET)
    first = {"blocks.py": "from torch.nn import ReLU as activation", "rate.json": "0.5"}

    def run(files, resume):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        given = {"contenders": ["pure_torch"], "torch_model": f"{tmp_path}/net.py:build"}
        return api.execute("run", given | {"rounds": 1, "device": "cpu"}, tmp_path / "out", resume)

    run(first, resume=False)
    for edit in ({"blocks.py": f"{first['blocks.py']}\nimport time"}, {"rate.json": "0.2"}):
        with pytest.raises(BadInput, match="a file that its code imports"):
            run(first | edit, resume=True)
    assert run(first, resume=True)[0].complete


def test_a_coarse_resolution_is_resumed(workers, tmp_path):
    api.execute("run", {"resolution": "50%", "device": "cpu"}, tmp_path, False)
    assert api.execute("run", {}, tmp_path, True)[0].resolution == 0.5


def test_a_run_that_is_older_than_an_option_resumes_only_without_it(workers, tmp_path):
    for given in ("pure_torch", "pure_torch:onednn_matmul"):
        out = tmp_path / str(len(given))
        stored, _ = api.execute("run", {"contenders": [given], "rounds": 1}, out, False)
        was_on = stored.contenders[0].options.pop("onednn_matmul")
        store.save(stored, out)
        with pytest.raises(BadInput, match="onednn_matmul") if was_on else nullcontext():
            assert api.execute("run", {"rounds": 2}, out, True)[0].contenders[0].trials[1]
