"""The command `explain`: what it runs, and what it takes from a stored run."""

import gzip
import json
from dataclasses import replace

import pytest

import suite
from suite import BadInput, api
from suite.contract import Device
from suite.plan.planner import Planner
from tests.running import epochbench, plan

FLAGS = {"device": "cpu", "samples": 200, "batch_size": 32, "rounds": 1}


def test_it_explains_a_folder_and_leaves_its_results_alone(workers, tmp_path):
    suite.run("pure_torch", "keras_torch", out=tmp_path, skip_parity=True, **FLAGS)
    before = (tmp_path / "results.json").read_bytes()
    done = epochbench("explain", tmp_path, "--rounds", 1, "--epochs", 1)
    assert done.returncode == 0, done.stderr
    assert "So no cause is named" in " ".join(done.stdout.split()) and "\nconv2 " in done.stdout
    (folder,) = tmp_path.glob("*-explain")
    run = suite.load(folder).runs["steps"]
    assert run.workload.data.samples % 32 == 0 and run.workload.batch_size == 32
    for contender in run.contenders:
        trace = json.loads(gzip.decompress((folder / "steps" / contender.trace).read_bytes()))
        assert any(event["args"].get("layer") == "conv2" for event in trace["traceEvents"])
    assert "A step by phase" in (folder / "report.html").read_text()
    assert (tmp_path / "results.json").read_bytes() == before


def test_a_default_run_is_explained_with_its_two_answers_and_its_choices(workers, tmp_path):
    stored = suite.run(out=tmp_path, **FLAGS)
    workers.raced.clear()
    workers.lap_s = lambda options: 2 if options["bias_last"] else 1
    study = suite.explain(tmp_path, rounds=1)
    again = study.runs["steps"]
    assert [(c.role, c.options) for c in again.contenders] == [
        (c.role, c.options) for c in stored.contenders
    ]
    assert not workers.raced and study.races["keras_tf"].options["bias_last"]


def test_only_explain_profiles(workers, tmp_path):
    jobs = []
    workers.before = jobs.append
    suite.run("pure_torch", out=tmp_path / "run", **FLAGS)
    suite.explain("pure_torch", out=tmp_path / "explain", **FLAGS)
    assert [job.profile for job in jobs] == [False, True]


def test_work_that_has_changed_is_not_explained_as_the_stored_run(workers, images, tmp_path):
    suite.run("pure_torch", out=tmp_path / "a", **FLAGS)
    with pytest.raises(BadInput, match=r"differs in .*batch"):
        suite.explain(tmp_path / "a", batch_size=16)
    suite.run("pure_torch", out=tmp_path / "b", **FLAGS | {"data": images, "samples": 40})
    with pytest.raises(BadInput, match=r"suite.explain\(FOLDER, data="):
        suite.explain(tmp_path / "b")
    assert suite.explain(tmp_path / "b", data=images, rounds=1).complete
    with pytest.raises(BadInput, match="one of its subfolders"):
        suite.explain("tests/fixtures/study-sweep-v1.json")


def test_it_resumes_for_more_rounds(workers, tmp_path):
    suite.run("pure_torch", "keras_tf", out=tmp_path, **FLAGS)
    given = {"contenders": [tmp_path], "rounds": 1}
    _, folder = api.execute("explain", given, None, False)
    for out, flags in (None, given | {"rounds": 2}), (folder, {"rounds": 3}):
        study, again = api.execute("explain", flags, out, True)
        assert again == folder and len(study.runs["steps"].contenders[0].trials) == flags["rounds"]


@pytest.mark.parametrize("flags", [{}, {"batch_size": "max"}])
def test_an_apple_gpu_is_refused(flags, monkeypatch, tmp_path):
    planned = replace(plan("pure_torch"), device=Device("mps", "Apple"))
    monkeypatch.setattr(Planner, "plan", lambda *_, **__: planned)
    with pytest.raises(BadInput, match="Apple GPU"):
        (suite.run if flags else suite.explain)("pure_torch", out=tmp_path, **flags)
