"""A framework's private name, which any upgrade may remove.

It is looked up when it is used, so that a missing one costs only what needs it.
"""

import pkgutil
from dataclasses import dataclass
from typing import Any

from suite.errors import Unavailable


@dataclass(frozen=True)
class PrivateName:
    framework: str
    #: An attribute's name, or `module:name`.
    name: str
    needed_for: str

    def get(self) -> Any:
        try:
            return pkgutil.resolve_name(self.name)
        except (ImportError, AttributeError):
            raise self._missing() from None

    def of(self, owner: Any) -> Any:
        try:
            return getattr(owner, self.name)
        except AttributeError:
            raise self._missing() from None

    def set(self, owner: Any, value: Any) -> None:
        """Checks that the name exists, since setting an unknown one would silently succeed."""
        self.of(owner)
        setattr(owner, self.name, value)

    def _missing(self) -> Unavailable:
        return Unavailable(
            f"{self.needed_for} needs {self.name}, which this version of {self.framework} does not "
            "have. Leave that out, or install an earlier version"
        )
