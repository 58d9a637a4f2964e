"""The published claims, and the rule that turns measurements into each one's verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from suite.report.page import interval, ratio
from suite.results.schema import ContenderResult
from suite.results.study import ClaimVerdict, Finding
from suite.studies.claim_evidence import Evidence, Judgement, Role

JOB_EPOCHS = 10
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
    #: The contenders that it needs in each experiment.
    needs: Mapping[str, tuple[Role, ...]]
    made_for_gpu: bool = True
    needs_gpu: bool = False
    from_the_blog: bool = True


def framework(implementation: str, kind: str) -> Role:
    return Role(f"{kind} {implementation}", implementation, tuned=kind == "tuned")


PRELOAD, BATCHES, ROWS, PER_SAMPLE, FILES = (
    Role(name, pipeline=name)
    for name in ("preload", "batch_sampler", "tensor_dataset", "per_sample", "files")
)
WORKERS = Role("per_sample with workers", pipeline="per_sample", workers=True)
PIPELINES = (PRELOAD, BATCHES, ROWS, PER_SAMPLE, WORKERS, FILES)
TUNED_PIPELINES = tuple(replace(role, name=f"tuned {role.name}", tuned=True) for role in PIPELINES)
KINDS = ("stock", "tuned")
FRAMEWORKS = tuple(
    framework(name, kind) for kind in KINDS for name in ("pure_torch", "keras_tf", "keras_torch")
)


def _times_as_long(pair: Finding) -> str:
    return f"{ratio(pair.ratio)} times as long (95% interval {interval(pair.low, pair.high)})"


def _whole_job(contender: ContenderResult) -> dict[int, float]:
    return {
        trial.round: trial.job_s(JOB_EPOCHS) for trial in contender.trials if trial.started_alone
    }


def _torch_against_tf(evidence: Evidence, run: str, what: str) -> dict[str, Finding | None]:
    """Take the ratio of pure_torch to keras_tf for the stock pair and for the tuned pair."""
    return {
        kind: evidence.ratio(
            run, framework("pure_torch", kind), framework("keras_tf", kind), what, looks=2
        )
        for kind in KINDS
    }


def addendum(evidence: Evidence) -> Judgement:
    pairs = _torch_against_tf(evidence, "frameworks", "per epoch")
    measured = {kind: pair for kind, pair in pairs.items() if pair}
    if not measured:
        return evidence.missing()
    # These ratios are shown as evidence, and do not decide the verdict.
    job = f"projected job of {JOB_EPOCHS} epochs"
    for kind in KINDS:
        keras_tf = framework("keras_tf", kind)
        evidence.ratio("frameworks", framework("pure_torch", kind), keras_tf, job, 2, _whole_job)
        evidence.ratio("frameworks", framework("keras_torch", kind), keras_tf, "per epoch", 2)
    _torch_against_tf(evidence, "frameworks-tf32", "per epoch with TF32")
    words = {
        kind: f"{kind} against {kind}, pure_torch takes {_times_as_long(pair)}"
        for kind, pair in measured.items()
    }
    if deciding := [words[kind] for kind, pair in measured.items() if pair.verdict == "faster"]:
        return "reproduced", "; ".join(deciding)
    refuted = all(pair and pair.verdict in ("slower", "tied") for pair in pairs.values())
    return "not_reproduced" if refuted else "inconclusive", "; ".join(words.values())


def _at_least(pair: Finding, bar: float) -> ClaimVerdict:
    if pair.low is not None and pair.low >= bar:
        return "reproduced"
    return "not_reproduced" if pair.high is not None and pair.high < bar else "inconclusive"


def loader_bound(evidence: Evidence) -> Judgement:
    sizes = {32: "batch-32", 128: "pipelines", 512: "batch-512"}
    ratios = {
        n: evidence.ratio(run, PER_SAMPLE, PRELOAD, f"batch size {n}") for n, run in sizes.items()
    }
    if not (smallest := ratios[32]):
        return evidence.missing()
    reason = f"at batch size 32, per_sample takes {_times_as_long(smallest)} as preload"
    return _at_least(smallest, 1 / 0.9), reason


def preload(evidence: Evidence) -> Judgement:
    """A slow step hides what a fast pipeline costs, so the tuned step is judged too."""
    steps = {"stock": ("pipelines", PIPELINES), "tuned": ("pipelines-tuned", TUNED_PIPELINES)}
    looks = len(PIPELINES) - 1
    training = {
        kind: [evidence.ratio(run, role, roles[0], "training", 2 * looks) for role in roles[1:]]
        for kind, (run, roles) in steps.items()
    }
    alone = [
        evidence.ratio("pipelines", role, PRELOAD, "loading alone", looks, _LOADING)
        for role in PIPELINES[1:]
    ]
    place = PIPELINES.index(PER_SAMPLE) - 1
    per_sample = {kind: pair for kind in KINDS if (pair := training[kind][place])}
    if not per_sample:
        return evidence.missing()
    if winner := next((pair for pair in evidence.findings if pair.verdict == "faster"), None):
        return "not_reproduced", f"{winner.what}: {_times_as_long(winner)}"
    reason = "; ".join(
        f"under the {kind} step, per_sample takes {_times_as_long(pair)} as preload"
        for kind, pair in per_sample.items()
    )
    verdicts = [pair.verdict for pair in per_sample.values()]
    if verdicts == ["tied"] * len(KINDS):
        return "not_reproduced", reason
    if not all([*training["stock"], *training["tuned"], *alone]):
        verdict, why = evidence.missing()
        return verdict, f"{reason}, but not every pipeline was timed ({why})"
    if "slower" in verdicts and all(pair.verdict != "inconclusive" for pair in alone if pair):
        return "reproduced", f"{reason}, and no pipeline is shown to be faster"
    return "inconclusive", reason


def workers(evidence: Evidence) -> Judgement:
    alone = evidence.ratio("pipelines", WORKERS, PER_SAMPLE, "loading alone", times=_LOADING)
    if not alone:
        return evidence.missing()
    reason = f"with workers, loading alone takes {_times_as_long(alone)}"
    if training := evidence.ratio("pipelines", WORKERS, PER_SAMPLE, "training"):
        reason += f", and training {_times_as_long(training)}"
    verdicts: dict[str, ClaimVerdict] = {"faster": "reproduced", "inconclusive": "inconclusive"}
    return verdicts.get(alone.verdict, "not_reproduced"), reason


def batch_sampler(evidence: Evidence) -> Judgement:
    if not (pair := evidence.ratio("table", ROWS, BATCHES, "loading alone")):
        return evidence.missing()
    return _at_least(pair, 10), f"indexing rows takes {_times_as_long(pair)} as indexing batches"


def mixed_precision(evidence: Evidence) -> Judgement:
    full = _torch_against_tf(evidence, "frameworks", "float32")
    half = _torch_against_tf(evidence, "frameworks-16-bit", "float16")
    both = {k: (a, b) for k in KINDS if (a := full[k]) and (b := half[k])}
    if not both:
        return evidence.missing()
    words = {
        kind: f"{kind}, pure_torch takes {_times_as_long(a)} in float32 and "
        f"{_times_as_long(b)} in float16"
        for kind, (a, b) in both.items()
    }
    for kind, (a, b) in both.items():
        if (a.verdict, b.verdict) == ("faster", "slower"):
            return "reproduced", words[kind]
    refuted = len(both) == len(KINDS) and all(
        a.verdict in ("slower", "tied") or b.verdict in ("faster", "tied") for a, b in both.values()
    )
    return "not_reproduced" if refuted else "inconclusive", "; ".join(words.values())


CLAIMS = {
    "addendum": Claim(
        "Pure PyTorch can be faster overall than Keras on TensorFlow.",
        f"{_SERIES}, part I, addendum of 2025-03-24",
        "Reproduced if pure_torch is faster per epoch than keras_tf, stock against stock or tuned "
        "against tuned, with intervals widened for the two pairs. Not reproduced if it is slower "
        "or tied in both.",
        addendum,
        {"frameworks": FRAMEWORKS, "frameworks-tf32": FRAMEWORKS},
    ),
    "loader-bound": Claim(
        "For small models and batches, a per-sample CPU pipeline cannot keep the device busy.",
        f"{_SERIES}, part I",
        "Reproduced if the whole interval says that, at batch size 32, per_sample loses at least "
        "10% of its epoch against preload. Not reproduced if the whole interval says less.",
        loader_bound,
        dict.fromkeys(("batch-32", "pipelines", "batch-512"), (PRELOAD, PER_SAMPLE)),
    ),
    "preload": Claim(
        "Preloading all data to the device is the limit for every other pipeline.",
        f"{_SERIES}, parts I and III",
        "Each of five pipelines is timed alone, under the stock step and under the tuned step. "
        "Reproduced if per_sample is slower than preload under either step, no pipeline is ever "
        "faster, and each is slower or tied when loading alone. Not reproduced if any is ever "
        "faster, or per_sample is tied under both steps.",
        preload,
        {"pipelines": PIPELINES, "pipelines-tuned": TUNED_PIPELINES},
    ),
    "workers": Claim(
        "DataLoader workers speed up a per-sample pipeline.",
        f"{_SERIES}, part II",
        "Reproduced if per_sample, loading alone, is faster with a worker for each core (16 at "
        "most) than with none. Not reproduced if it is slower or tied.",
        workers,
        {"pipelines": (PER_SAMPLE, WORKERS)},
        made_for_gpu=False,
    ),
    "batch-sampler": Claim(
        "Indexing whole batches of an in-memory table is at least 10 times faster than rows.",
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
        "Reproduced if, in the stock or the tuned pair, pure_torch is faster than keras_tf in "
        "float32 and slower in float16. Not reproduced if the intervals rule that out in both.",
        mixed_precision,
        {"frameworks": FRAMEWORKS, "frameworks-16-bit": FRAMEWORKS},
        needs_gpu=True,
    ),
}
