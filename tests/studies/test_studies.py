"""Each study from its command's entry point, with a stand-in for the workers."""

import re
from dataclasses import replace

import pytest

from suite import BadInput, api, load
from suite.data.built_in import DATASETS, fetch
from suite.models.files.reader import BUILT_IN
from suite.plan.settings import parse_settings
from suite.report.study_page import page_of
from suite.studies import claim_experiments, commands, tune
from tests.fake_results import noisy, results, steady

FLAGS = {"device": "cpu", "samples": 64, "rounds": 3}


@pytest.fixture
def timed(workers):
    """Makes an epoch's time a function of the contender's options."""

    def use(seconds):
        def before(job):
            workers.seconds = seconds(job.assignment.options)

        workers.before, workers.lap_s = before, seconds
        return workers

    return use


def test_tune_keeps_what_helps_and_confirms_it(timed, tmp_path):
    stand_in = timed(lambda o: 2 / (1 + o["bias_last"]) / (1 + (o["threads"] == 1)))
    study, _ = api.execute("tune", FLAGS | {"contenders": ["pure_torch"]}, tmp_path, False)
    (tuning,) = study.tuning
    outcomes = {step.change: step.outcome for step in tuning.steps}
    assert (outcomes["threads=1"], outcomes["bias_last=off"]) == ("kept", "dropped")
    assert "autotune" not in outcomes and "compile=cudagraphs" not in outcomes
    assert "threads=1" in tuning.candidate and tuning.recommended == "pure_torch:tuned"
    assert "4.00 times as fast as pure_torch" in page_of(study).answer[0]
    counts = len(stand_in.order), len(stand_in.raced)
    api.execute("tune", {}, tmp_path, True)
    assert (len(stand_in.order), len(stand_in.raced)) == counts
    given = FLAGS | {"contenders": ["pure_torch:tuned"]}
    (later,) = api.execute("run", given, tmp_path / "later", False)[0].contenders
    assert later.options["threads"] == 1 and len(stand_in.raced) == counts[1]


def test_tune_stops_at_its_budget(timed, tmp_path):
    timed(lambda options: 1)
    study, _ = api.execute("tune", FLAGS | {"max_minutes": 1e-9}, tmp_path, False)
    assert [tuning.steps[-1].outcome for tuning in study.tuning] == ["not tried: out of time"] * 3


def test_luck_in_the_search_is_not_recommended():
    confirmed = results({"stock": steady(2), "preset": [1] * 6, "lucky": noisy(0.9)})
    assert tune.recommend(confirmed) == "preset"


def test_pipelines_says_what_loading_costs(timed, tmp_path):
    timed(lambda options: 4 if options["pipeline"] == "files" else 1)
    study, _ = api.execute("pipelines", FLAGS, tmp_path, False)
    assert [len(run.contenders) for run in study.runs.values()] == [6, 5, 6, 5]
    for sentence in page_of(study).answer:
        assert "files loses 75% of its epoch against preload" in sentence


def test_pipelines_shows_a_cost_that_the_stock_step_hides(timed, tmp_path):
    timed(lambda options: 1 if options["fused"] and options["pipeline"] == "preload" else 2)
    study, _ = api.execute("pipelines", FLAGS | {"contenders": ["pure_torch"]}, tmp_path, False)
    stock, tuned = page_of(study).answer
    assert "no pipeline is shown to be slower" in stock
    assert tuned.startswith("pure_torch-tuned: ") and "loses 50% of its epoch" in tuned


def test_pipelines_without_training_does_not_say_what_loading_costs(timed, tmp_path):
    timed(lambda options: 200 if options["pipeline"] == "files" else 1)
    study, _ = api.execute("pipelines", FLAGS | {"load_only": True}, tmp_path, False)
    for sentence in page_of(study).answer:
        assert "files takes 200 times as long as preload" in sentence and "epoch" not in sentence


def test_claims_share_trials_and_resume(timed, tmp_path):
    def interrupt_once(options):
        if len(stand_in.order) == 3 and not interrupted:
            interrupted.append(True)
            raise KeyboardInterrupt
        return 1 if options["pipeline"] == "preload" else 2

    interrupted, stand_in = [], timed(interrupt_once)
    given = FLAGS | {"contenders": ["loader-bound", "workers", "mixed-precision"]}
    with pytest.raises(commands.Interrupted):
        api.execute("claims", given, tmp_path, False)
    assert str(load(tmp_path)).startswith("PARTIAL")
    with pytest.raises(BadInput, match="seed"):
        api.execute("claims", {"seed": 1}, tmp_path, True)
    with pytest.raises(BadInput, match=r"command \(claims\)"):
        api.execute("run", {}, tmp_path, True)
    study, _ = api.execute("claims", {}, tmp_path, True)
    assert [claim.verdict for claim in study.claims] == [
        "reproduced",
        "as_fast",
        "not_testable",
    ]
    assert len(stand_in.order) == 3 * (3 + 2)


