import pytest

from suite.studies.claim_rules import (
    BATCHES,
    CLAIMS,
    FRAMEWORKS,
    PER_SAMPLE,
    PIPELINES,
    PRELOAD,
    ROWS,
    TUNED_PIPELINES,
    WORKERS,
    framework,
)
from suite.studies.claims import judge
from tests.fake_results import MACHINE, noisy, results, steady

GPU = MACHINE.model_copy(update={"accelerator": "A GPU"})
ONE, FAST, SLOW, TIED, UNSURE = [1] * 6, steady(0.5), steady(2), steady(1), noisy(1)


def with_roles(training, alone=None):
    """Results in which each role has these times."""

    def named(times):
        return times and {role.contender().name: values for role, values in times.items()}

    run = results(named(training), named(alone))
    for role, contender in zip(training, run.contenders, strict=True):
        contender.role, contender.options = role.name, {"pipeline": role.pipeline or "preload"}
    return run


def frameworks(stock, tuned):
    ours = {framework("pure_torch", "stock"): stock, framework("pure_torch", "tuned"): tuned}
    return with_roles(dict.fromkeys(FRAMEWORKS, ONE) | ours)


def pipelines(training=(), alone=(), tuned=()):
    every = dict.fromkeys(PIPELINES, SLOW) | {PRELOAD: ONE}
    return {
        "pipelines": with_roles(every | dict(training), every | dict(alone)),
        "pipelines-tuned": with_roles(
            dict(zip(TUNED_PIPELINES, (every | dict(tuned)).values(), strict=True))
        ),
    }


def small_batches(per_sample):
    return {"batch-32": with_roles({PRELOAD: ONE, PER_SAMPLE: per_sample})}


def table(rows):
    return {"table": with_roles({ROWS: rows, BATCHES: ONE})}


def precisions(full, half):
    return {"frameworks": frameworks(full, full), "frameworks-16-bit": frameworks(half, half)}


CASES = [
    ("addendum", {"frameworks": frameworks(FAST, SLOW)}, "reproduced"),
    ("addendum", {"frameworks": frameworks(UNSURE, FAST)}, "reproduced"),
    ("addendum", {"frameworks": frameworks(SLOW, TIED)}, "not_reproduced"),
    ("addendum", {"frameworks": frameworks(SLOW, UNSURE)}, "inconclusive"),
    ("loader-bound", small_batches(SLOW), "reproduced"),
    ("loader-bound", small_batches(steady(1.05)), "not_reproduced"),
    ("loader-bound", small_batches(noisy(1.2)), "inconclusive"),
    ("preload", pipelines(), "reproduced"),
    ("preload", pipelines({BATCHES: FAST}), "not_reproduced"),
    ("preload", pipelines(alone={BATCHES: FAST}), "not_reproduced"),
    ("preload", pipelines(tuned={BATCHES: FAST}), "not_reproduced"),
    ("preload", pipelines({PER_SAMPLE: TIED}), "reproduced"),
    ("preload", pipelines({PER_SAMPLE: TIED}, tuned={PER_SAMPLE: TIED}), "not_reproduced"),
    ("preload", pipelines({PER_SAMPLE: TIED}, tuned={PER_SAMPLE: UNSURE}), "inconclusive"),
    ("preload", {"pipelines": pipelines()["pipelines"]}, "inconclusive"),
    ("preload", pipelines(alone={BATCHES: UNSURE}), "inconclusive"),
    ("workers", pipelines(alone={WORKERS: ONE}), "reproduced"),
    ("workers", pipelines(), "not_reproduced"),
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
    found = judge(id, runs, GPU)
    assert found.verdict == verdict and found.evidence and "95% interval" in found.reason


@pytest.mark.parametrize("id", CLAIMS)
def test_a_claim_whose_contenders_cannot_run_is_not_testable(id):
    runs = {k: v.model_copy(deep=True) for k, v in next(c[1] for c in CASES if c[0] == id).items()}
    for contender in (c for run in runs.values() for c in run.contenders):
        contender.status, contender.reason = "unavailable", "it is not installed"
    found = judge(id, runs, GPU)
    assert found.verdict == "not_testable" and "not installed" in found.reason
    assert judge(id, {}, GPU).verdict == "inconclusive"


def test_a_verdict_from_a_cpu_says_so_and_names_the_pair():
    found = judge("addendum", {"frameworks": frameworks(SLOW, FAST)}, MACHINE)
    assert found.reason.startswith("on a CPU, for a claim made for a GPU: tuned against tuned")
    assert judge("mixed-precision", precisions(FAST, SLOW), MACHINE).verdict == "not_testable"


def test_two_looks_widen_the_interval():
    borderline = [0.9, 0.98, 0.92, 0.99, 0.93, 0.99]
    assert results({"a": borderline, "b": ONE}).comparisons[0].verdict == "faster"
    assert (
        judge("addendum", {"frameworks": frameworks(borderline, SLOW)}, GPU).verdict != "reproduced"
    )


@pytest.mark.parametrize("run", ["pipelines", "pipelines-tuned"])
@pytest.mark.parametrize("crashed", range(1, len(PIPELINES)))
def test_preload_is_not_the_limit_for_a_pipeline_that_crashed(run, crashed):
    runs = pipelines()
    rival = runs[run].contenders[crashed]
    rival.status, rival.reason = "failed", "it crashed"
    found = judge("preload", runs, GPU)
    assert found.verdict == "not_testable" and f"{rival.name}: it crashed" in found.reason


@pytest.mark.parametrize("id", ["preload", "loader-bound"])
def test_a_contender_that_was_switched_to_stream_is_not_called_preload(id):
    runs = pipelines() | small_batches(SLOW)
    for run in runs.values():
        run.contenders[0].options["pipeline"] = "stream"
    found = judge(id, runs, GPU)
    assert found.verdict == "not_testable" and "pipeline=stream" in found.reason
