"""Acts on a library as soon as a script has imported it, and never imports it for that."""

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], object]]] = defaultdict(list)


def when_imported(name: str, act: Callable[[ModuleType], object]) -> None:
    if module := sys.modules.get(name):
        act(module)
        return
    _waiting[name].append(act)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (actions := _waiting.pop(name, None)):
            return None
        spec: Any = importlib.util.find_spec(name)
        _waiting[name] = actions  # The caller may only ask whether the library is installed.
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_act(module: ModuleType) -> None:
                run(module)
                for act in _waiting.pop(name, ()):
                    act(sys.modules[name])

            spec.loader.exec_module = run_and_act
        return spec
