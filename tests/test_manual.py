"""The README and the manual say what the product does, and stay short."""

import re
import tomllib
from pathlib import Path

import pytest

import suite

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))


@pytest.mark.parametrize(
    ("page", "fixtures"),
    [
        ("README.md", ["results-v1-script", "results-v1-tuned"]),
        ("docs/report.md", ["results-v1-tuned", "study-explain-v1"]),
        ("docs/commands.md", ["results-v1-inference", "study-largest-batch-v1"]),
        ("docs/claims.md", ["study-claims-v1-grid"]),
    ],
)
def test_its_examples_are_what_the_product_prints(page, fixtures):
    printed = "".join(str(suite.load(ROOT / f"tests/fixtures/{name}.json")) for name in fixtures)
    blocks = re.findall(r"```text\n(.*?)\n```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks and not [block for block in blocks if block not in printed]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *MANUAL]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                file,
                anchor,
            )


def test_it_is_short_and_the_readme_lists_every_page():
    assert len(MANUAL) <= 16 and sum(len(page.read_text().split()) for page in MANUAL) <= 18_000
    assert all(f"docs/{page.name}" in (ROOT / "README.md").read_text() for page in MANUAL)


def test_the_changelog_begins_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == version