def test_only_the_open_cells_of_the_grid_get_more_rounds(workers, tmp_path, monkeypatch):
    def before(job):
        work, noise = job.assignment, (-1) ** (len(workers.order) // 2)
        is_torch, is_small = work.implementation == "pure_torch", work.workload.batch_size == 32
        workers.seconds = 100 * (1 + is_torch * (0.3 * noise if is_small else -0.5))

    workers.before = before
    monkeypatch.setattr(claim_experiments, "STAGES", (4, 5, 6))
    given = {"device": "cpu", "samples": 512, "contenders": ["addendum"]}
    study, _ = api.execute("claims", given, tmp_path, False)
    rounds = {name: len(run.contenders[0].trials) for name, run in study.runs.items()}
    assert rounds == {"grid-mlp-32": 6, "grid-mlp-256": 4, "grid-lenet-32": 6, "grid-lenet-256": 4}
    assert {run.looks for run in study.runs.values()} == {4 * 2 * 3}
    assert "for an epoch with mlp at 256 and lenet at 256" in study.claims[0].reason
    assert re.search(r"^lenet at 256 +0.50 \(0.50-0.50\) faster", str(study), re.MULTILINE)


def test_the_claims_take_all_of_fashion_mnist_only_where_it_is(monkeypatch, tmp_path):
    known = replace(DATASETS["fashion-mnist"], installed=str(tmp_path / "installed"))
    monkeypatch.setitem(DATASETS, "fashion-mnist", known)
    without = claim_experiments.default_data(parse_settings({}))
    assert (without.data, without.samples) == (None, 60_000)
    (tmp_path / "installed").mkdir()
    assert claim_experiments.default_data(parse_settings({})).data == "fashion-mnist"
    assert fetch(known) == tmp_path / "installed"


def test_pipelines_drops_the_workers_that_preload_cannot_use(timed, tmp_path):
    timed(lambda options: 1)
    given = FLAGS | {"contenders": ["pure_torch:pipeline=per_sample,workers=2"]}
    study, _ = api.execute("pipelines", given, tmp_path, False)
    names = [contender.name for contender in study.runs["pure_torch"].contenders]
    assert names[:2] == ["pure_torch:pipeline=per_sample,workers=2", "pure_torch"]
    assert not any("#" in name for name in names)


def test_tune_leaves_what_a_flag_sets(timed, tmp_path):
    stand_in = timed(lambda options: 1 + options["threads"])
    api.execute("tune", FLAGS | {"contenders": ["pure_torch"], "threads": 2}, tmp_path, False)
    assert {options["threads"] for options in stand_in.raced} == {2}


def test_a_sweep_shortens_names_that_no_folder_can_have(workers, tmp_path):
    files = [tmp_path / f"{'m' * 240}{number}.toml" for number in (1, 2)]
    for file in files:
        file.write_text(BUILT_IN["mlp"].read_text())
    given = FLAGS | {"model": ",".join(map(str, files)), "batch_size": "16,32", "rounds": 1}
    study, folder = api.execute("run", given, tmp_path / "out", False)
    assert len(study.runs) == 4 and all((folder / name).is_dir() for name in study.runs)


@pytest.mark.parametrize(
    ("others", "words"),
    [(2, "is faster than every other"), (1, "shown to beat 0 of the 5"), (0.5, "does not win")],
)
def test_pipelines_says_whether_preloading_wins_with_augmentation(others, words, timed, tmp_path):
    timed(lambda options: 1 if options["pipeline"] == "preload" else others)
    given = FLAGS | {"contenders": ["pure_torch:tuned"], "augment": "flip,crop"}
    first, sentence = page_of(api.execute("pipelines", given, tmp_path, False)[0]).answer
    assert "by flip and crop" in first and "With augmentation, preload " in sentence
    assert words in sentence


def test_the_claim_about_a_table_ignores_what_is_for_the_users_data(timed, tmp_path):
    timed(lambda options: 1)
    given = FLAGS | {"contenders": ["batch-sampler"], "augment": "flip", "inputs": "images"}
    table = api.execute("claims", given, tmp_path, False)[0].runs["table"].workload
    assert (table.augment, table.data.inputs) == ([], "table")
