"""The published claims, and the rule that turns measurements into each one's verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from suite.results.intervals import compare
from suite.results.schema import ContenderResult, Results
from suite.results.study import ClaimVerdict, Finding

PRELOAD, PER_SAMPLE = "pure_torch", "pure_torch:pipeline=per_sample"
ROWS, BATCHES = "pure_torch:pipeline=tensor_dataset", "pure_torch:pipeline=batch_sampler"
#: The plan completes it with the number of cores.
WORKERS = f"{PER_SAMPLE},workers="
PIPELINES = (PRELOAD, BATCHES, ROWS, PER_SAMPLE, WORKERS, "pure_torch:pipeline=files")
FRAMEWORKS = tuple(
    name + suffix for suffix in ("", ":tuned") for name in ("pure_torch", "keras_tf", "keras_torch")
)
PAIRS = {"stock": "", "tuned": ":tuned"}
JOB_EPOCHS = 10
Times = Callable[[ContenderResult], Mapping[int, float]]
Judgement = tuple[ClaimVerdict, str]


@dataclass
class Evidence:
    """Takes ratios from the runs, and keeps those that a rule asked for."""

    runs: Mapping[str, Results]
    findings: list[Finding] = field(default_factory=list)
    #: Why a ratio could not be taken.
    gaps: list[str] = field(default_factory=list)

    def ratio(
        self,
        run: str,
        a: str,
        b: str,
        what: str,
        looks: int = 1,
        times: Times = ContenderResult.by_round,
    ) -> Finding | None:
        if run not in self.runs:
            return None
        results = self.runs[run]
        pair = [
            next(c for c in results.contenders if c.name.rstrip("0123456789") == name)
            for name in (a, b)
        ]
        for contender in pair:
            if contender.status != "ok" or contender.device not in (None, results.device):
                self.gaps.append(f"{contender.name}: {contender.reason or 'on another device'}")
                return None
        found = compare((a, b), times(pair[0]), times(pair[1]), looks, results.resolution)
        if found is None:
            return None
        fields = found.model_dump(include={"ratio", "low", "high", "verdict"})
        label = f"{pair[0].name} / {pair[1].name}, {what}"
        self.findings.append(Finding(what=label, run=run, **fields))
        return self.findings[-1]

    def missing(self) -> Judgement:
        if self.gaps:
            return "not_testable", self.gaps[0]
        return "inconclusive", "its trials have not run yet"


def _times(found: Finding) -> str:
    interval = f"{found.low:.3g}-{found.high:.3g}" if found.low and found.high else "none"
    return f"{found.ratio:.3g} times as long (95% interval {interval})"


def _whole_job(contender: ContenderResult) -> dict[int, float]:
    return {trial.round: trial.job_s(JOB_EPOCHS) for trial in contender.trials}


def _torch_against_tf(seen: Evidence, run: str, what: str) -> dict[str, Finding | None]:
    return {
        kind: seen.ratio(run, f"pure_torch{suffix}", f"keras_tf{suffix}", what, looks=2)
        for kind, suffix in PAIRS.items()
    }


def addendum(seen: Evidence) -> Judgement:
    pairs = _torch_against_tf(seen, "frameworks", "per epoch")
    found = {kind: ratio for kind, ratio in pairs.items() if ratio}
    if not found:
        return seen.missing()
    for suffix in PAIRS.values():
        ours, theirs = f"pure_torch{suffix}", f"keras_tf{suffix}"
        seen.ratio("frameworks", ours, theirs, f"whole job of {JOB_EPOCHS} epochs", 2, _whole_job)
        seen.ratio("frameworks", f"keras_torch{suffix}", theirs, "per epoch", 2)
    _torch_against_tf(seen, "frameworks-tf32", "per epoch with TF32")
    words = {
        kind: f"{kind} against {kind}, pure_torch takes {_times(r)}" for kind, r in found.items()
    }
    if deciding := [words[kind] for kind, ratio in found.items() if ratio.verdict == "faster"]:
        return "reproduced", "; ".join(deciding)
    refuted = all(ratio and ratio.verdict in ("slower", "tied") for ratio in pairs.values())
    return "not_reproduced" if refuted else "inconclusive", "; ".join(words.values())


def _at_least(found: Finding, bar: float) -> ClaimVerdict:
    if found.low is not None and found.low >= bar:
        return "reproduced"
    return "not_reproduced" if found.high is not None and found.high < bar else "inconclusive"


def loader_bound(seen: Evidence) -> Judgement:
    sizes = {32: "batch-32", 128: "pipelines", 512: "batch-512"}
    found = {n: seen.ratio(run, PER_SAMPLE, PRELOAD, f"batch size {n}") for n, run in sizes.items()}
    if not (smallest := found[32]):
        return seen.missing()
    shares = [f"{max(0, 1 - 1 / r.ratio):.0%} at batch size {n}" for n, r in found.items() if r]
    reason = f"loading costs {', '.join(shares)}; at 32, per_sample takes {_times(smallest)}"
    return _at_least(smallest, 1 / 0.9), reason


def preload(seen: Evidence) -> Judgement:
    others, looks = PIPELINES[1:], len(PIPELINES) - 1
    training = {name: seen.ratio("pipelines", name, PRELOAD, "training", looks) for name in others}
    alone = [
        seen.ratio(
            "pipelines", name, PRELOAD, "loading alone", looks, ContenderResult.load_by_round
        )
        for name in others
    ]
    if not (per_sample := training[PER_SAMPLE]):
        return seen.missing()
    if winner := next((found for found in seen.findings if found.verdict == "faster"), None):
        return "not_reproduced", f"{winner.what}: {_times(winner)}"
    reason = f"under training, per_sample takes {_times(per_sample)} as preload"
    if per_sample.verdict == "tied":
        return "not_reproduced", reason
    if per_sample.verdict == "slower" and all(f.verdict != "inconclusive" for f in alone if f):
        return "reproduced", f"{reason}, and no pipeline loads faster"
    return "inconclusive", reason


def workers(seen: Evidence) -> Judgement:
    load = ContenderResult.load_by_round
    if not (alone := seen.ratio("pipelines", WORKERS, PER_SAMPLE, "loading alone", times=load)):
        return seen.missing()
    reason = f"with workers, loading alone takes {_times(alone)}"
    if training := seen.ratio("pipelines", WORKERS, PER_SAMPLE, "training"):
        reason += f", and training {_times(training)}"
    verdicts: dict[str, ClaimVerdict] = {"faster": "reproduced", "inconclusive": "inconclusive"}
    return verdicts.get(alone.verdict, "not_reproduced"), reason


def batch_sampler(seen: Evidence) -> Judgement:
    if not (found := seen.ratio("table", ROWS, BATCHES, "loading alone")):
        return seen.missing()
    return _at_least(found, 10), f"indexing rows takes {_times(found)} as indexing batches"


def mixed_precision(seen: Evidence) -> Judgement:
    full = _torch_against_tf(seen, "frameworks", "float32")
    half = _torch_against_tf(seen, "frameworks-16-bit", "float16")
    both = {k: (a, b) for k in PAIRS if (a := full[k]) and (b := half[k])}
    if not both:
        return seen.missing()
    words = {
        kind: f"{kind}, pure_torch takes {_times(a)} in float32 and {_times(b)} in float16"
        for kind, (a, b) in both.items()
    }
    for kind, (a, b) in both.items():
        if (a.verdict, b.verdict) == ("faster", "slower"):
            return "reproduced", words[kind]
    refuted = len(both) == len(PAIRS) and all(
        a.verdict in ("slower", "tied") or b.verdict in ("faster", "tied") for a, b in both.values()
    )
    return "not_reproduced" if refuted else "inconclusive", "; ".join(words.values())


@dataclass(frozen=True)
class Claim:
    text: str
    source: str
    rule: str
    judge: Callable[[Evidence], Judgement]
    #: The contenders that it needs in each experiment.
    needs: Mapping[str, tuple[str, ...]]
    made_for_gpu: bool = True
    needs_gpu: bool = False
    from_the_blog: bool = True


_SERIES = (
    'Ralph Moenchmeyer, "PyTorch / datasets / dataloader / data transfer to GPU" '
    "(machine-learning.anracom.com, 2025)"
)
CLAIMS = {
    "addendum": Claim(
        "Pure PyTorch can be faster overall than Keras on TensorFlow.",
        f"{_SERIES}, part I, addendum of 2025-03-24",
        "Reproduced if pure_torch is faster per epoch than keras_tf, stock against stock or tuned "
        "against tuned, with intervals widened for the two looks. Not reproduced if it is slower "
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
        "Reproduced if per_sample is slower than preload under training, no pipeline is faster, "
        "and each is slower or tied when loading alone. Not reproduced if any is faster, or "
        "per_sample is tied.",
        preload,
        {"pipelines": PIPELINES},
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
