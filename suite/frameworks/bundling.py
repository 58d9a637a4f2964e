"""Copies definitions out of epochbench's source, with all that they use, and imports none of it."""

import ast
import importlib.util
import re
import sys
from collections.abc import Container, Iterable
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


@cache
def _names(node: ast.AST, context: type, annotations: bool = False) -> list[str]:
    """Lists the names that a statement reads or writes."""
    found = [node.id] if isinstance(node, ast.Name) and isinstance(node.ctx, context) else []
    skipped = () if annotations else (getattr(node, "annotation", 0), getattr(node, "returns", 0))
    children = (child for child in ast.iter_child_nodes(node) if child not in skipped)
    return found + [name for child in children for name in _names(child, context, annotations)]


@cache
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


#: The module of `from module import name`, or "" for `import name`, and the name with any alias.
Import = tuple[str, str]


def import_lines(imports: Iterable[Import]) -> str:
    """Writes the standard library's first, and each group in the usual order."""
    groups: dict[bool, dict[tuple[bool, str], list[str]]] = {True: {}, False: {}}
    for module, name in sorted(imports, key=lambda each: (not each[1].isupper(), each[1])):
        standard = re.split(r"[. ]", module or name)[0] in sys.stdlib_module_names
        groups[standard].setdefault((bool(module), module or name), []).append(name)

    def line(is_from: bool, module: str, names: list[str]) -> str:
        text = f"from {module} import {', '.join(names)}" if is_from else f"import {module}"
        each = "".join(f"    {name},\n" for name in names)
        return text if len(text) <= 88 else f"from {module} import (\n{each})"

    texts = ("\n".join(line(*key, own[key]) for key in sorted(own)) for own in groups.values())
    return "\n\n".join(filter(None, texts))


class Bundle:
    def __init__(self, modules: Container[str] = (), rest: "Bundle | None" = None) -> None:
        """With a bundle for the `rest`, this one holds only what those `modules` define."""
        self.modules, self.rest = modules, rest
        self.imports: set[Import] = set()
        #: Each definition's text by its name, after those that it uses.
        self.definitions: dict[str, str] = {}
        #: The names that come from the rest, and ours that annotations mention.
        self.borrowed: set[str] = set()
        self.types: set[str] = set()
        self.seen: set[tuple[str, str]] = set()

    def use(self, place: str) -> str:
        """Adds whatever "module:name" stands for, and returns the name."""
        module, _, name = place.partition(":")
        if self.rest and module not in self.modules:
            self.borrowed.add(self.rest.use(place))
        elif (module, name) not in self.seen:
            self.seen.add((module, name))
            self._find(module, name, needed=True)
        return name

    def _find(self, module: str, name: str, needed: bool) -> None:
        for statement in _parsed(module)[1].body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._import(statement, name, needed)
            elif name in _defined(statement):
                self._define(module, name, statement) if needed else self.types.add(name)

    def _import(self, statement: ast.Import | ast.ImportFrom, name: str, needed: bool) -> None:
        origin = getattr(statement, "module", None) or ""
        for alias in statement.names:
            if name != (alias.asname or alias.name.partition(".")[0]):
                continue
            if origin.partition(".")[0] not in _OURS:
                self.imports.add((origin, ast.unparse(alias)))
            elif not needed:
                self.types.add(name)
            else:
                self.use(f"{origin}:{name}")

    def _define(self, module: str, name: str, statement: ast.stmt) -> None:
        for each in _names(statement, ast.Load):
            self.use(f"{module}:{each}")
        for each in _names(statement, ast.Load, annotations=True):
            self._find(module, each, needed=False)
        for inner in ast.walk(statement):
            if isinstance(inner, ast.ImportFrom) and str(inner.module).partition(".")[0] in _OURS:
                for alias in inner.names:
                    self._import(inner, alias.name, needed=True)
        first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        text = _OUR_IMPORT.sub("", "\n".join(_parsed(module)[0][first - 1 : statement.end_lineno]))
        if self.definitions.setdefault(name, text) != text:
            raise RuntimeError(f"{name} in {module} has the name of another definition")

    def text(self) -> str:
        """Our types that only annotations need are not copied. They stand for any type."""
        if types := sorted(self.types - self.definitions.keys() - self.borrowed):
            self.imports.add(("typing", "Any"))
        texts = ["\n".join(f"{name} = Any" for name in types), *self.definitions.values()]
        return "\n\n\n".join(filter(None, dict.fromkeys(texts)))
