"""Changes a framework's object without its noticing, and can change it back."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


class Patches(contextlib.ExitStack):
    """They last until it is closed, and so for good if it never is."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        # Past `__setattr__`, with which both frameworks track their layers' attributes.
        attributes = vars(owner)
        if name in attributes:
            self.callback(attributes.__setitem__, name, attributes[name])
        else:
            self.callback(attributes.pop, name)
        attributes[name] = value


@contextlib.contextmanager
def host_seeded() -> Iterator[None]:
    """Python's and NumPy's global generators give the same numbers each time, and are restored."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
