"""The script behind `tox -e gpu`."""

import json
import sys
from pathlib import Path

import pytest

from suite.plan.contenders import parse_contender
from tests.fake_results import results, steady
from tools import gpu_report
from tools.gpu_report import Step


def test_every_step_names_contenders_that_exist(tmp_path):
    words = [word for step in gpu_report.steps("cuda", tmp_path) for word in step.arguments]
    named = {parse_contender(w).implementation for w in words if w.startswith(("pure_", "keras_"))}
    assert named == {"pure_torch", "keras_torch", "keras_tf", "keras_jax"}


def test_a_speed_up_is_stock_time_over_tuned_time():
    run = results({"pure_torch:tuned": [1] * 6, "pure_torch": steady(5)})
    first, second, *_ = gpu_report.speed_ups(json.loads(run.model_dump_json()))
    assert "5.00 times as fast (95% interval" in first and "not measured" in second


@pytest.mark.slow
def test_the_file_tells_what_failed_and_what_did_not_run(tmp_path, monkeypatch):
    check = ["check", "--device", "cpu", "--model", "mlp", "--samples", "80"]
    chosen = [
        Step("good", [*check, "pure_torch", "pure_torch:graph"]),
        Step("bad", ["check", "--data", str(Path.home() / "absent")]),
        Step("slow", [*check, "keras_tf"], share=0.001),
        Step("late", check, share=0),
    ]
    monkeypatch.setattr(gpu_report, "steps", lambda *_: chosen)
    monkeypatch.setattr(sys, "argv", ["", "--device", "cpu", "--out", str(tmp_path / "out.json")])
    assert gpu_report.main() == 1
    text = (tmp_path / "out.json").read_text()
    assert [step["outcome"] for step in json.loads(text)["steps"]] == [
        "passed, without pure_torch:graph",
        "failed",
        "not finished: out of time",
        "not run: out of time",
    ]
    assert "~/absent" in text and f"{Path.home()}/absent" not in text


def test_it_refuses_a_machine_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(gpu_report.machine, "has_nvidia_driver", lambda: False)
    monkeypatch.setattr(sys, "argv", [""])
    with pytest.raises(SystemExit):
        gpu_report.main()
    assert "no NVIDIA driver" in capsys.readouterr().err


def test_it_does_not_pass_without_having_timed_anything(tmp_path, monkeypatch):
    flags = ["--device", "cpu", "--max-minutes", "0", "--out", str(tmp_path / "out.json")]
    monkeypatch.setattr(sys, "argv", ["", *flags])
    assert gpu_report.main() == 1
