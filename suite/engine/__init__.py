"""Carries out a plan in the parent process: checks parity, then times rounds of trials.

The package is not called `run`, because importing it would replace the function `suite.run`.
"""
