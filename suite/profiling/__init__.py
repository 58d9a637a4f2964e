"""Turns what any framework's profiler recorded into a `Profile`. It runs in a worker."""
