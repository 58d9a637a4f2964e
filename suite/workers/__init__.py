"""Both ends of a worker, which is the child process in which a framework runs."""
