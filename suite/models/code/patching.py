"""Temporary changes to a model's attributes, and to the global random generators."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


class Patches(contextlib.ExitStack):
    """Replaces attributes, and restores them when it is closed. If it never is, they stay."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        # This bypasses `__setattr__`, in which both frameworks track their layers' attributes.
        attributes = vars(owner)
        if name in attributes:
            self.callback(attributes.__setitem__, name, attributes[name])
        else:
            self.callback(attributes.pop, name)
        attributes[name] = value


@contextlib.contextmanager
def seeded_host_generators() -> Iterator[None]:
    """Seeds Python's and NumPy's global generators, and restores their state afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
