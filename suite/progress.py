from suite.cli.progress import Progress  # noqa: F401
