"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import textwrap
import time
from typing import Self

from rich.console import Console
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


class Progress(Listener):
    """Shows progress inside a `with` block. It never redraws while a trial is being timed."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, force_jupyter=False)
        self.live: Live | None = None
        self.warned: set[str] = set()
        self.shown_order: list[list[str]] = []
        self.shown_stage, self.shown_at = "", 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.live.stop()

    def step(self, text: str, spent_s: float = 0.0, left_s: float | None = None) -> None:
        if left_s is None:
            self._show(text, 0, "")
        else:
            self._show(text, spent_s / (spent_s + left_s), f"about {format_duration(left_s)} left")

    def stage(self, stage: Stage) -> None:
        now = time.monotonic()
        if sys.stderr.isatty() or stage.text != self.shown_stage or now > self.shown_at + _LINE_S:
            self.shown_stage, self.shown_at = stage.text, now
            share = stage.done / (stage.total or 1)
            self._show(stage.text, share, f"{share:.0%} done" if stage.done else "")

    def _show(self, text: str, share: float, detail: str) -> None:
        text = printable(self.prefix + text)
        if not sys.stderr.isatty():
            print(f"{text} ({detail})" if detail else text, file=sys.stderr, flush=True)
            return
        if self.live is None:
            self.live = Live(console=self.console, auto_refresh=False, transient=True)
            self.live.start()
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(1, share, width=20), Text(detail), Text(text))
        self.live.update(row, refresh=True)

    def round_done(self, results: Results) -> None:
        """Show the provisional order once there is one, and again whenever it changes."""
        order = [[c.name for c in part.ranking()] for part in results.answers().values()]
        if order != self.shown_order and len(results.ranking()) > 1:
            self.shown_order = order
            text = textwrap.fill(printable(self.prefix + provisional(results)), 80)
            print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        if text not in self.warned:
            self.warned.add(text)
            print(textwrap.fill(f"Note: {printable(text)}", 80), file=sys.stderr, flush=True)
