"""Temporary changes to a model's attributes."""

import contextlib
from typing import Any

#: What a standard normal or uniform draw gives where two models must get the same noise. Unlike a
#: mean of 0, it lets the gradient reach whatever scales the noise.
FIXED_DRAW = 0.5


class Patches(contextlib.ExitStack):
    """Replaces attributes, and restores them when it is closed. If it never is, they stay."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        # This bypasses `__setattr__`, in which both frameworks track their layers' attributes.
        attributes = vars(owner)
        if isinstance(owner, type):
            self.callback(setattr, owner, name, attributes[name])
            return setattr(owner, name, value)
        if name in attributes:
            self.callback(attributes.__setitem__, name, attributes[name])
        else:
            self.callback(attributes.pop, name)
        attributes[name] = value
