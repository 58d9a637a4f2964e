"""The report of what changed between two runs."""

from suite.report import answer
from suite.report.page import Page, Section, Table, seconds
from suite.results.change import Changes
from suite.results.schema import Document


def alerts(old: Document, new: Document) -> list[str]:
    return [
        f"{side}: {alert}"
        for side, document in (("Old", old), ("New", new))
        for results in document.all_runs().values()
        for alert in answer.alerts(results)
    ]


def change_page(found: Changes) -> Page:
    sentences = [
        f"{change.contender} got {change.verdict}: {change.words()[0]} an epoch (95% interval "
        f"{change.words()[1]})."
        for change in found.changes
        if change.verdict in ("faster", "slower")
    ]
    sentences += [f"{name} is missing from the new run." for name in found.missing]
    rows = [
        [c.contender, seconds(c.old_s), seconds(c.new_s), *c.words(), c.verdict]
        for c in found.changes
    ]
    table = Table(["contender", "old", "new", "change", "95% interval", "new is"], rows)
    differences = found.differences or ["Nothing in the versions, the options or the machine."]
    return Page(
        [*(f"FAILED: {failure}" for failure in found.failures), *found.alerts],
        sentences or ["No contender changed by more than the runs' noise."],
        [Section("Epoch time", table), Section("What differs, old against new", notes=differences)],
        found.warnings,
    )
