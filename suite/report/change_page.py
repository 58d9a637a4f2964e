"""The report of what changed between two runs."""

from suite.report import caveats
from suite.report.page import Page, Section, Table, seconds
from suite.results.change import Change, Changes
from suite.results.schema import Document


def alerts(old: Document, new: Document) -> list[str]:
    return [
        f"{side}: {alert}"
        for side, document in (("Old", old), ("New", new))
        for results in document.all_runs().values()
        for alert in caveats.alerts(results)
    ]


def _sentence(change: Change) -> str:
    name = change.contender
    size, bounds = change.as_percentages()
    if change.verdict in ("faster", "slower"):
        return f"{name} got {change.verdict}: {size} an epoch (95% interval {bounds})."
    if change.verdict == "tied":
        return f"{name} changed little, if at all (95% interval {bounds})."
    if change.low is None:
        return (
            f"Whether {name} changed is open: it measured {size}, but one round gives no interval."
        )
    return f"Whether {name} changed is open: it measured {size} (95% interval {bounds})."


def change_page(changes: Changes) -> Page:
    sentences = [_sentence(change) for change in changes.changes]
    sentences = sentences or ["Nothing was compared: no contender is ranked in both runs."]
    sentences += [f"{name} is not ranked in the new run." for name in changes.missing]
    rows = [
        [c.contender, seconds(c.old_s), seconds(c.new_s), *c.as_percentages(), c.verdict]
        for c in changes.changes
    ]
    table = Table(["contender", "old", "new", "change", "95% interval", "new is"], rows)
    differences = changes.differences or ["Nothing that was compared differs."]
    return Page(
        [*(f"FAILED: {failure}" for failure in changes.failures), *changes.alerts],
        sentences,
        [Section("Epoch time", table), Section("What differs, old against new", notes=differences)],
        changes.warnings,
    )
