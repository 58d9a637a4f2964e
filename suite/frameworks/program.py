"""A program is the few lines that give a trainer its optimizer and its options.

Each implementation writes them in its `program.py`. A worker runs those lines, and a take-home
script holds them, so the two cannot differ. This file imports no framework.
"""

import linecache
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol


class Use(Protocol):
    def __call__(self, thing: Any, /) -> str:
        """Returns what the program must call this.

        It is "module:name" of one of our definitions, a `ModelSource` of the user's, or a list.
        """


def run_text(text: str, **variables: Any) -> ModuleType:
    """Runs generated code as a module that starts with these variables."""
    name = f"generated_code_{len(sys.modules)}"
    module = sys.modules[name] = ModuleType(name)
    # With its lines in the cache, tracebacks and the frameworks' compilers can read it.
    file = f"{name}.py"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    vars(module).update(variables, __file__=file)
    exec(compile(text, file, "exec"), vars(module))
    return module


def run_program(write: Callable[[Use], list[str]], find: Any = None, **variables: Any) -> Any:
    """Returns the module with the program's variables. `find` loads a `ModelSource`."""

    def use(thing: Any) -> str:
        if isinstance(thing, str):
            variables[name := thing.partition(":")[2]] = pkgutil.resolve_name(thing)
        else:
            name = f"given_{len(variables)}"
            variables[name] = thing if isinstance(thing, list) else find(thing)
        return name

    text = "\n".join(write(use))
    module = run_text(text, **variables)
    del sys.modules[module.__name__]  # It holds the model, which must go with its trainer.
    return module
