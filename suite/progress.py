"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import textwrap

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from suite.engine.listener import Listener
from suite.text import format_duration, printable


class Progress(Listener):
    """Redraws only between trials, so that it takes nothing from the worker."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, force_jupyter=False)
        self.live: Live | None = None
        self.warned: set[str] = set()

    def step(self, text: str, spent_s: float = 0.0, left_s: float | None = None) -> None:
        text = printable(self.prefix + text)
        left = "" if left_s is None else f"about {format_duration(left_s)} left"
        if not sys.stderr.isatty():
            print(f"{text} ({left})" if left else text, file=sys.stderr, flush=True)
            return
        if self.live is None:
            self.live = Live(console=self.console, auto_refresh=False, transient=True)
            self.live.start()
        row = Table.grid(padding=(0, 1))
        done = 0 if left_s is None else spent_s / (spent_s + left_s)
        row.add_row(ProgressBar(1, done, width=20), Text(left), Text(text))
        self.live.update(row, refresh=True)

    def warn(self, text: str) -> None:
        if text not in self.warned:
            self.warned.add(text)
            print(textwrap.fill(f"Note: {printable(text)}", 80), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self.live:
            self.live.stop()
            self.live = None
