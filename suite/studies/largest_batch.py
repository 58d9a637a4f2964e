"""`run --batch-size max`: finds the largest batch that each contender has the memory for."""

import math

from suite.engine.memory import HOST_SHARE, SAFE_SHARE, try_batch
from suite.engine.record import with_stored_choices
from suite.errors import BadInput
from suite.plan import loader_data
from suite.plan.plan import Plan
from suite.plan.settings import Settings
from suite.results.command import flag
from suite.results.study import BatchSearch, Study
from suite.studies.recorder import Invocation, StudyRecorder
from suite.text import format_bytes
from suite.workers import limits

#: The search ends when a batch that is this many times as large as a fitting one does not fit.
_PRECISION = 1.05
#: A try is at most this many times as large as the largest that fitted.
_GROWTH = 8
#: Parity and the first try use this batch size.
_FIRST_SIZE = 16


def next_size(search: BatchSearch, aim_bytes: float | None, smallest: int) -> int | None:
    """Return the size to try next, or None at the end. Memory grows about linearly with it."""
    largest, too_large = search.largest, search.too_large
    if not largest:
        if not too_large:
            return _FIRST_SIZE
        return max(smallest, too_large.size // 4) if too_large.size > smallest else None
    least = max(largest.size + 1, int(_PRECISION * largest.size))
    if too_large and too_large.size <= least:
        return None
    guess = math.inf
    known = [(t.size, t.peak_bytes) for t in search.tries if t.peak_bytes]
    if aim_bytes and len(known) > 1:
        (a, at_a), (b, at_b) = sorted(known, key=lambda pair: abs(pair[1] - aim_bytes))[:2]
        if (slope := (at_b - at_a) / (b - a)) > 0:
            guess = 0.98 * (a + (aim_bytes - at_a) / slope)
    # After a few wrong guesses, bisection makes sure that the search ends soon.
    if too_large and (guess >= too_large.size or len(search.tries) > 8):
        guess = math.sqrt(largest.size * too_large.size)
    return max(least, int(min(guess, _GROWTH * largest.size)))


def _check(settings: Settings) -> None:
    for key in ("replicas", "nodes", "load_only", "epochs", "rounds", "max_minutes", "resolution"):
        if getattr(settings, key) != Settings.model_fields[key].default:
            raise BadInput(f"--batch-size max cannot obey {flag(key)}. Leave that out.")
    if loader_data.is_loader(settings):
        raise BadInput("--batch-size max makes its own batches. Give --data a file or a folder.")


def _limit_bytes(plan: Plan, earlier: int | None) -> int | None:
    given, free = plan.settings.memory_limit or earlier, limits.available_bytes()
    if plan.device.id == "mps":
        raise BadInput("An Apple GPU's memory cannot be capped, which --batch-size max needs.")
    if plan.device.id != "cpu":
        return given
    if given and given > HOST_SHARE * free:
        raise BadInput(
            f"A limit of {format_bytes(given)} could make this machine swap, because only "
            f"{format_bytes(free)} is free. Give --memory-limit {int(HOST_SHARE * free / 1e6)}MB "
            "or less."
        )
    return given or free // 2


def run(session: Invocation, settings: Settings) -> Study:
    engine = session.engine
    _check(settings)
    plan = engine.planner.plan(settings.replace(batch_size=_FIRST_SIZE))
    earlier = session.earlier.memory_limit_bytes if isinstance(session.earlier, Study) else None
    limit_bytes = _limit_bytes(plan, earlier)
    study = StudyRecorder(session, "largest_batch", plan)
    record = study.record
    record.memory_limit_bytes = limit_bytes
    if "parity" not in record.runs:
        record.runs["parity"] = engine.check(plan)
    checked = record.runs["parity"]
    plan = with_stored_choices(plan, checked)
    pairs = zip(plan.contenders, checked.contenders, strict=True)
    needs_two = any(layer.needs_two_samples for layer in plan.workload.model.footprints)
    smallest = 2 if needs_two and not plan.workload.inference else 1
    aim_bytes = SAFE_SHARE * limit_bytes if limit_bytes else plan.device.free_bytes
    for number, contender in enumerate(each for each, result in pairs if result.active):
        if number == len(record.batches):
            record.batches.append(BatchSearch(contender=contender.name))
        search = record.batches[number]
        while size := next_size(search, aim_bytes, smallest):
            engine.progress.step(f"{contender.name}: trying a batch of {size:,}")
            search.tries.append(try_batch(plan, contender, size, limit_bytes))
            study.save()
        search.complete = True
    return study.finish()
