"""The flags that a resumed command runs with."""

from collections.abc import Mapping
from typing import Any

from suite.errors import BadInput
from suite.results import store
from suite.results.command import flag, with_percent
from suite.results.schema import Document


def resumed(earlier: Document, given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored flags, overridden by those that are given now."""
    known = store.hidden_flags(earlier) | dict(given)
    if unknown := [key for key in earlier.hidden_flags if key not in known]:
        what = " and ".join("the contenders" if k == "contenders" else flag(k) for k in unknown)
        raise BadInput(
            "Cannot resume: results hold no private names, and this cache does not have them. "
            f"Give {what} again."
        )
    flags = with_percent(earlier.flags)
    for run in earlier.all_runs().values():
        flags.setdefault("epochs", run.epochs)  # The default depends on the schedule.
    return flags | known
