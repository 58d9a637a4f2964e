"""The command line. It parses arguments and prints; it computes nothing."""


def main() -> None:
    from suite.cli.commands import app
    from suite.cli.exits import guarded

    guarded(lambda: app(prog_name="epochbench"))
