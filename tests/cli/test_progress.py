"""What a terminal shows while a command runs."""

import io
import sys

from rich.console import Console

from suite.cli.progress import Progress
from suite.workers.events import Stage
from tests.fake_results import results, steady


class Terminal(io.StringIO):
    def isatty(self):
        return True


def display(progress):
    Console(file=(text := io.StringIO()), width=200).print(progress.live.renderable)
    return " ".join(text.getvalue().split())


def test_a_terminal_has_one_display_with_the_time_left(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with Progress() as progress:
        progress.step("preparing", 300)
        progress.warn("The [b]label[/b] was \x1b[31mguessed.")
        progress.round_done(results({"a": steady(1), "b": steady(2)}))
        progress.stage(Stage("parity of a", 1, 4))
        text = display(progress)
        assert "about 5 min left parity of a (25% done)" in text and "Provisional" in text
        assert "[b]label[/b]" in text and "\x1b[31m" not in terminal.getvalue()
        progress.expect(1200)
        progress.step("round 2", 10)
        assert "about 20 min left round 2" in display(progress)
    assert terminal.getvalue().endswith("\x1b[1A\x1b[2K"), "it is erased before the report"


def test_a_log_gets_each_note_and_each_order_once(capsys):
    progress = Progress()
    for _ in range(2):
        progress.warn("Once.")
        progress.round_done(results({"a": steady(1), "b": steady(2)}))
    progress.step("round 3", 60)
    log = capsys.readouterr().err
    assert log.count("Once.") == log.count("Provisional") == 1
    assert log.endswith("round 3 (about 60 s left)\n")
