"""The command line. It parses arguments, shows progress, prints and chooses the exit status."""

import shlex
import sys


def main() -> None:
    from suite.cli.commands import app
    from suite.cli.exits import run_command

    given = sys.argv[1:]
    if given and given[0].endswith((".py", ".ipynb")):  # All that follows is the script's own.
        given = ["run", "--script", shlex.join(given)]
    run_command(lambda: app(given, prog_name="epochbench"))
