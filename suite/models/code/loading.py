"""Finds and calls the function that builds a model, wherever its `ModelSource` says that it is."""

import contextlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from suite.contract.code_model import ModelSource
from suite.errors import BadInput, describe_error
from suite.frameworks.host_random import seeded_host_generators
from suite.frameworks.program import run_text
from suite.models.code import importing
from suite.models.code.catalogs import CATALOGS
from suite.models.code.guard import Guard, standing
from suite.models.code.serialization import unpack
from suite.models.code.signature import building_arguments

load_text = cache(run_text)


def find_function(source: ModelSource) -> Callable[..., Any]:
    if source.catalog:
        return partial(CATALOGS[source.catalog], source.path or source.function)
    importing.install()
    if source.pickled:
        return unpack(source)
    if source.text:
        module = load_text(source.text)
    elif source.module:
        module = importing.import_module(source.module, source.folder)
    else:
        module = importing.load_file(Path(source.path))
    function: Callable[..., Any] | None = getattr(module, source.function, None)
    if not callable(function):
        place = source.path or source.module
        raise BadInput(f"{place} has no function {source.function}. Check the name.")
    return function


def call(source: ModelSource, kind: type, kind_name: str) -> Any:
    """Builds the model, and checks that it is an instance of `kind`."""
    remedy = "Every worker calls it, so give a function that only builds the model."
    guard = Guard(f"Calling {source.name}", remedy, spare_gradients=1)
    try:
        # Every worker must get the same values for the constants that the model draws.
        with seeded_host_generators(source.seed):
            function = find_function(source)
            facts = source.facts | ({"folder": source.folder} if source.catalog else {})
            with contextlib.nullcontext() if source.catalog or source.text else standing(guard):
                model = (
                    source.wrap(function)
                    if source.wrap
                    else function(**building_arguments(function, facts))
                )
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        advice = "It may need no arguments but num_classes, input_shape and vocab_size."
        if source.catalog and len(source.input_shape) == 3:
            advice = "If it needs other images, add --image-size N or --channels 3."
        raise BadInput(f"{source} raised {describe_error(error)}. {advice}") from None
    if not isinstance(model, kind):
        raise BadInput(f"{source} returned {type(model).__name__}. Return a {kind_name}.")
    return model
