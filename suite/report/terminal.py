"""Renders a page as plain text, 80 columns wide."""

import io
import shlex
import textwrap
from dataclasses import replace
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from suite.report.page import FOLDER, Command, Page, Section, Table
from suite.text import counted, printable

WIDTH = 80
#: With the line that names the results folder, a brief report fills at most 30.
BRIEF_LINES = 29


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(printable(text), WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _cell(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _table(table: Table, legend: dict[str, str]) -> str:
    """Render a table. `legend` collects the names that the page's tables have had to shorten."""
    rows = [[_cell(text) for text in row] for row in table.rows]
    widths = [max(map(cell_len, column)) for column in zip(table.headers, *rows, strict=True)]
    explained = len(legend)
    if sum(widths) + 2 * (len(widths) - 1) > WIDTH:
        # A name that is folded can be neither read nor copied, so long ones go under the table.
        for row in rows:
            for column in table.text_columns:
                if len(row[column]) > 20 and " " not in row[column]:
                    short = f"{row[column].partition(':')[0][:14]} [{len(legend) + 1}]"
                    row[column] = legend.setdefault(row[column], short)
    grid = Grid(box=None, pad_edge=False)
    for column, header in enumerate(table.headers):
        if column in table.text_columns:
            grid.add_column(Text(header), overflow="fold")
        else:
            grid.add_column(Text(header), justify="right", overflow="fold", no_wrap=True)
    for row in rows:
        grid.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=WIDTH, color_system=None, force_jupyter=False).print(grid)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    lines += [f"{short.split()[-1]} {name}" for name, short in list(legend.items())[explained:]]
    return "\n".join(lines)


def page_text(page: Page, folder: Path | None = None) -> str:
    def paragraph(text: str, indent: str = "") -> str:
        if not isinstance(text, Command):
            return wrap(text, indent)
        return printable(text.replace(FOLDER, shlex.quote(str(folder or FOLDER)), 1))

    hanging = "  " if len(page.answer) > 1 else ""
    blocks = [
        [wrap(text) for text in page.alerts],
        [wrap(page.subject)] if page.subject else [],
        [paragraph(text, hanging) for text in page.answer],
    ]
    legend: dict[str, str] = {}
    for section in page.sections:
        if not section.detail:
            table = [_table(section.table, legend)] if section.table else []
            blocks.append([wrap(section.title), *table, *map(paragraph, section.notes)])
    blocks.append([wrap(f"Note: {warning}") for warning in page.warnings + page.remarks])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def brief(page: Page) -> Page:
    """Keep the alerts, the answer, one table and the next steps, and the warnings that fit."""
    tables = [section for section in page.sections if section.table and not section.detail]
    sections = [
        *(Section(s.title, s.table) for s in sorted(tables, key=lambda s: not s.main)[:1]),
        *(section for section in page.sections if section.main and not section.table),
    ]
    shown = page
    for count in range(len(page.warnings), -1, -1):
        rest = len(page.warnings) - count
        more = [f"--verbose shows {counted(rest, 'further note')}."] if rest else []
        shown = replace(page, sections=sections, warnings=page.warnings[:count] + more, remarks=[])
        if len(page_text(shown).splitlines()) <= BRIEF_LINES:
            break
    return shown
