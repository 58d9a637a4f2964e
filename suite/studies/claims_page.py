"""The report of `claims`: each verdict, with its rule and evidence."""

from suite.report.page import Page, Section, Table, interval, ratio
from suite.results.study import Study


def fill(study: Study, page: Page) -> None:
    page.warnings.append(
        "A claim's intervals are widened for the pairs that its rule compares. A run's own table "
        "widens them for all of its pairs, so it can leave the same pair unsettled."
    )
    for claim in study.claims:
        page.answer.append(f"{claim.id}: {claim.verdict}, {claim.reason}.")
        rows = [
            [f.what, ratio(f.ratio), interval(f.low, f.high), f.verdict] for f in claim.evidence
        ]
        table = (
            Table(["times compared", "ratio", "95% interval", "verdict"], rows) if rows else None
        )
        notes = [f"Claim: {claim.claim}", f"Rule: {claim.rule}", f"Source: {claim.source}."]
        page.sections.append(
            Section(f"{claim.id}: {claim.verdict}", table, [*notes, claim.differences])
        )
