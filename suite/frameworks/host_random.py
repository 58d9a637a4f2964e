"""Watches and seeds Python's and NumPy's global random generators, from which a model may draw."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

_states_before_seeding: list[tuple[object, ...]] = []


def host_random_state() -> tuple[object, ...]:
    """Returns a value that changes with each draw, except while the generators are seeded."""
    if _states_before_seeding:
        return _states_before_seeding[0]
    numpy: Any = np.random.get_state()
    python = random.getstate()[1]
    return python[0], python[-1], numpy[1][0], *numpy[2:]


@contextlib.contextmanager
def seeded_host_generators(seed: int = 0) -> Iterator[None]:
    """Seeds both generators, and restores their state afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    _states_before_seeding.append(host_random_state())
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        _states_before_seeding.pop()
        random.setstate(python)
        np.random.set_state(numpy)
