"""The child process in which a framework runs. Needs only NumPy and that framework."""
