"""The command line. It parses arguments, shows progress, prints and chooses the exit status."""


def main() -> None:
    from suite.cli.commands import app
    from suite.cli.exits import run_command

    run_command(lambda: app(prog_name="epochbench"))
