"""The published claims, and the rule that turns measurements into each one's verdict."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from suite.report.page import interval, listed, ratio
from suite.results.schema import ContenderResult
from suite.results.study import ClaimVerdict, Finding
from suite.studies.claim_evidence import Evidence, Judgement, Role

_LOADING = ContenderResult.load_by_round
_SERIES = (
    'Ralph Moenchmeyer, "PyTorch / datasets / dataloader / data transfer to GPU" '
    "(machine-learning.anracom.com, 2025)"
)


@dataclass(frozen=True)
class Claim:
    text: str
    source: str
    #: What `judge` does, in words for the report.
    rule: str
    judge: Callable[[Evidence], Judgement]
    #: The contenders that it needs in each kind of experiment.
    needs: Mapping[str, tuple[Role, ...]]
    made_for_gpu: bool = True
    needs_gpu: bool = False
    from_the_blog: bool = True


TORCH, KERAS_TF = (Role(name, name) for name in ("pure_torch", "keras_tf"))
PIPELINES = tuple(
    Role(name, pipeline=name)
    for name in ("preload", "per_sample", "batch_sampler", "tensor_dataset", "files")
)
PRELOAD, PER_SAMPLE, *_ = PIPELINES
WORKERS = Role("per_sample with workers", pipeline="per_sample", workers=True)
#: They are timed without a model's step, so there is nothing to tune.
ROWS, BATCHES = (Role(n, tuned=False, pipeline=n) for n in ("tensor_dataset", "batch_sampler"))


def _times_as_long(pair: Finding) -> str:
    return f"{ratio(pair.ratio)} times as long ({interval(pair.low, pair.high)})"


def _where(pairs: Sequence[Finding], cells: int) -> str:
    return "in every cell" if len(pairs) == cells > 1 else f"with {listed([p.cell for p in pairs])}"


def addendum(evidence: Evidence) -> Judgement:
    grid = evidence.named("grid")
    for name in grid:
        if evidence.ratio(name, TORCH, KERAS_TF, "an epoch"):
            job = f"a job of {1 + evidence.runs[name].epochs} epochs"
            evidence.ratio(name, TORCH, KERAS_TF, job, ContenderResult.job_by_round)
    if not (found := evidence.findings):
        return evidence.missing()
    verdicts = {pair.verdict for pair in found}
    if "faster" in verdicts:
        clauses = []
        best_first = sorted(found, key=lambda pair: pair.verdict != "faster")
        for measure in dict.fromkeys(pair.measure for pair in best_first):
            wins = [p for p in found if (p.measure, p.verdict) == (measure, "faster")]
            clauses.append(f"for {measure} {_where(wins, len(grid)) if wins else 'in no cell'}")
        return "reproduced", f"pure_torch is shown to be faster {', and '.join(clauses)}"
    if len(found) < 2 * len(grid):
        verdict, why = evidence.missing()
        return verdict, f"not every cell was timed ({why})"
    if "inconclusive" in verdicts:
        return "inconclusive", "pure_torch is faster in no cell so far, and some are open"
    if ties := [f"for {p.measure} with {p.cell}" for p in found if p.verdict == "tied"]:
        return "as_fast", f"pure_torch is never faster, and within 5% {listed(ties)}"
    return "not_reproduced", "pure_torch is slower in every cell, for an epoch and for a job"


def _at_least(pair: Finding, bar: float) -> ClaimVerdict:
    if pair.low is not None and pair.low >= bar:
        return "reproduced"
    return "not_reproduced" if pair.high is not None and pair.high < bar else "inconclusive"


def loader_bound(evidence: Evidence) -> Judgement:
    (small,), bar = evidence.named("pipelines"), 1 / 0.9
    if not (pair := evidence.ratio(small, PER_SAMPLE, PRELOAD, "training", bar=bar)):
        return evidence.missing()
    reason = f"with {pair.cell}, per_sample takes {_times_as_long(pair)} as preload"
    for name in evidence.named("large"):
        if large := evidence.ratio(name, PER_SAMPLE, PRELOAD, "training", bar=None):
            reason += f", and with {large.cell} {_times_as_long(large)}"
    return _at_least(pair, bar), reason


def preload(evidence: Evidence) -> Judgement:
    (run,), rivals = evidence.named("pipelines"), (*PIPELINES[1:], WORKERS)
    looks = 2 * len(rivals)
    training = [
        evidence.ratio(run, role, PRELOAD, "training", looks=looks, bar=bar)
        for role in rivals
        for bar in [1 if role == PER_SAMPLE else None]
    ]
    alone = [evidence.ratio(run, r, PRELOAD, "loading alone", _LOADING, looks) for r in rivals]
    if not (per_sample := training[0]):
        return evidence.missing()
    if winner := next((pair for pair in evidence.findings if pair.verdict == "faster"), None):
        return "not_reproduced", f"with {winner.cell}, {winner.what}: {_times_as_long(winner)}"
    if per_sample.verdict == "tied":
        return "as_fast", f"with {per_sample.cell}, per_sample trains within 5% of preload"
    if not all([*training, *alone]):
        verdict, why = evidence.missing()
        return verdict, f"not every pipeline was timed ({why})"
    if any(pair.verdict == "inconclusive" for pair in (per_sample, *alone) if pair):
        return "inconclusive", f"with {per_sample.cell}, some pipelines are not yet told from it"
    return "reproduced", (
        f"with {per_sample.cell}, none of {len(rivals)} others loads faster, and per_sample slows "
        "the training"
    )


def workers(evidence: Evidence) -> Judgement:
    (run,) = evidence.named("pipelines")
    if not (alone := evidence.ratio(run, WORKERS, PER_SAMPLE, "loading alone", _LOADING)):
        return evidence.missing()
    reason = f"with {alone.cell}, loading takes {_times_as_long(alone)}"
    if training := evidence.ratio(run, WORKERS, PER_SAMPLE, "training", bar=None):
        reason += f", and training {_times_as_long(training)}"
    verdicts: dict[str, ClaimVerdict] = {
        "faster": "reproduced",
        "slower": "not_reproduced",
        "tied": "as_fast",
    }
    return verdicts.get(alone.verdict, "inconclusive"), reason


def batch_sampler(evidence: Evidence) -> Judgement:
    if not (pair := evidence.ratio("table", ROWS, BATCHES, "loading alone", bar=10)):
        return evidence.missing()
    return _at_least(pair, 10), f"rows take {_times_as_long(pair)}"


def mixed_precision(evidence: Evidence) -> Judgement:
    halves, both = evidence.named("half"), []
    for name in halves:
        full = evidence.ratio(name.replace("half", "grid", 1), TORCH, KERAS_TF, "float32")
        if full and (half := evidence.ratio(name, TORCH, KERAS_TF, "float16")):
            both.append((full, half))
    if not both:
        return evidence.missing()
    reversals = [(a, b) for a, b in both if (a.verdict, b.verdict) == ("faster", "slower")]
    reason = "; ".join(
        f"with {a.cell}, pure_torch takes {_times_as_long(a)} in float32 and "
        f"{_times_as_long(b)} in float16"
        for a, b in reversals or both
    )
    refuted = len(both) == len(halves) and all(
        a.verdict in ("slower", "tied") or b.verdict in ("faster", "tied") for a, b in both
    )
    return "reproduced" if reversals else "not_reproduced" if refuted else "inconclusive", reason


CLAIMS = {
    "addendum": Claim(
        "Pure PyTorch can be faster overall than Keras on TensorFlow.",
        f"{_SERIES}, part I, addendum of 2025-03-24",
        "Both are tuned, and timed in each cell of a grid of models and batch sizes, for an epoch "
        "and for a whole job with its start-up. Reproduced if pure_torch is faster in any of "
        "those. Not reproduced if it is slower in all. As fast if it is slower or within 5% in "
        "all.",
        addendum,
        {"grid": (TORCH, KERAS_TF)},
    ),
    "loader-bound": Claim(
        "In small batches, a per-sample pipeline cannot keep the device busy.",
        f"{_SERIES}, part I",
        "Reproduced if the whole interval says that, at batch size 32, per_sample loses at least "
        "10% of its epoch against preload. Not reproduced if the whole interval says less.",
        loader_bound,
        dict.fromkeys(("pipelines", "large"), (PRELOAD, PER_SAMPLE)),
    ),
    "preload": Claim(
        "No pipeline beats preloading all data to the device.",
        f"{_SERIES}, parts I and III",
        "Five other pipelines are timed alone and under the tuned step. Reproduced if none is ever "
        "faster, each is slower or within 5% when loading alone, and per_sample trains slower. "
        "Not reproduced if any is ever faster. As fast if per_sample trains within 5%.",
        preload,
        {"pipelines": (*PIPELINES, WORKERS)},
    ),
    "workers": Claim(
        "DataLoader workers speed up a per-sample pipeline.",
        f"{_SERIES}, part II",
        "Reproduced if per_sample, loading alone, is faster with a worker for each core (16 at "
        "most) than with none. Not reproduced if it is slower, and as fast if it is within 5%.",
        workers,
        {"pipelines": (PER_SAMPLE, WORKERS)},
        made_for_gpu=False,
    ),
    "batch-sampler": Claim(
        "Indexing a table by batches is at least 10 times as fast as by rows.",
        '"Maximizing Efficiency: Loading Tabular Data with PyTorch DataLoader and BatchSampler" '
        "(3.07 s against 0.24 s)",
        "Reproduced if the whole interval of tensor_dataset's time over batch_sampler's, loading "
        "alone, is 10 or more. Not reproduced if all of it is below 10.",
        batch_sampler,
        {"table": (ROWS, BATCHES)},
        made_for_gpu=False,
        from_the_blog=False,
    ),
    "mixed-precision": Claim(
        "PyTorch's lead in float32 reverses under mixed precision.",
        "Ralph Moenchmeyer's first impressions (linux-blog.anracom.com/?p=19299)",
        "Reproduced if, in any cell, tuned pure_torch is faster than tuned keras_tf in float32 and "
        "slower in float16. Not reproduced if the intervals rule that out in every cell.",
        mixed_precision,
        dict.fromkeys(("grid", "half"), (TORCH, KERAS_TF)),
        needs_gpu=True,
    ),
}
