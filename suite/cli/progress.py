"""Progress on standard error: one live display on a terminal, and plain lines elsewhere."""

import sys
import textwrap
import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from suite.report.answer import provisional
from suite.results.schema import Results
from suite.text import format_duration, printable
from suite.workers.events import Stage
from suite.workers.listener import Listener

#: Without a terminal, a stage that goes on gets a new line this often.
_LINE_S = 10
_LATEST_NOTES = 5


class Progress(Listener):
    """Shows progress inside a `with` block. It never redraws while a trial is being timed."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, force_jupyter=False)
        self.live: Live | None = None
        self.started = time.monotonic()
        #: When the present run should end, and when the whole study.
        self.run_ends = self.study_ends = 0.0
        self.notes: list[str] = []
        self.doing = self.times = ""
        self.shown_order: list[list[str]] = []
        self.shown_stage, self.shown_at = "", 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.live.stop()

    def expect(self, left_s: float) -> None:
        self.study_ends = time.monotonic() + left_s

    def step(self, text: str, left_s: float | None = None) -> None:
        if left_s is not None:
            self.run_ends = time.monotonic() + left_s
        self.doing = self.prefix + text
        self._show(self.doing if left_s is None else f"{self.doing} ({self._time_left()})")

    def stage(self, stage: Stage) -> None:
        now, share = time.monotonic(), stage.done / (stage.total or 1)
        if sys.stderr.isatty() or stage.text != self.shown_stage or now > self.shown_at + _LINE_S:
            self.shown_stage, self.shown_at = stage.text, now
            self.doing = self.prefix + stage.text + (f" ({share:.0%} done)" if stage.done else "")
            self._show(self.doing)

    def round_done(self, results: Results) -> None:
        """Without a terminal, the provisional times get a line only when their order changes."""
        if len(results.ranking()) < 2:
            return
        self.times = self.prefix + provisional(results)
        order = [[c.name for c in part.ranking()] for part in results.answers().values()]
        if order != self.shown_order or sys.stderr.isatty():
            self.shown_order = order
            self._show(textwrap.fill(self.times, 80))

    def warn(self, text: str) -> None:
        if (note := f"Note: {text}") not in self.notes:
            self.notes.append(note)
            self._show(textwrap.fill(note, 80))

    def _left_s(self) -> float:
        return max(0.0, max(self.run_ends, self.study_ends) - time.monotonic())

    def _time_left(self) -> str:
        if left_s := self._left_s():
            return f"about {format_duration(left_s)} left"
        return f"{format_duration(time.monotonic() - self.started)} so far"

    def _show(self, news: str) -> None:
        """Redraw the display, which is erased at the end, or else print what is new."""
        if not sys.stderr.isatty():
            print(printable(news), file=sys.stderr, flush=True)
            return
        if self.live is None:
            self.live = Live(console=self.console, auto_refresh=False, transient=True)
            self.live.start()
        spent_s, left_s = time.monotonic() - self.started, self._left_s()
        bar = ProgressBar(spent_s + left_s, spent_s if left_s else 0, width=20)
        row = Table.grid(padding=(0, 1))
        row.add_row(bar, Text(self._time_left()), Text(printable(self.doing)))
        texts = filter(None, [*self.notes[-_LATEST_NOTES:], self.times])
        self.live.update(Group(*(Text(printable(text)) for text in texts), row), refresh=True)
