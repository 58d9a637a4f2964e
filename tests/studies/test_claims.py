import numpy as np
import pytest

from suite.plan.settings import parse_settings
from suite.results.intervals import compare
from suite.studies import claims
from suite.studies.claim_evidence import Evidence
from suite.studies.claim_experiments import STAGES, experiments, later_stages
from suite.studies.claim_rules import (
    BATCHES,
    CLAIMS,
    KERAS_TF,
    PER_SAMPLE,
    PIPELINES,
    PRELOAD,
    ROWS,
    TORCH,
    WORKERS,
)
from tests.fake_results import MACHINE, noisy, results, steady

GPU = MACHINE.model_copy(update={"accelerator": "A GPU"})
ONE, FAST, SLOW, TIED, UNSURE = [1] * 6, steady(0.5), steady(2), steady(1), noisy(1)
PLANNED = ["grid-32", "grid-256", "half-32", "pipelines-32", "large-256", "table"]
FILES, WINS = PIPELINES[-1], {"faster", "slower"}


def judge(id, runs, machine=GPU):
    return claims.judge(id, Evidence(runs, PLANNED), machine)


def with_roles(training, alone=None, startups=None):
    """Results in which each role has these times."""

    def named(times):
        return times and {role.contender().name: values for role, values in times.items()}

    run = results(named(training), named(alone), named(startups), epochs=1)
    for role, contender in zip(training, run.contenders, strict=True):
        contender.role, contender.options = role.name, {"pipeline": role.pipeline or "preload"}
    return run


def grid(small, large, startup_s=2):
    runs = {}
    for size, times in ((32, small), (256, large)):
        run = with_roles({TORCH: times, KERAS_TF: ONE}, startups={TORCH: startup_s})
        run.workload.batch_size, runs[f"grid-{size}"] = size, run
    return runs


def pipelines(training=(), alone=()):
    every = dict.fromkeys((*PIPELINES, WORKERS), SLOW) | {PRELOAD: ONE}
    return {"pipelines-32": with_roles(every | dict(training), every | dict(alone))}


def table(rows):
    return {"table": with_roles({ROWS: rows, BATCHES: ONE})}


def precisions(full, half):
    return grid(full, full) | {"half-32": with_roles({TORCH: half, KERAS_TF: ONE})}


CASES = [
    ("addendum", grid(SLOW, SLOW), "not_reproduced"),
    ("addendum", grid(UNSURE, FAST), "reproduced"),
    ("addendum", grid(SLOW, SLOW, startup_s=0.1), "reproduced"),
    ("addendum", grid(SLOW, TIED), "as_fast"),
    ("addendum", grid(SLOW, steady(1.03, noise=0.035)), "inconclusive"),  # Narrow, but off centre.
    ("addendum", grid(SLOW, UNSURE), "inconclusive"),
    ("addendum", {"grid-32": grid(SLOW, SLOW)["grid-32"]}, "inconclusive"),
    ("loader-bound", pipelines(), "reproduced"),
    ("loader-bound", pipelines({PER_SAMPLE: steady(1.05)}), "not_reproduced"),
    ("loader-bound", pipelines({PER_SAMPLE: noisy(1.2)}), "inconclusive"),
    ("preload", pipelines(), "reproduced"),
    ("preload", pipelines({FILES: UNSURE}), "reproduced"),
    ("preload", pipelines({FILES: FAST}), "not_reproduced"),
    ("preload", pipelines(alone={FILES: FAST}), "not_reproduced"),
    ("preload", pipelines({PER_SAMPLE: TIED}), "as_fast"),
    ("preload", pipelines({PER_SAMPLE: UNSURE}), "inconclusive"),
    ("preload", pipelines(alone={FILES: UNSURE}), "inconclusive"),
    ("workers", pipelines(alone={WORKERS: ONE}), "reproduced"),
    ("workers", pipelines(alone={WORKERS: steady(3)}), "not_reproduced"),
    ("workers", pipelines(), "as_fast"),
    ("workers", pipelines(alone={WORKERS: noisy(2)}), "inconclusive"),
    ("batch-sampler", table(steady(12)), "reproduced"),
    ("batch-sampler", table(steady(6)), "not_reproduced"),
    ("batch-sampler", table(noisy(11)), "inconclusive"),
    ("mixed-precision", precisions(FAST, SLOW), "reproduced"),
    ("mixed-precision", precisions(FAST, FAST), "not_reproduced"),
    ("mixed-precision", precisions(SLOW, SLOW), "not_reproduced"),
    ("mixed-precision", precisions(FAST, UNSURE), "inconclusive"),
]


