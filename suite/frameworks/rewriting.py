"""Applies the rewrites that a contender's options ask for."""

from collections.abc import Callable, Sequence
from typing import Any

from suite.contract import Options

#: It takes a model, returns whether it changed anything, and has the name of its option.
Rewrite = Callable[[Any], bool]


def rewrite(model: Any, rewrites: Sequence[Rewrite], options: Options) -> list[str]:
    """Returns the options that found nothing to change."""
    return [each.__name__ for each in rewrites if options[each.__name__] and not each(model)]
