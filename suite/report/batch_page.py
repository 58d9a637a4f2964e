"""The report of `--batch-size max`."""

from suite.report.page import Page, Section, Table, listed
from suite.report.subject import subject
from suite.results.study import Study
from suite.text import format_bytes


def fill_largest_batch(study: Study, page: Page) -> None:
    page.subject = subject(list(study.runs.values()), batches=False)
    limit = study.memory_limit_bytes
    within = f"Within {format_bytes(limit)}" if limit else "In the GPU's memory"
    searches = [search for search in study.batches if search.complete]
    found = [(search, largest) for search in searches if (largest := search.largest)]
    found.sort(key=lambda pair: -pair[1].size)
    if found:
        sizes = [f"{largest.size:,} for {search.contender}" for search, largest in found]
        page.answer.append(f"{within}, the largest batch is {listed(sizes)}.")
    page.answer += [
        f"{within}, no batch fits for {search.contender}: one of {failed.size} {failed.problem}."
        for search in searches
        if not search.largest and (failed := search.too_large)
    ]
    rows = [
        [
            search.contender,
            f"{largest.size:,}",
            format_bytes(largest.peak_bytes) if largest.peak_bytes else "-",
            f"{largest.size / largest.step_s:,.0f}" if largest.step_s else "-",
            f"{failed.size:,} {failed.problem}" if (failed := search.too_large) else "-",
        ]
        for search, largest in found
    ]
    headers = ["contender", "batch", "memory", "samples/s", "the next that was tried"]
    notes = [
        "The rates come from a few steps each, at different batch sizes, so they rank nothing. "
        "Parity was checked at the batch size below."
    ]
    if any(run.device == "cpu" for run in study.runs.values()):
        notes.append(
            "Unless a contender names malloc, it had the system's allocator, as your own script "
            "would. To time such a batch, add malloc=system, because a run's steady allocator can "
            "need twice the memory."
        )
    if limit:
        notes.insert(0, "A batch fits if it leaves 5% of the limit free, because peaks vary.")
    if rows:
        page.sections.append(Section("Largest batch", Table(headers, rows, (0, 4)), notes))
    tries = [
        [s.contender, f"{t.size:,}", t.problem or f"fits in {format_bytes(t.peak_bytes or 0)}"]
        for s in study.batches
        for t in s.tries
    ]
    table = Table(["contender", "batch", "outcome"], tries, (0, 2)).grouped()
    page.sections.append(Section("Every try", table, detail=True))
