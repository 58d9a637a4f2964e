"""Train in this one process, for a profiler: `python -m pure_torch --help`."""

from suite.cli.alone import main

if __name__ == "__main__":
    main("pure_torch")
