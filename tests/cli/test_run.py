"""The commands as a user runs them, with real workers."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import suite
from suite.results import store
from tests.running import QUICK, epochbench, in_trials, interpreter

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses signals and shell scripts")
BENCH = [sys.executable, "-m", "pytest", "tests/bench", "--benchmark-only", "-q", "-s"]


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    """Through pytest-benchmark, which drives the same engine as `epochbench run`."""
    folder = tmp_path_factory.mktemp("run")
    flags = ["--rounds", "2", "--out", folder / "out", "--benchmark-json", folder / "bench.json"]
    (folder / "beside_other_tests.py").write_text(
        "from tests.running import as_in_the_running_test\n"
        "(setting := as_in_the_running_test()).__enter__()\n"
    )
    command = [*BENCH, "-p", "beside_other_tests", *QUICK, *flags]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder, done.stdout


def test_results_have_the_promised_fields(default_run):
    results = json.loads((default_run[0] / "out" / "results.json").read_text())
    assert results["format_version"] == 1
    assert results["workload"]["model"]["parameters"] == 34_826
    assert {"name", "samples", "sha256"} <= results["workload"]["data"].keys()
    assert {"cpu", "cores", "accelerator", "os", "python"} <= results["machine"].keys()
    stock = ["pure_torch", "keras_torch", "keras_tf"]
    assert [c["name"] for c in results["contenders"]] == stock + [f"{name}:tuned" for name in stock]
    for contender in results["contenders"]:
        assert (contender["status"], contender["device"]) == ("ok", "cpu")
        assert all(check["error"] <= check["tolerance"] for check in contender["parity"])
        assert contender["epoch_s"]["low"] <= contender["epoch_s"]["estimate"]
        assert [trial["round"] for trial in contender["trials"]] == [0, 1]
        trial = contender["trials"][0]
        assert trial["startup_s"] > 0 and trial["peak_rss_bytes"] > 1e8
        assert trial["loss"][1] < trial["loss"][0] and trial["test_accuracy"] is None
        assert 0.1 < contender["trials"][1]["test_accuracy"] <= 1
    assert len(results["comparisons"]) == 9 and results["schedule"] == "turns"
    assert results["workload"]["model"]["classes"] == 10
    assert (default_run[0] / "out" / "report.html").exists()


def test_pytest_benchmark_gets_the_trials_and_ends_with_the_same_table(default_run):
    folder, output = default_run
    saved = json.loads((folder / "bench.json").read_text())
    results = suite.load(folder / "out")
    for benchmark, contender in zip(saved["benchmarks"], results.contenders, strict=True):
        assert f"{contender.name}-convnet-b32-float32-cpu" in benchmark["name"]
        assert benchmark["stats"]["data"] == pytest.approx(list(contender.by_round().values()))
    assert saved["machine_info"]["node"] == "HOST"
    report, _, last = output.rpartition("Results and report.html")
    assert report.endswith(epochbench("report", folder / "out").stdout) and last.count("\n") == 1


def test_the_benchmark_fails_if_other_times_are_recorded(default_run, tmp_path, monkeypatch):
    (tmp_path / "skewed.py").write_text(
        "from pytest_benchmark.stats import Metadata\n"
        "update = Metadata.update\n"
        "Metadata.update = lambda self, duration: update(self, 2 * duration)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    out = shutil.copytree(default_run[0] / "out", tmp_path / "out")
    command = [*BENCH, "-p", "skewed", "--out", out, "--resume"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "6 failed" in done.stdout


def test_a_comparison_that_matches_no_saved_benchmark_fails(default_run, tmp_path):
    out = shutil.copytree(default_run[0] / "out", tmp_path / "out")
    saved = (default_run[0] / "bench.json").read_text().replace("-b32-", "-b64-")
    (tmp_path / "saved.json").write_text(saved)
    gate = [f"--benchmark-compare={tmp_path / 'saved.json'}", "--benchmark-compare-fail=min:5%"]
    done = subprocess.run([*BENCH, *gate, "--out", out, "--resume"], capture_output=True, text=True)
    assert done.returncode == 1 and "nothing is compared" in done.stdout


@pytest.mark.parametrize("flag", ["--benchmark-cprofile=tottime", "--benchmark-histogram"])
def test_benchmark_flags_that_cannot_work_are_refused_before_the_run(flag, tmp_path, monkeypatch):
    (tmp_path / "bare.py").write_text("import sys\nsys.modules['pygal'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    command = [*BENCH, "-p", "bare", flag, "--out", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and flag.partition("=")[0] in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr and not (tmp_path / "out").exists()


def test_results_are_never_overwritten_and_one_run_holds_the_folder(default_run):
    out = default_run[0] / "out"
    before = (out / "results.json").read_bytes()
    assert "--resume" in epochbench("run", "--out", out).stderr
    with store.locked_folder(out, resume=True):
        second = epochbench("run", "--out", out, "--resume")
    assert second.returncode == 2 and "Another run" in second.stderr
    assert (out / "results.json").read_bytes() == before


@posix
def test_each_failure_costs_one_contender_and_names_its_cause(tmp_path):
    pythons = {
        "Segmentation fault": in_trials(tmp_path / "crash", "import ctypes; ctypes.string_at(0)"),
        "out of memory (MemoryError": in_trials(tmp_path / "memory", "bytearray(1 << 60)"),
        "SIGKILL": in_trials(tmp_path / "killed", "os.kill(os.getpid(), 9)"),
    }
    absent = interpreter(tmp_path / "absent", "sys.modules['tensorflow'] = None")
    contenders = [f"pure_torch:python={python}" for python in pythons.values()]
    contenders += [f"keras_tf:python={absent}", "pure_torch", "pure_torch"]
    flags = ["--model", "mlp", "--rounds", 1, "--json", "--out", tmp_path / "out"]
    done = epochbench("run", *contenders, *QUICK, *flags)
    results = json.loads(done.stdout)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    for cause, contender in zip(pythons, results["contenders"], strict=False):
        assert contender["status"] == "failed" and cause in contender["reason"]
        assert len(contender["failures"]) >= 2
    assert results["contenders"][3]["status"] == "unavailable"
    assert "tensorflow is not installed" in results["contenders"][3]["reason"]
    assert [(c["a"], c["b"]) for c in results["comparisons"]] == [("pure_torch", "pure_torch#2")]


@posix
def test_a_hung_worker_hits_the_time_limit(tmp_path):
    hung = interpreter(tmp_path / "hung", "time.sleep(600)")
    done = epochbench("check", f"pure_torch:python={hung}", "--timeout", 1)
    assert done.returncode == 1 and "hung" in done.stdout


def test_a_sweep_from_python(images, tmp_path):
    flags = {"device": "cpu", "epochs": 1, "rounds": 1, "model": "mlp", "out": tmp_path}
    study = suite.run("pure_torch", data=images, precision=["bfloat16", "tf32"], **flags)
    assert suite.load(tmp_path / "precision-bfloat16").contenders[0].status == "ok"
    assert "Ampere" in study.runs["precision-tf32"].contenders[0].reason
    assert study.to_dataframe()["precision"].tolist() == ["bfloat16"]
    assert "precision-bfloat16" in study._repr_html_()


@pytest.mark.slow
def test_doctor(cache):
    found = json.loads(epochbench("doctor", "--json").stdout)
    assert found["cache"] == str(cache)
    assert [sorted(i["versions"]) for i in found["implementations"]][2] == [
        "keras",
        "python",
        "tensorflow",
    ]


def test_an_implementation_runs_alone():
    command = [sys.executable, "-m", "pure_torch", "tuned", *QUICK]
    assert subprocess.check_output(command, text=True).count("epoch:") == 2
