"""The parent process at work: it starts workers, checks their parity and times their rounds.

It is not called `run`, because importing a subpackage would replace the function `suite.run`.
"""
