"""The answer about the user's own script: what it takes, what it could take, and what to do."""

import statistics

from suite.contract.registry import implementation
from suite.report.page import FOLDER, Command, percent, ratio_cells, seconds
from suite.results.schema import Comparison, ContenderResult, Results
from suite.text import counted

#: A smaller share of the step's time is no reason to change one's framework.
_WORTH_MOVING = 0.1
AFTER_A_QUICK_LOOK = "run it without --quick, for a checked answer with speed-ups."


def decision(results: Results) -> list[str]:
    """Return nothing unless the script, as it is, has a time."""
    ranked = {contender.name: contender for contender in results.ranking()}
    if not (results.script and (plain := ranked.get(f"{results.script.implementation}:script"))):
        return []
    tuned = next((c for c in ranked.values() if c.choice and c.stock_name == plain.name), None)
    backends = [c for c in ranked.values() if c.name.endswith(":script") and c is not plain]
    lines = [_as_it_is(results, plain)]
    lines += [f"With our speed-ups it {_takes(results, tuned, plain)}."] if tuned else []
    for each in backends[:1]:
        lines.append(
            f"Unedited on its best other backend, {each.implementation}, it "
            f"{_takes(results, each, plain)}."
        )
    better = [c for c in (tuned, *backends) if c and _is_faster(results, c, plain)]
    best = min(better, key=lambda contender: contender.seconds, default=None)
    other, move = _other_framework(results, plain, best or plain)
    if results.quick:
        return [*lines, *other, f"What to do: {AFTER_A_QUICK_LOOK}"]
    action, *command = _action(results, best)
    return [*lines, *other, f"What to do: {action}{move}", *command]


def _step_s(results: Results, contender: ContenderResult) -> float:
    return contender.seconds * results.workload.batch_size / results.workload.data.samples


def _as_it_is(results: Results, plain: ContenderResult) -> str:
    step_s = _step_s(results, plain)
    loading, training, rest = (
        statistics.fmean(trial.phases.get(phase, 0) for trial in plain.trials)
        for phase in ("loading", "training", "rest")
    )
    split = f"{percent(training)} training with any loading, and {percent(rest)} the rest"
    if loading:
        split = (
            f"{percent(loading)} loading, {percent(training)} training, {percent(rest)} the rest"
        )
    text = f"Your script takes {seconds(step_s)} a step: {split}."
    if not (results.script and (steps := results.script.epoch_steps)):
        return text
    text += f" Its epoch of {counted(steps, 'step')} should take {seconds(steps * step_s)}"
    is_whole = not results.workload.data.samples % (steps * results.workload.batch_size)
    return text + ("." if is_whole else ", besides what it does between epochs.")


def _is_faster(results: Results, a: ContenderResult, b: ContenderResult) -> bool:
    return getattr(results.comparison(a.name, b.name), "verdict", None) == "faster"


def _speed(pair: Comparison | None) -> str:
    if not (pair and pair.low):
        return "which needs more rounds to be compared"
    times, bounds = ratio_cells(pair.flipped())
    if pair.verdict in ("faster", "slower"):
        return f"which is {times} times as fast (95% interval {bounds})"
    return f"which is not shown to differ ({bounds} times as fast)"


def _takes(results: Results, contender: ContenderResult, against: ContenderResult) -> str:
    pair = results.comparison(contender.name, against.name)
    return f"takes {seconds(_step_s(results, contender))}, {_speed(pair)}"


def _other_framework(
    results: Results, plain: ContenderResult, fastest: ContenderResult
) -> tuple[list[str], str]:
    """Return the sentence about the lifted step, and any advice to move."""
    assert results.script
    steps = [c for c in results.ranking() if not c.options.get("script")]
    own = next((c for c in steps if c.implementation == plain.implementation), None)
    if not (own and (others := [c for c in steps if c.implementation != plain.implementation])):
        absent = (c.reason for c in results.contenders if not (c.options.get("script") or c.ranked))
        why = results.script.problem or next(filter(None, absent), None)
        return [f"No other framework is compared: {why.rstrip('.')}."] if why else [], ""
    best, state = others[0], "at its best" if "tuned" in own.name else "as written"
    text = (
        f"The training step alone takes {seconds(_step_s(results, own))} in "
        f"{own.implementation} {state}. In the best other framework, {best.implementation}, it "
        f"{_takes(results, best, own)}."
    )
    # The script may take speed-ups that its lifted step cannot.
    saved_s = min(_step_s(results, own), _step_s(results, fastest)) - _step_s(results, best)
    if not _is_faster(results, best, own):
        return [text], " Rewriting it is not shown to gain more."
    if saved_s < _WORTH_MOVING * _step_s(results, fastest):
        return [text], f" Moving to {best.implementation} would save under a tenth of your time."
    apis = {implementation(each.implementation).api for each in (best, own)}
    start = f", starting from {best.script}" if best.script else ""
    how = "Rewriting it for" if len(apis) > 1 else "Tuning it on"
    return [text], f" {how} {best.implementation}{start} could save {seconds(saved_s)} a step more."


def _action(results: Results, best: ContenderResult | None) -> list[str]:
    """Return the advice, and any command that goes with it."""
    if not best:
        return ["keep your script as it is, since nothing is shown to speed it up."]
    if not best.choice:
        backend = implementation(best.implementation).environment(best.options, results.device)
        return [f"run it with KERAS_BACKEND={backend['KERAS_BACKEND']}."]
    if not (given := results.flags.get("script")):
        return [f"import {best.script} from the results folder before you call your function."]
    return ["train with the command below.", Command(f"python {FOLDER}/{best.script} {given}")]
