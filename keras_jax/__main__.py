"""Train in this one process, for a profiler: `python -m keras_jax --help`."""

from suite.cli.alone import main

if __name__ == "__main__":
    main("keras_jax")
