"""What a reader must know beside a run's answer: alerts come before it, and notes after."""

import statistics

from suite.contract.allocator import steady_environment
from suite.report import tuning
from suite.report.page import listed, percent, seconds
from suite.results.schema import ContenderResult, Results
from suite.text import counted

#: A contender gets a note if its mean epoch is this many times its median one.
_UNEVEN = 1.1
_STATUS_WORDS = {
    "failed": "failed and is not ranked",
    "parity_failed": "failed parity and is not ranked",
    "unavailable": "is unavailable",
    "ok": "is timed although it failed parity",
}
_NO_CAUSE = "no cause was recorded"
_DISTURBANCES = {"busy": "other programs kept the machine busy", "paused": "the run was paused"}


def alerts(results: Results, mention_partial: bool = True, answer: str = "") -> list[str]:
    """Return what a reader must know before believing the answer, and is not in it."""
    texts = [f"GPU UNUSED: {results.unused_gpu}"] if results.unused_gpu else []
    if results.quick:
        texts.append(
            "ROUGH: a quick look races no options and skips parity, so these contenders are not "
            "at their best, and not proven to do the same work."
        )
    elif results.unproven:
        why = "parity failed, and --unchecked lets the ranking stand"
        texts.append(
            f"UNCHECKED: {'parity was skipped' if results.skip_parity else why}. These contenders "
            "are not proven equal, so they may do different work."
        )
    if results.unpaired:
        texts.append(
            f"COMPARABLE: {results.unpaired}. The two models agree in the layers that were paired "
            "before it, and in their parameters, arithmetic and random draws. It is not shown that "
            "they compute the same values. Each is held against a float64 run of its own."
        )
    if mention_partial and not results.complete:
        texts.append("PARTIAL: this run did not finish. Continue it with --resume.")
    for cause, words in _DISTURBANCES.items():
        trials = (trial for contender in results.contenders for trial in contender.trials)
        if rounds := {trial.round for trial in trials if trial.disturbed == cause}:
            if results.device != "cpu":
                words = words.replace("machine", "machine or its GPU")
            texts.append(
                f"DISTURBED: {words} during {counted(len(rounds), 'round')} that the run had to "
                "keep. That can favour one framework, so run again on an idle machine."
            )
    if names := [c.name for c in results.ranking() if any(None in t.loss for t in c.trials)]:
        texts.append(
            f"DIVERGED: the loss of {listed(names)} is not finite, which can change the speed. Run "
            "again with a lower --learning-rate."
        )
    texts += tuning.alerts(results)
    for contender in results.contenders:
        if contender.status != "ok" or contender.reason:
            reason = (contender.reason or _NO_CAUSE).rstrip(".")
            if contender.status != "unavailable" or reason not in answer:
                texts.append(f"{contender.name} {_STATUS_WORDS[contender.status]}: {reason}.")
        if contender.gave_up and contender.status == "ok":
            texts.append(
                f"{contender.name} failed after {counted(len(contender.trials), 'good trial')}, "
                f"on which it is ranked: {_last_failure(contender)}. --resume tries it again."
            )
    return texts


def notes(results: Results) -> list[str]:
    """Return what is unusual about this run."""
    texts = list(results.warnings)
    if count := results.workload.data.notices_left_out:
        texts.append(
            f"Left out, because they can quote private data: {counted(count, 'notice')} about how "
            "it was read. `epochbench data` shows such notices."
        )
    if results.redone:
        causes = [
            f"{results.redone.count(cause)} because {words}"
            for cause, words in _DISTURBANCES.items()
            if cause in results.redone
        ]
        count = len(results.redone)
        were = "was" if count == 1 else "were"
        texts.append(f"{counted(count, 'round')} {were} thrown away: {listed(causes)}.")
    for contender in results.contenders:
        if contender.failures and contender.active:
            texts.append(
                f"{contender.name} had {counted(len(contender.failures), 'failed trial')} and "
                f"was tried again. The last cause: {_last_failure(contender)}."
            )
        if contender.ranked:
            epochs = [epoch_s for trial in contender.trials for epoch_s in trial.epoch_s]
            mean_s, median_s = statistics.fmean(epochs), statistics.median(epochs)
            if mean_s > _UNEVEN * median_s:
                texts.append(
                    f"{contender.name}'s epochs are uneven: their mean is "
                    f"{percent(mean_s / median_s - 1)} above their median of {seconds(median_s)}, "
                    f"and the longest took {seconds(max(epochs))}. A long job follows the mean."
                )
    return texts


def remarks(results: Results) -> list[str]:
    """Return what holds for most runs of its kind."""
    texts = list(results.remarks)
    if results.tf32_disabled:
        texts.append(
            "TF32 is off in every contender. On GPUs that have it, TensorFlow and JAX use it by "
            "default, and torch does in convolutions. To allow it in all, give --precision tf32."
        )
    timed = [contender for contender in results.contenders if contender.trials]
    system = [c.name for c in timed if c.options.get("malloc") == "system"]
    if any(c.options.get("malloc") == "keep" for c in timed):
        setting = " ".join(map("=".join, steady_environment().items()))
        texts.append(
            f"glibc's allocator was held steady{' unless noted' if system else ''}, because the "
            "state of the heap can cost a process half of its time. For the same in your own "
            f"runs, set {setting}"
        )
    if system:
        who = "Every contender" if len(system) == len(timed) else listed(system)
        texts.append(f"{who} ran with the system's allocator as it comes.")
    return texts


def _last_failure(contender: ContenderResult) -> str:
    return contender.failures[-1].rstrip(".") if contender.failures else _NO_CAUSE
