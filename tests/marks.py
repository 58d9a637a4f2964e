"""Divides a test's cases between the default tests and `tox -e slow`."""

import pytest

from suite.contract.registry import BUILT_IN


def implementations(*slow):
    """Gives the test each built-in implementation as `name`. Those that are listed are slow."""
    names = [pytest.param(n, marks=pytest.mark.slow if n in slow else ()) for n in BUILT_IN]
    return pytest.mark.parametrize("name", names)