@pytest.mark.parametrize(("id", "runs", "verdict"), CASES)
def test_each_rule_reaches_each_verdict(id, runs, verdict):
    evidence = Evidence(runs, PLANNED)
    found = claims.judge(id, evidence, GPU)
    assert found.verdict == verdict and found.evidence
    if verdict == "inconclusive" and "not every cell" not in found.reason:
        assert evidence.open, "more rounds must go somewhere"


@pytest.mark.parametrize("id", CLAIMS)
def test_a_claim_whose_contenders_cannot_run_is_not_testable(id):
    runs = {k: v.model_copy(deep=True) for k, v in next(c[1] for c in CASES if c[0] == id).items()}
    for contender in (c for run in runs.values() for c in run.contenders):
        contender.status, contender.reason = "unavailable", "it is not installed"
    found = judge(id, runs)
    assert found.verdict == "not_testable" and "not installed" in found.reason
    assert judge(id, {}).verdict == "inconclusive"


def test_a_verdict_from_a_cpu_says_so_and_names_the_cells():
    found = judge("addendum", grid(SLOW, FAST, startup_s=0.1), MACHINE)
    assert found.reason.startswith("on a CPU, for a claim made for a GPU: pure_torch")
    assert "a job of 2 epochs in every cell, and for an epoch with model at 256" in found.reason
    assert judge("mixed-precision", precisions(FAST, SLOW), MACHINE).verdict == "not_testable"


def test_a_job_counts_every_epoch_as_it_was_timed():
    runs = grid(FAST, FAST)
    for trial in runs["grid-32"].contenders[0].trials:
        trial.epoch_s += [trial.epoch_s[0], 9]
    epoch, job, *_ = judge("addendum", runs).evidence
    assert (epoch.verdict, job.verdict) == ("faster", "slower")


def test_the_other_cells_widen_the_interval():
    runs = grid([0.9, 0.98, 0.92, 0.99, 0.93, 0.99], SLOW)
    assert judge("addendum", runs).verdict == "reproduced"
    runs["grid-32"].looks = 4
    assert judge("addendum", runs).verdict == "inconclusive"


@pytest.mark.parametrize("crashed", range(1, 1 + len(PIPELINES)))
def test_preload_is_not_the_limit_for_a_pipeline_that_crashed(crashed):
    runs = pipelines()
    rival = runs["pipelines-32"].contenders[crashed]
    rival.status, rival.reason = "failed", "it crashed"
    found = judge("preload", runs)
    assert found.verdict == "not_testable" and f"{rival.name}: it crashed" in found.reason


@pytest.mark.parametrize("id", ["preload", "loader-bound"])
def test_a_contender_that_was_switched_to_stream_is_not_called_preload(id):
    runs = pipelines()
    runs["pipelines-32"].contenders[0].options["pipeline"] = "stream"
    found = judge(id, runs)
    assert found.verdict == "not_testable" and "pipeline=stream" in found.reason


def test_an_undecided_claim_gets_its_rounds_first_and_the_time_is_kept():
    rounds, round_s, spent = dict.fromkeys("abc", 4), {"a": 10, "b": 1, "c": 10}, [0]

    def still_open():
        return [{name: (rounds[name], round_s[name]) for name in group} for group in ("c", "ab")]

    order = []
    for name, goal in later_stages(still_open, lambda: 70 - spent[0]):
        spent[0] += (goal - rounds[name]) * round_s[name]
        rounds[name] = goal
        order.append(name)
    assert order[:3] == ["c", "b", "a"] and rounds == {"a": 6, "b": 11, "c": 8} and spent[0] <= 70


def false_winner(random, looks):
    """One study of equal contenders, whose cells go on for as long as they are open."""
    ratios = {name: np.exp(random.normal(0, 0.1, (2, STAGES[-1]))) for name in looks}
    rounds, spent = dict.fromkeys(looks, STAGES[0]), [0]

    def verdicts(name):
        level = dict.fromkeys(range(rounds[name]), 1)
        pairs = (compare("ab", level, dict(enumerate(r)), looks[name], 1) for r in ratios[name])
        return {pair.verdict for pair in pairs}

    def still_open():
        return [{name: (rounds[name], 1) for name in looks if not verdicts(name) & WINS}]

    for name, goal in later_stages(still_open, lambda: 60 - spent[0]):
        spent[0], rounds[name] = spent[0] + goal - rounds[name], goal
    return any(verdicts(name) & WINS for name in looks)


def test_the_grid_seldom_names_a_winner_among_equals():
    every = experiments(parse_settings({}), on_gpu=False, samples=60_000)
    looks = {name: each.looks * len(STAGES) for name, each in every.items() if "grid" in name}
    random = np.random.default_rng(0)
    share = np.mean([false_winner(random, looks) for _ in range(2000)])
    assert len(looks) == 4 and 0.02 < share <= 0.055
