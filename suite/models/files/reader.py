"""Reads a model file, built in or the user's, and explains what is wrong with it."""

import difflib
import hashlib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from suite.contract.layers import LayerType, Residual, Shape
from suite.contract.network import Network
from suite.errors import BadInput
from suite.models.files import schema
from suite.models.files.shapes import fit_layers
from suite.models.recipe import Recipe
from suite.storage import user_path

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}
MAX_LAYERS = 100_000
MAX_DEPTH = 100
MAX_NUMBER = 10**12
_TOO_DEEP = f"blocks are nested over {MAX_DEPTH} deep, which is the limit. Use repeat instead."
_TOO_LARGE = f"a whole number is over {MAX_NUMBER:,}, which is the limit. Correct it."


def read_model_file(model: str) -> schema.ModelFile:
    path = BUILT_IN.get(model, user_path(model))
    if not path.is_file():
        raise BadInput(
            f"--model {model}: no such model or file. Give a TOML or .keras file, "
            f"torchvision:NAME, keras:NAME, timm:NAME or one of {', '.join(BUILT_IN)}."
        )
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
        _check_limits(content)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8, which TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}. Correct that line.") from None
    except RecursionError:
        raise BadInput(f"{path}: {_TOO_DEEP}") from None
    except ValueError:  # Python itself refuses to read a number of thousands of digits.
        raise BadInput(f"{path}: {_TOO_LARGE}") from None
    version = content.get("format_version")
    if isinstance(version, int) and version > schema.FORMAT_VERSION:
        raise BadInput(f"{path} has model format {version}. Upgrade epochbench to read it.")
    if version is None:
        raise BadInput(f"{path} has no format version. Start it with: format_version = 1")
    try:
        file = schema.ModelFile.model_validate(content)
    except ValidationError as error:
        raise BadInput(f"{path}: {_explain(error)}") from None
    if _count_layers(file.layers) > MAX_LAYERS:
        raise BadInput(
            f"{path}: with its repeats it has over {MAX_LAYERS:,} layers, which is the limit. "
            "Lower a repeat."
        )
    file.name = file.name or path.stem
    return file


def _check_limits(value: object, depth: int = 0) -> None:
    """Raises the errors that the TOML parser raises at its own, higher limits."""
    # A block adds a list and a table, and so does the file around its outermost layers.
    if depth > 2 * MAX_DEPTH + 3:
        raise RecursionError
    if isinstance(value, int) and abs(value) > MAX_NUMBER:
        raise ValueError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_limits(item, depth + 1)


def _count_layers(entries: Sequence[LayerType]) -> int:
    return sum(
        entry.repeat * (1 + _count_layers([*entry.layers, *entry.shortcut]))
        if isinstance(entry, Residual)
        else 1
        for entry in entries
    )


def build_network(file: schema.ModelFile, input_shape: Shape, classes: int) -> Network:
    try:
        layers = fit_layers(file.layers, input_shape, classes)
    except BadInput as error:
        raise BadInput(f"Model {file.name}: {error}") from None
    # Only what differs from the defaults, so that a new optional key leaves old digests valid.
    content = "".join(entry.model_dump_json(exclude_defaults=True) for entry in file.layers)
    digest = hashlib.sha256(f"{content}{input_shape}{classes}".encode()).hexdigest()
    return Network(file.name or "", digest, input_shape, layers)


def _explain(error: ValidationError) -> str:
    """Words one of pydantic's problems with its place in the file and a remedy."""
    problems = error.errors()
    # A misspelt key also makes the right one missing; the typo is the better message.
    problem: Any = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    path = list(problem["loc"])
    place = []
    # Each level of nesting adds a list's key, an index and a layer type to the path.
    while len(path) > 1 and isinstance(path[1], int):
        kind = f" ({path[2]})" if len(path) > 2 else ""
        place.append(f"{'shortcut' if path[0] == 'shortcut' else 'layer'} {path[1] + 1}{kind}")
        path = path[3:]
    if path[:1] == ["optimizer"] and len(path) > 1:
        place.append(path.pop(0))
    key = path[0] if path else "type"
    if problem["type"] == "extra_forbidden" and place == ["optimizer"]:
        known = list(schema.OptimizerEntry.model_fields)
        message = f"unknown key '{key}'. {_suggest(key, known)}Its keys are {', '.join(known)}."
    elif problem["type"] == "extra_forbidden" and not place and key in Recipe.model_fields:
        message = f"'{key}' belongs in the table [optimizer]. Move it there."
    elif problem["type"] == "extra_forbidden":
        keys = {name for table in schema.Table.__subclasses__() for name in table.model_fields}
        keys -= Recipe.model_fields.keys()
        message = f"unknown key '{key}'. {_suggest(key, sorted(keys - {key})) or 'Remove it.'}"
    elif problem["type"] == "union_tag_invalid":
        tag, known = problem["ctx"]["tag"], problem["ctx"]["expected_tags"].replace("'", "")
        message = f"unknown type '{tag}'. {_suggest(tag, known.split(', '))}The types: {known}."
    elif problem["type"] in ("missing", "union_tag_not_found"):
        message = f"'{key}' is missing. Add it."
    else:
        # A key that takes several types has one problem for each of them.
        same = [
            p["msg"] for p in problems if p["loc"][:-1] == problem["loc"][:-1] and len(path) > 1
        ]
        wanted = " or ".join(m.removeprefix("Input should ") for m in same or [problem["msg"]])
        message = f"{key} = {problem['input']!r} should {wanted}."
    return f"{', '.join(place)}: {message}" if place else message


def _suggest(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f"Did you mean '{close[0]}'? " if close else ""
