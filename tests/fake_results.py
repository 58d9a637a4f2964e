"""Builds results with chosen times, for testing what is computed from them."""

from suite.api import shown
from suite.results.facts import DataFacts, Machine, ModelFacts, WorkloadFacts
from suite.results.intervals import summarize
from suite.results.schema import Check, ContenderResult, Results, Trial

MACHINE = Machine(cpu="Test CPU", cores=2, accelerator=None, os="Linux", python="3.11")


def steady(seconds, noise=0.002, rounds=6):
    return [seconds * (1 + noise * (-1) ** round) for round in range(rounds)]


def noisy(seconds):
    return steady(seconds, noise=0.3)


def results(times, loads=None, startups=None, **fields):
    """`times` has each contender's epoch time in every round, or None for a round it missed."""
    contenders = [
        ContenderResult(
            name=name,
            status="ok",
            device="cpu",
            parity=[Check(check="logits", error=1e-7, tolerance=1e-4)],
            trials=[
                Trial(
                    round=round,
                    startup_s=(startups or {}).get(name, 2),
                    first_epoch_s=1,
                    epoch_s=[value],
                    load_s=[loads[name][round]] if loads else [],
                    loss=[1.0, 0.5],
                    peak_rss_bytes=10**9,
                    test_accuracy=0.8,
                    test_score=0.8,
                    wall_s=10,
                )
                for round, value in enumerate(values)
                if value is not None
            ],
        )
        for name, values in times.items()
    ]
    workload = WorkloadFacts(
        data=DataFacts(name="data", samples=1000, sha256="d", public=True),
        model=ModelFacts(name="model", parameters=10, flops_per_sample=10**6, sha256="m"),
        optimizer={"name": "adam"},
        batch_size=128,
        precision="float32",
        seed=0,
    )
    run = Results(machine=MACHINE, workload=workload, contenders=contenders, **fields)
    summarize(run)
    return shown(run)
