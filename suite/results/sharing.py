"""Makes the copy of the results from which every file for sharing is written.

A user's data may be private, so its name, pictures, columns and notices stay out, and so do paths.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any, TypeVar

from suite.data.built_in import names_built_in_data
from suite.hub import is_hub_name
from suite.results.command import format_command
from suite.results.privacy import scrub
from suite.results.schema import NAME_SUFFIX, Document, Results
from suite.results.study import ClaimResult, Study

AnyDocument = TypeVar("AnyDocument", bound=Document)
_DATA_NAME = "your data"
_MODEL_FLAGS = ("model", "torch_model", "keras_model", "torch_loss", "keras_loss", "tokenizer")
#: The fields that can quote a framework's error message.
_MESSAGES = ("reason", "failures", "outcome", "problem", "unpaired", "unused_gpu", "warnings")
#: Names may hold spaces, so nothing marks a path's end. This takes all that could belong to one:
#: from its root to the text's last separator, and on to an image's suffix or the end of the word.
_PATH = re.compile(
    r"(?<![^\s('\"=:\[])(?:~\w*|[A-Za-z]:)?[/\\](?=\S)(?:.*[/\\])?"
    r"(?:.*\.(?:png|jpe?g|bmp|gif|tiff?|webp|p[pg]m)\b|[^\s'\",;)]*(?<![.:]))",
    re.DOTALL | re.IGNORECASE,
)
#: The path after `python=` in a contender's name.
_INTERPRETER = re.compile(rf"python\s*=\s*([^,]*[/\\][^,]*?)(?=,|{NAME_SUFFIX})")


def shareable(document: AnyDocument, share_data: bool | None = None) -> AnyDocument:
    """Return a copy without the user's data, unless that is shared, and without home folders.

    By default the data is shared if the run was given --share-data.
    """
    if share_data is None:
        share_data = bool(document.flags.get("share_data"))
    copy = document.model_copy(deep=True)
    _hide_flags(copy, share_data)
    if isinstance(copy, Study):
        for run in copy.runs.values():
            _hide_flags(run, share_data)
    if share_data:
        return copy
    summaries: dict[str, str] = {}
    for run in copy.all_runs().values():
        if not (data := run.workload.data).public:
            summaries |= {quote.text: quote.summary for quote in data.quotes}
            _hide_data(run, copy.claims if isinstance(copy, Study) else [])
    return type(document).model_validate(_dump_without_paths(copy, summaries))


def shareable_name(contender: str) -> str:
    """Replace the interpreter's path in a name by a digest, which still tells two apart."""
    return _INTERPRETER.sub(_placeholder, contender)


def _placeholder(interpreter: re.Match[str]) -> str:
    digest = hashlib.sha256(ascii(scrub(interpreter[1].strip())).encode()).hexdigest()
    return f"python=PATH-{digest[:6]}"


def _hide_data(run: Results, claims: list[ClaimResult]) -> None:
    data = run.workload.data
    for claim in claims:
        claim.differences = claim.differences.replace(f" on {data.name}", f" on {_DATA_NAME}")
    run.warnings = [text for text in run.warnings if text not in data.notices]
    data.notices_left_out += len(data.notices)
    data.name = _DATA_NAME
    data.examples, data.notices, data.quotes = [], [], []


def _hide_flags(document: Document, share_data: bool) -> None:
    shown = _map_strings(document.flags, lambda key, text: _shown_flag(key, text, share_data))
    if hidden := [key for key in shown if shown[key] != document.flags[key]]:
        in_memory = re.findall(r"(\w+)=YOUR_", document.command)
        name = document.command.partition(" ")[2].partition(" ")[0] or "run"
        document.flags = shown
        document.command = format_command(name, shown, in_memory)
        document.hidden_flags = list(dict.fromkeys(document.hidden_flags + hidden))


def _shown_flag(key: str, text: str, share_data: bool) -> str:
    if not share_data:
        if key in ("label", "drop", "extra_inputs") or (
            key == "data" and not names_built_in_data(text)
        ):
            return f"YOUR_{key.upper()}"
        if key == "script":
            return "YOUR_SCRIPT"
        if key in _MODEL_FLAGS and not is_hub_name(text):
            text = re.split(r"[/\\]", text)[-1]
        if key == "contenders":
            text = shareable_name(text)
    return scrub(text, words=key in ("data", "script", *_MODEL_FLAGS))


def _dump_without_paths(document: Document, summaries: dict[str, str]) -> Any:
    """Each failure's text gives way to its summary, in whichever field or sentence it stands."""
    names = [c.name for run in document.all_runs().values() for c in run.contenders]
    if isinstance(document, Study):
        names += [step.contender for tuning in document.tuning for step in tuning.steps]
    interpreters = {m[0]: _placeholder(m) for name in names for m in _INTERPRETER.finditer(name)}
    replacements = interpreters | summaries

    def hide(field: str, text: str) -> str:
        for spelling in sorted(replacements, key=len, reverse=True):
            text = text.replace(spelling, replacements[spelling])
        return _PATH.sub("PATH", text) if field in _MESSAGES else text

    return _map_strings(document.model_dump(), hide)


def _map_strings(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """Apply `change(key, text)` to every string in nested dictionaries and lists."""
    if isinstance(value, dict):
        return {name: _map_strings(item, change, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change, key) for item in value]
    return change(key, value) if isinstance(value, str) else value
