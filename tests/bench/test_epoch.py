"""One benchmark for each contender. A round is one trial, so the spread is between processes."""

import pytest


class Replay:
    """A timer that advances by times that were measured in workers."""

    now = 0.0

    @classmethod
    def read(cls):
        return cls.now

    @classmethod
    def advance(cls, seconds):
        cls.now += seconds


@pytest.mark.benchmark(timer=Replay.read)
def test_epoch(benchmark, case, pytestconfig):
    results, contender = case
    if contender.status == "unavailable":
        pytest.skip(contender.reason)
    # Before `pedantic`: a test that fails after it still has its timing saved.
    if contender.status != "ok":
        pytest.fail(f"{contender.status}: {contender.reason}", pytrace=False)
    saved = pytestconfig._benchmarksession.compared_mapping.values()
    gated = pytestconfig.getoption("benchmark_compare_fail")
    if gated and not any(benchmark.fullname in names for names in saved):
        pytest.fail("No saved benchmark has this workload, so nothing is compared.", pytrace=False)
    workload = results.workload
    benchmark.group = (
        f"{workload.model.name}, {workload.data.name}, batch {workload.batch_size}, "
        f"{workload.precision}, {contender.device}"
    )
    if results.unproven:
        benchmark.group += ", not proven equal"
    if results.unpaired:
        benchmark.group += ", only comparable"
    benchmark.extra_info.update(contender.model_dump(exclude={"trials"}))
    wanted = [trial.median_s for trial in contender.trials]
    medians = iter(wanted)
    benchmark.pedantic(
        Replay.advance, setup=lambda: ((next(medians),), {}), rounds=len(contender.trials)
    )
    # Fails if pytest-benchmark ever calls the function or reads its timer in another way.
    assert benchmark.stats["data"] == pytest.approx(wanted)
