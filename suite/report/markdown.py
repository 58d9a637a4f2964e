"""Renders a page as Markdown, for an issue tracker or a blog post."""

import html
import re

from suite.report.page import Page, Table
from suite.text import printable

# An underscore inside a word is plain text already.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?=.)|(?<=^\d)[.)](?= )")


def escape(text: str) -> str:
    one_line = printable(text).replace("\n", " ")
    return html.escape(_MARKUP.sub(r"\\\g<0>", one_line), quote=False)


def _table(table: Table) -> str:
    rule = ["---" if n in table.text_columns else "---:" for n in range(len(table.headers))]
    headers, *rows = ([escape(cell) for cell in row] for row in [table.headers, *table.rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, rule, *rows])


def page_markdown(page: Page) -> str:
    blocks = [f"> {escape(alert)}" for alert in page.alerts]
    blocks += [escape(page.subject)] if page.subject else []
    blocks += [f"**{escape(sentence)}**" for sentence in page.answer]
    for section in page.sections:
        body = ([_table(section.table)] if section.table else []) + list(map(escape, section.notes))
        if section.detail:
            summary = f"<details><summary>{html.escape(section.title)}</summary>"
            blocks += [summary, *body, "</details>"]
        else:
            blocks += [f"### {escape(section.title)}", *body]
    if warnings := page.warnings + page.remarks:
        blocks += ["### Warnings", "\n".join(f"- {escape(text)}" for text in warnings)]
    if page.command:
        blocks += ["To repeat it:", "    " + printable(page.command).replace("\n", "\n    ")]
    return "\n\n".join(blocks) + "\n"
