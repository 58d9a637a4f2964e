"""Finds implementations by name: epochbench's own, and those that other packages register."""

import importlib
import importlib.metadata
import importlib.util
import re

from suite.contract.options import Implementation
from suite.errors import BadInput, Unavailable

DEFAULTS = ("pure_torch", "keras_torch", "keras_tf")
#: Built-in implementations whose framework is an optional dependency.
EXTRAS = ("keras_jax",)
BUILT_IN = (*DEFAULTS, *EXTRAS)
GROUP = "epochbench.implementations"


def registered() -> dict[str, str]:
    """Maps each entry point's name to its package, if the name is valid in a contender."""
    points = importlib.metadata.entry_points(group=GROUP)
    found = {p.name: p.module for p in points if re.fullmatch(r"\w[\w-]*", p.name)}
    return {name: found[name] for name in sorted(found) if name not in BUILT_IN}


def names() -> list[str]:
    return [*BUILT_IN, *registered()]


def package_of(name: str) -> str:
    package = name if name in BUILT_IN else registered().get(name)
    if package is None:
        raise Unavailable(f"the package that provides {name} is not installed for its interpreter")
    return package


def implementation(name: str) -> Implementation:
    module = f"{package_of(name)}.options"
    try:
        found = importlib.import_module(module).IMPLEMENTATION
    except Exception as error:
        raise BadInput(
            f"{name} cannot be loaded from {module}: {type(error).__name__}: {error}. Mend or "
            "uninstall its package."
        ) from error
    if not isinstance(found, Implementation) or found.name != name:
        raise BadInput(f"{module}.IMPLEMENTATION must be an Implementation with the name {name}.")
    return found


def missing(described: Implementation) -> list[str]:
    """Lists the modules that it needs and this interpreter lacks, without importing any."""
    return [module for module in described.requires if importlib.util.find_spec(module) is None]
