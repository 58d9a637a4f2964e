"""What a reader must know beside a run's answer: alerts come before it, and notes after."""

import statistics

from suite.contract.allocator import steady_environment
from suite.report.page import counted, listed, percent, seconds
from suite.results.schema import ContenderResult, Results

#: A mean epoch this far above the median one gets a note.
_UNEVEN = 1.1
_VERBS = {
    "failed": "failed and is not ranked",
    "parity_failed": "failed parity and is not ranked",
    "unavailable": "is unavailable",
    "ok": "is timed although it failed parity",
}
_CAUSES = {"busy": "other programs kept the machine busy", "paused": "the run was paused"}


def alerts(results: Results, partial: bool = True) -> list[str]:
    """`partial` says whether to mention that the run did not finish."""
    found = [f"GPU UNUSED: {results.unused_gpu}"] if results.unused_gpu else []
    if results.unproven:
        why = "parity failed, and --unchecked lets the ranking stand"
        found.append(
            f"UNCHECKED: {'parity was skipped' if results.skip_parity else why}. These contenders "
            "are not proven equal, so they may do different work."
        )
    if results.unpaired:
        found.append(
            f"COMPARABLE: {results.unpaired}. The two models agree in the layers that were paired "
            "before it, and in their parameters, arithmetic and random draws. It is not shown that "
            "they compute the same values. Each is held against a float64 run of its own."
        )
    if partial and not results.complete:
        found.append("PARTIAL: this run did not finish. Continue it with --resume.")
    for cause, words in _CAUSES.items():
        trials = (trial for contender in results.contenders for trial in contender.trials)
        if rounds := {trial.round for trial in trials if trial.disturbed == cause}:
            where = (
                words if results.device == "cpu" else words.replace("machine", "machine or its GPU")
            )
            found.append(
                f"DISTURBED: {where} during {counted(len(rounds), 'round')} that the run had to "
                "keep. That can favour one framework, so run again on an idle machine."
            )
    if names := [c.name for c in results.ranking() if any(None in t.loss for t in c.trials)]:
        found.append(
            f"DIVERGED: the loss of {listed(names)} is not finite, which can change the speed. Run "
            "again with a lower --learning-rate."
        )
    for contender in results.contenders:
        if contender.status != "ok" or contender.reason:
            reason = (contender.reason or "no cause was recorded").rstrip(".")
            found.append(f"{contender.name} {_VERBS[contender.status]}: {reason}.")
        if contender.gave_up and contender.status == "ok":
            found.append(
                f"{contender.name} failed after {counted(len(contender.trials), 'good trial')}, "
                f"on which it is ranked: {_last_failure(contender)}. --resume tries it again."
            )
    return found


def notes(results: Results) -> list[str]:
    """Those that follow from the trials. The run's stored warnings come in addition."""
    found = []
    if count := results.workload.data.notices_left_out:
        found.append(
            f"Left out, because they can quote private data: {counted(count, 'notice')} about how "
            "it was read. `epochbench data` shows such notices."
        )
    if results.workload.precision == "float32" and results.device.startswith("cuda"):
        found.append(
            "TF32 is off in every contender. On GPUs that have it, TensorFlow and JAX use it by "
            "default, and torch does in convolutions. To allow it in all, give --precision tf32."
        )
    if results.redone:
        causes = [
            f"{results.redone.count(cause)} because {words}"
            for cause, words in _CAUSES.items()
            if cause in results.redone
        ]
        count = len(results.redone)
        were = "was" if count == 1 else "were"
        found.append(f"{counted(count, 'round')} {were} thrown away: {listed(causes)}.")
    for contender in results.contenders:
        if contender.failures and contender.active:
            found.append(
                f"{contender.name} had {counted(len(contender.failures), 'failed trial')} and "
                f"was tried again. The last cause: {_last_failure(contender)}."
            )
        epochs = [epoch_s for trial in contender.trials for epoch_s in trial.epoch_s]
        if contender.ranked:
            mean_s, median_s = statistics.fmean(epochs), statistics.median(epochs)
            if mean_s > _UNEVEN * median_s:
                found.append(
                    f"{contender.name}'s epochs are uneven: their mean is "
                    f"{percent(mean_s / median_s - 1)} above their median of {seconds(median_s)}, "
                    f"and the longest took {seconds(max(epochs))}. A long job follows the mean."
                )
    return found + _allocators(results)


def _allocators(results: Results) -> list[str]:
    timed, found = [contender for contender in results.contenders if contender.trials], []
    own = [contender.name for contender in timed if contender.options.get("malloc") == "system"]
    if any(contender.options.get("malloc") == "keep" for contender in timed):
        setting = " ".join(map("=".join, steady_environment().items()))
        found.append(
            f"glibc's allocator was held steady{' unless noted' if own else ''}, because the state "
            "of the heap can cost a process a quarter of its time. For the same in your own runs, "
            f"set {setting}"
        )
    if own:
        who = "Every contender" if len(own) == len(timed) else listed(own)
        found.append(f"{who} ran with the system's allocator as it comes.")
    return found


def _last_failure(contender: ContenderResult) -> str:
    return [*contender.failures[-1:], "no cause was recorded"][0].rstrip(".")
