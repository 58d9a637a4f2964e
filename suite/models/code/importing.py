"""Imports the user's files and modules, each under a guard, and knows which they were."""

import contextlib
import hashlib
import importlib
import importlib.util
import pickle
import sys
from collections.abc import Container, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from multiprocessing.reduction import ForkingPickler
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from suite.errors import USER_FOLDERS, BadInput
from suite.models.code import guard
from suite.models.code.ownership import is_cached, is_temporary, is_users_code

_PREFIX = "user_model_"
#: The names and constants in the functions that came from a notebook, which have no file.
UNPICKLED_CODE: set[str] = set()


def guarding_import(name: str) -> contextlib.AbstractContextManager[None]:
    remedy = 'Every worker imports it, so put that code under `if __name__ == "__main__":`.'
    return guard.standing(guard.Guard(f"Importing {name}", remedy))


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        is_own = is_users_code(self.path)
        with guarding_import(Path(self.path).name) if is_own else contextlib.nullcontext():
            super().exec_module(module)
        guard.watch(self.name)


class _Finder:
    """Guards the user's modules whenever they are imported, and sees a framework arrive."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        has_source = spec and type(spec.loader) is SourceFileLoader
        if spec and has_source and (name in guard.WATCHED or is_users_code(str(spec.origin))):
            spec.loader = _Loader(name, str(spec.origin))
        return spec


@cache
def install() -> frozenset[str]:
    """Prepares this process for the user's code. Returns the modules that it had before that."""
    sys.dont_write_bytecode = True
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    ForkingPickler.reducer_override = _reduce  # type: ignore[method-assign]
    return frozenset(sys.modules)


def _reduce(_: object, thing: Any) -> Any:
    """Lets a spawned DataLoader worker find the classes and functions that it cannot import."""
    if not isinstance(thing, type | FunctionType):
        return NotImplemented
    module, is_local = str(thing.__module__), "<" in thing.__qualname__
    if module.startswith(_PREFIX) and not is_local:
        return _defined_in, (sys.modules[module].__file__, thing.__qualname__)
    if (is_local or module == "__main__") and (cloudpickle := sys.modules.get("cloudpickle")):
        return pickle.loads, (cloudpickle.dumps(thing),)
    return NotImplemented


def _defined_in(file: str, name: str) -> Any:
    install()
    return attrgetter(name)(load_file(Path(file)))


@cache
def load_file(path: Path) -> ModuleType:
    # As when Python runs it as a script: its neighbours can be imported, and it sees no flags.
    USER_FOLDERS.add(path.parent)
    sys.path.insert(0, str(path.parent))
    sys.argv[:] = [str(path)]
    name = f"{_PREFIX}{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise BadInput(f"{path} is not a Python file. Give FILE.py:FUNCTION.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with guarding_import(path.name):
        spec.loader.exec_module(module)
    return module


def import_module(name: str, folder: str) -> ModuleType:
    # The module is found as `python -m` would find it in the user's folder.
    if folder not in sys.path:
        sys.path.insert(0, folder)
    USER_FOLDERS.add(Path(folder))
    del sys.argv[1:]
    try:
        # This also covers a module that is installed, or that another finder finds.
        with guarding_import(name):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise BadInput(
            f"{name} is neither a file nor a module that can be imported. Check the name."
        ) from None


def module_files(known: Container[str] = ()) -> list[Path]:
    """The files of the imported modules that are not `known`."""
    modules = [m for name, m in list(sys.modules.items()) if name not in known]
    # Unlike `getattr`, `vars` does not load a lazy module.
    files = [vars(module).get("__file__") for module in modules if isinstance(module, ModuleType)]
    return [Path(file).absolute() for file in files if isinstance(file, str)]


def own_text() -> bytes:
    """The content of the user's modules in this process. Those that a library wrote are not."""
    files = {path for path in module_files(install()) if is_users_code(str(path))}
    own = (path for path in files if not (is_temporary(path) or is_cached(path)))
    return b"\0".join(sorted(p.read_bytes() for p in own if p.suffix == ".py" and p.is_file()))


def own_digest() -> str:
    """Hashes all the code of the user's that this process has loaded."""
    return hashlib.sha256(own_text() + ascii(sorted(UNPICKLED_CODE)).encode()).hexdigest()
