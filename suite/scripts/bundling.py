"""Copies definitions out of epochbench's source, with all that they use, and imports none of it."""

import ast
import importlib.util
import re
from functools import cache
from pathlib import Path

from suite.contract.registry import BUILT_IN

_OURS = ("suite", *BUILT_IN)
_OUR_IMPORT = re.compile(rf"^ +from ({'|'.join(_OURS)})\b.*\n+", re.MULTILINE)


@cache
def _parsed(module: str) -> tuple[list[str], ast.Module]:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    text = Path(spec.origin).read_text(encoding="utf-8")
    return text.splitlines(), ast.parse(text)


def _names(node: ast.AST, context: type) -> list[str]:
    """Lists the names that a statement reads or writes, other than in annotations."""
    found = [node.id] if isinstance(node, ast.Name) and isinstance(node.ctx, context) else []
    skipped = getattr(node, "annotation", None), getattr(node, "returns", None)
    children = (child for child in ast.iter_child_nodes(node) if child not in skipped)
    return found + [name for child in children for name in _names(child, context)]


def _defined(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    inner = {
        name
        for n in ast.walk(statement)
        if isinstance(n, ast.comprehension)
        for name in _names(n.target, ast.Store)
    }
    return [name for name in _names(statement, ast.Store) if name not in inner]


def names_in(module: str, constant: str) -> list[str]:
    """Lists the names in a constant's value, in their order."""
    (statement,) = (each for each in _parsed(module)[1].body if constant in _defined(each))
    return _names(statement, ast.Load)


class Bundle:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        #: Each definition's text by its module and line, after those that it uses.
        self.definitions: dict[tuple[str, int], str] = {}
        self.seen: set[tuple[str, str]] = set()

    def use(self, module: str, name: str) -> str:
        """Adds what this name stands for in the module, if anything, and returns the name."""
        if (module, name) not in self.seen:
            self.seen.add((module, name))
            for statement in _parsed(module)[1].body:
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    self._import(statement, name)
                elif name in _defined(statement):
                    self._define(module, statement)
        return name

    def _import(self, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        origin = getattr(statement, "module", None)
        for alias in statement.names:
            if name != (alias.asname or alias.name.partition(".")[0]):
                continue
            if origin and origin.partition(".")[0] in _OURS:
                self.use(origin, alias.name)
            else:
                self.imports.add(
                    f"{f'from {origin} ' if origin else ''}import {ast.unparse(alias)}"
                )

    def _define(self, module: str, statement: ast.stmt) -> None:
        for name in _names(statement, ast.Load):
            self.use(module, name)
        for inner in ast.walk(statement):
            if isinstance(inner, ast.ImportFrom) and str(inner.module).partition(".")[0] in _OURS:
                for alias in inner.names:
                    self._import(inner, alias.name)
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        text = "\n".join(_parsed(module)[0][first - 1 : statement.end_lineno])
        self.definitions[module, first] = _OUR_IMPORT.sub("", text)

    def text(self) -> str:
        return "\n\n\n".join(
            filter(None, ["\n".join(sorted(self.imports)), *self.definitions.values()])
        )
