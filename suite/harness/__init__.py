"""The parent process: plans a run, starts workers, checks parity and compares times."""
