"""Commands that take several runs. Each chooses contenders and reads the engine's results."""
