"""Takes out of a page what could reveal private data: its folders, and notices that quote it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from suite.report.page import Page, counted
from suite.results.privacy import PATH_FLAGS
from suite.results.schema import Document

#: A path from a root or a home, as a framework's error message gives one. An interpreter's is
#: part of its contender's name.
_ROOTED = re.compile(r"(?<![^\s('\"])(?:~\w*|[A-Za-z]:)?[/\\][^\s'\",;)]*[^\s'\",;).:]")
#: The first release did not store which warnings quote the data. These did.
_QUOTING = re.compile(r"^(Skipped, as|The label|The index column) |, so it is not used\.$")


def without_private_parts(page: Page, documents: Sequence[Document]) -> Page:
    runs = [run for document in documents for run in document.all_runs().values()]
    quoting = {text for run in runs for text in run.workload.data.notices}
    quoting |= {text for run in runs for text in run.warnings if _QUOTING.search(text)}
    folders = {
        path[: -len(last)]
        for document in documents
        for key in PATH_FLAGS
        for path in _paths(document.flags.get(key))
        if (last := re.split(r"[/\\](?=.)", path)[-1]) != path
    }

    def shorten(text: str) -> str:
        for folder in sorted(folders, key=len, reverse=True):
            for spelling in (folder, folder.replace("'", "'\"'\"'"), repr(folder)[1:-1]):
                text = re.sub(rf"(?<![^\s(,'\"]){re.escape(spelling)}", "", text)
        return text

    def hide(texts: list[str]) -> list[str]:
        return [shorten(_ROOTED.sub("PATH", text)) for text in texts]

    warnings = [text for text in page.warnings if not text.endswith(tuple(quoting))]
    if left_out := len(page.warnings) - len(warnings):
        warnings.append(
            f"Left out, in case the data is private: {counted(left_out, 'notice')} about how it "
            "was read. The terminal's report has them all."
        )
    return replace(
        page, alerts=hide(page.alerts), warnings=hide(warnings), command=shorten(page.command)
    )


def _paths(value: object) -> list[str]:
    """A flag's value is a path, or a sweep's list of them."""
    if isinstance(value, list):
        return list(map(str, value))
    if not isinstance(value, str):
        return []
    return value.split(",") if re.search(r"\.(toml|keras),|,.*\.keras$", value) else [value]
