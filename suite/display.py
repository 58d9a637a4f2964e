"""Results as `suite.run` and `suite.load` give them: they print, and show in a notebook."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from pydantic import Field

from suite.report.rows import COLUMNS, epoch_rows
from suite.report.terminal import page_text
from suite.results.schema import Document, Results
from suite.results.sharing import shareable
from suite.results.study import Study
from suite.studies.pages import page_of

if TYPE_CHECKING:
    import pandas as pd


def as_text(document: Document) -> str:
    return page_text(page_of(document))


def as_html(document: Document) -> str:
    from suite.report.html import render  # It imports matplotlib, which is slow.

    document = shareable(document)
    return render(page_of(document), document)


class Shown(Document):
    def __str__(self) -> str:
        return as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's leave each other alone."""
        content = html.escape(as_html(self))
        style = "width:100%;height:42em;border:0"
        return f'<iframe sandbox srcdoc="{content}" style="{style}"></iframe>'

    def to_dataframe(self) -> pd.DataFrame:
        """One row for each timed epoch, with the columns of `report --csv`."""
        import pandas as pd

        return pd.DataFrame(epoch_rows(self), columns=COLUMNS)


class ShownResults(Shown, Results):
    pass


class ShownStudy(Shown, Study):
    runs: dict[str, ShownResults] = Field(default_factory=dict)  # type: ignore[assignment]


def shown(document: Results | Study) -> ShownResults | ShownStudy:
    kind = ShownStudy if isinstance(document, Study) else ShownResults
    return kind.model_validate(document.model_dump())
