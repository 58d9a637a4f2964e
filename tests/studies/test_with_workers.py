"""Each study, and loading alone, as a user runs it. The workloads are as small as they can be."""

import json

from tests.running import QUICK, epochbench


def measured(folder, *arguments):
    done = epochbench(*arguments, "--json", "--out", folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout), " ".join(epochbench("report", folder).stdout.split())


def test_pipelines(tmp_path):
    flags = [*QUICK, "--model", "mlp", "--rounds", 1]
    study, text = measured(tmp_path, "pipelines", "pure_torch:fused", *flags)
    contenders = study["runs"]["pure_torch"]["contenders"]
    assert len(contenders) == 6 and "per_sample,workers=" in text
    for contender in contenders:
        (trial,) = contender["trials"]
        assert (len(trial["epoch_s"]), len(trial["load_s"]), len(trial["loss"])) == (1, 1, 2)
        assert trial["turn"] == "epochs"


def test_tune(tmp_path):
    flags = [*QUICK, "--model", "mlp", "--rounds", 1, "--max-minutes", 0.01]
    study, text = measured(tmp_path, "tune", "pure_torch", *flags)
    (tuning,) = study["tuning"]
    assert tuning["steps"][1]["outcome"] == "kept" and tuning["steps"][0]["epoch_s"] > 0
    confirmed = study["runs"]["pure_torch"]["contenders"]
    assert [(c["name"], len(c["trials"])) for c in confirmed] == [
        ("pure_torch", 1),
        ("pure_torch:tuned", 1),
    ]
    assert "Use pure_torch: nothing was shown to be faster" in text


def test_loading_alone_trains_nothing_in_any_implementation(tmp_path):
    results, text = measured(tmp_path, "run", *QUICK, "--load-only", "--rounds", 1)
    assert len(results["comparisons"]) == 3 and "Loading alone" in text and "GFLOP" not in text
    for contender in results["contenders"]:
        (trial,) = contender["trials"]
        assert (len(trial["epoch_s"]), trial["loss"], trial["test_accuracy"]) == (1, [], None)
