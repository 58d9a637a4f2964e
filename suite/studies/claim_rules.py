"""The rule that turns measurements into each claim's verdict."""

from suite.report.page import interval, ratio
from suite.results.schema import ContenderResult
from suite.results.study import ClaimVerdict, Finding
from suite.studies.claim_evidence import Evidence, Judgement
from suite.studies.claim_roles import (
    BATCHES,
    KINDS,
    PER_SAMPLE,
    PIPELINES,
    PRELOAD,
    ROWS,
    TUNED_PIPELINES,
    WORKERS,
    framework,
)

JOB_EPOCHS = 10


def _times(found: Finding) -> str:
    return f"{ratio(found.ratio)} times as long (95% interval {interval(found.low, found.high)})"


def _whole_job(contender: ContenderResult) -> dict[int, float]:
    return {
        trial.round: trial.job_s(JOB_EPOCHS) for trial in contender.trials if trial.started_alone
    }


def _torch_against_tf(seen: Evidence, run: str, what: str) -> dict[str, Finding | None]:
    return {
        kind: seen.ratio(
            run, framework("pure_torch", kind), framework("keras_tf", kind), what, looks=2
        )
        for kind in KINDS
    }


def addendum(seen: Evidence) -> Judgement:
    pairs = _torch_against_tf(seen, "frameworks", "per epoch")
    found = {kind: pair for kind, pair in pairs.items() if pair}
    if not found:
        return seen.missing()
    for kind in KINDS:
        ours, theirs = framework("pure_torch", kind), framework("keras_tf", kind)
        seen.ratio(
            "frameworks", ours, theirs, f"projected job of {JOB_EPOCHS} epochs", 2, _whole_job
        )
        seen.ratio("frameworks", framework("keras_torch", kind), theirs, "per epoch", 2)
    _torch_against_tf(seen, "frameworks-tf32", "per epoch with TF32")
    words = {
        kind: f"{kind} against {kind}, pure_torch takes {_times(r)}" for kind, r in found.items()
    }
    if deciding := [words[kind] for kind, pair in found.items() if pair.verdict == "faster"]:
        return "reproduced", "; ".join(deciding)
    refuted = all(pair and pair.verdict in ("slower", "tied") for pair in pairs.values())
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
    reason = f"at batch size 32, per_sample takes {_times(smallest)} as preload"
    return _at_least(smallest, 1 / 0.9), reason


def preload(seen: Evidence) -> Judgement:
    """A slow step hides what a fast pipeline costs, so the tuned step is judged too."""
    steps = {"stock": ("pipelines", PIPELINES), "tuned": ("pipelines-tuned", TUNED_PIPELINES)}
    looks, load = len(PIPELINES) - 1, ContenderResult.load_by_round
    training = {
        kind: [seen.ratio(run, role, roles[0], "training", 2 * looks) for role in roles[1:]]
        for kind, (run, roles) in steps.items()
    }
    alone = [
        seen.ratio("pipelines", role, PRELOAD, "loading alone", looks, load)
        for role in PIPELINES[1:]
    ]
    place = PIPELINES.index(PER_SAMPLE) - 1
    per_sample = {kind: found for kind in KINDS if (found := training[kind][place])}
    if not per_sample:
        return seen.missing()
    if winner := next((found for found in seen.findings if found.verdict == "faster"), None):
        return "not_reproduced", f"{winner.what}: {_times(winner)}"
    reason = "; ".join(
        f"under the {kind} step, per_sample takes {_times(found)} as preload"
        for kind, found in per_sample.items()
    )
    verdicts = [found.verdict for found in per_sample.values()]
    if verdicts == ["tied"] * len(KINDS):
        return "not_reproduced", reason
    if not all([*training["stock"], *training["tuned"], *alone]):
        verdict, why = seen.missing()
        return verdict, f"{reason}, but not every pipeline was timed ({why})"
    if "slower" in verdicts and all(found.verdict != "inconclusive" for found in alone if found):
        return "reproduced", f"{reason}, and no pipeline is shown to be faster"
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
    both = {k: (a, b) for k in KINDS if (a := full[k]) and (b := half[k])}
    if not both:
        return seen.missing()
    words = {
        kind: f"{kind}, pure_torch takes {_times(a)} in float32 and {_times(b)} in float16"
        for kind, (a, b) in both.items()
    }
    for kind, (a, b) in both.items():
        if (a.verdict, b.verdict) == ("faster", "slower"):
            return "reproduced", words[kind]
    refuted = len(both) == len(KINDS) and all(
        a.verdict in ("slower", "tied") or b.verdict in ("faster", "tied") for a, b in both.values()
    )
    return "not_reproduced" if refuted else "inconclusive", "; ".join(words.values())
