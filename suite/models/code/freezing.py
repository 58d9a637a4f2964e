"""Decides which layers the patterns of `--freeze` name."""

import itertools
from collections.abc import Sequence
from fnmatch import fnmatchcase

from suite.errors import BadInput


def frozen_names(names: Sequence[str], patterns: str) -> set[str]:
    """A pattern covers the layers that it matches, and all inside them. Names are joined by dots.

    One that starts with "!" exempts its layers from those before it, or as the first, from all.
    """
    given = [pattern.strip() for pattern in patterns.split(",")]
    frozen = {*names} if given[0].startswith("!") else set()
    for pattern in given:
        found = {name for name in names if _covers(pattern.removeprefix("!"), name)}
        if not found:
            top = list(dict.fromkeys(name.partition(".")[0] for name in names))
            raise BadInput(
                f"--freeze: {pattern!r} matches no layer. The model's outermost ones are "
                f"{', '.join(top if len(top) <= 12 else [*top[:6], '...', *top[-5:]])}."
            )
        frozen = frozen - found if pattern.startswith("!") else frozen | found
    return frozen


def _covers(pattern: str, name: str) -> bool:
    outer = itertools.accumulate(name.split("."), "{}.{}".format)
    return any(fnmatchcase(each, pattern) for each in outer)
