"""Finds and calls the function that builds a model, wherever its `ModelSource` says that it is."""

import importlib
import importlib.util
import linecache
import sys
import sysconfig
from collections.abc import Callable, Container
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from suite.contract.code_model import ModelSource
from suite.errors import USER_FOLDERS, BadInput, describe_error
from suite.frameworks.host_random import seeded_host_generators
from suite.models.code.catalogs import CATALOGS
from suite.models.code.serialization import unpack
from suite.models.code.signature import building_arguments

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
#: The files that the user's code has imported, other than installed libraries.
_imports: set[Path] = set()


@cache
def _load_file(path: Path) -> ModuleType:
    # As when Python runs it as a script: its neighbours can be imported, and it sees no flags.
    USER_FOLDERS.add(path.parent)
    sys.path.insert(0, str(path.parent))
    sys.argv[:] = [str(path)]
    sys.dont_write_bytecode = True
    name = f"user_model_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise BadInput(f"{path} is not a Python file. Give FILE.py:FUNCTION.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(source: ModelSource) -> ModuleType:
    # The module is found as `python -m` would find it in the user's folder.
    if source.folder not in sys.path:
        sys.path.insert(0, source.folder)
    USER_FOLDERS.add(Path(source.folder))
    del sys.argv[1:]
    sys.dont_write_bytecode = True
    try:
        return importlib.import_module(source.module)
    except ModuleNotFoundError as error:
        if not f"{source.module}.".startswith(f"{error.name}."):
            raise
        raise BadInput(
            f"{source.module} is neither a file nor a module that can be imported. Check the name."
        ) from None


@cache
def load_text(text: str) -> ModuleType:
    name = f"generated_port_{len(sys.modules)}"
    module = sys.modules[name] = ModuleType(name)
    # With its lines in the cache, tracebacks and the frameworks' compilers can read it.
    module.__file__ = file = f"{name}.py"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), vars(module))
    return module


def find_function(source: ModelSource) -> Callable[..., Any]:
    if source.pickled:
        return unpack(source)
    if source.catalog:
        return partial(CATALOGS[source.catalog], source.path or source.function)
    if source.text:
        module = load_text(source.text)
    else:
        module = _import_module(source) if source.module else _load_file(Path(source.path))
    function: Callable[..., Any] | None = getattr(module, source.function, None)
    if not callable(function):
        place = source.path or source.module
        raise BadInput(f"{place} has no function {source.function}. Check the name.")
    return function


def call(source: ModelSource, kind: type, kind_name: str) -> Any:
    """Builds the model, and checks that it is an instance of `kind`."""
    known = set(sys.modules)
    try:
        # Every worker must get the same values for the constants that the model draws.
        with seeded_host_generators(source.seed):
            function = find_function(source)
            facts = source.facts | ({"folder": source.folder} if source.catalog else {})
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
    new = module_files(known)
    _imports.update(path for path in new if path.suffix == ".py" and not is_installed(path))
    if not isinstance(model, kind):
        raise BadInput(f"{source} returned {type(model).__name__}. Return a {kind_name}.")
    return model


def module_files(known: Container[str] = ()) -> list[Path]:
    """The files of the imported modules that are not `known`."""
    modules = [m for name, m in list(sys.modules.items()) if name not in known]
    # Unlike `getattr`, `vars` does not load a lazy module.
    files = [vars(module).get("__file__") for module in modules if isinstance(module, ModuleType)]
    return [Path(file).absolute() for file in files if isinstance(file, str)]


def imported_text() -> bytes:
    """The content of the user's own modules that their code has imported."""
    return b"\0".join(sorted(path.read_bytes() for path in _imports if path.is_file()))


def is_installed(path: Path) -> bool:
    packaged = {"site-packages", "dist-packages"}.intersection(path.parts)
    return bool(packaged) or _STANDARD_LIBRARY in path.parents
