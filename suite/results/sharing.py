"""Results as others may see them. Every file that is made for sharing is written from this copy.

A user's data may be private, so its name, pictures, columns and notices stay out, and so do paths.
"""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from suite.data.sources import names_built_in_data
from suite.results.command import spell_command
from suite.results.privacy import scrub
from suite.results.schema import Document, Results
from suite.results.study import Study

AnyDocument = TypeVar("AnyDocument", bound=Document)
_DATA_NAME = "your data"
_MODEL_FLAGS = ("model", "torch_model", "keras_model")
#: The fields that can quote a framework's error message.
_MESSAGES = ("reason", "failures", "outcome", "unpaired", "unused_gpu", "warnings")
#: Names may hold spaces, so nothing marks a path's end. This takes all that could belong to one:
#: from its root to the text's last separator, and on to an image's suffix or the end of the word.
_PATH = re.compile(
    r"(?<![^\s('\"=:\[])(?:~\w*|[A-Za-z]:)?[/\\](?=\S)(?:.*[/\\])?"
    r"(?:.*\.(?:png|jpe?g|bmp|gif|tiff?|webp|p[pg]m)\b|[^\s'\",;)]*(?<![.:]))",
    re.DOTALL | re.IGNORECASE,
)
#: In a contender's name, which may end in its number and its replicas.
_INTERPRETER = re.compile(r"python\s*=\s*([^,]*[/\\][^,]*?)(?=,|(?:#\d+)?(?:@\d+)?$)")


def shareable(document: AnyDocument, share_data: bool | None = None) -> AnyDocument:
    """By default the data is shared if the run was given --share-data. Homes never are."""
    if share_data is None:
        share_data = bool(document.flags.get("share_data"))
    found = document.model_copy(deep=True)
    _hide_flags(found, share_data)
    for run in found.runs.values() if isinstance(found, Study) else ():
        _hide_flags(run, share_data)
    if share_data:
        return found
    for run in found.all_runs().values():
        if not (data := run.workload.data).public:
            for claim in found.claims if isinstance(found, Study) else ():
                claim.differences = claim.differences.replace(
                    f" on {data.name}", f" on {_DATA_NAME}"
                )
            _hide_data(run)
    return type(document).model_validate(_hide_paths(found))


def shareable_name(contender: str) -> str:
    """With a digest in place of its interpreter's path, which still tells two apart."""
    return _INTERPRETER.sub(_placeholder, contender)


def _placeholder(interpreter: re.Match[str]) -> str:
    digest = hashlib.sha256(ascii(scrub(interpreter[1].strip())).encode()).hexdigest()
    return f"python=PATH-{digest[:6]}"


def _hide_data(run: Results) -> None:
    data = run.workload.data
    run.warnings = [text for text in run.warnings if text not in data.notices]
    data.notices_left_out += len(data.notices)
    data.name, data.examples, data.notices = _DATA_NAME, [], []


def _hide_flags(document: Document, share_data: bool) -> None:
    shown = {
        key: _each_text(value, partial(_shown_flag, key, share_data))
        for key, value in document.flags.items()
    }
    if hidden := [key for key in shown if shown[key] != document.flags[key]]:
        in_memory = re.findall(r"(\w+)=YOUR_", document.command)
        name = document.command.partition(" ")[2].partition(" ")[0] or "run"
        document.flags, document.command = shown, spell_command(name, shown, in_memory)
        document.hidden_flags = list(dict.fromkeys(document.hidden_flags + hidden))


def _shown_flag(key: str, share_data: bool, text: str) -> str:
    if not share_data:
        if key in ("label", "drop") or (key == "data" and not names_built_in_data(text)):
            return f"YOUR_{key.upper()}"
        if key in _MODEL_FLAGS:
            text = re.split(r"[/\\]", text)[-1]
        if key == "contenders":
            text = shareable_name(text)
    return scrub(text, words=key in ("data", *_MODEL_FLAGS))


def _hide_paths(document: Document) -> dict[str, Any]:
    names = [c.name for run in document.all_runs().values() for c in run.contenders]
    for tuning in document.tuning if isinstance(document, Study) else ():
        names += [step.contender for step in tuning.steps]
    interpreters = {m[0]: _placeholder(m) for name in names for m in _INTERPRETER.finditer(name)}

    def hide(text: str, field: str) -> str:
        for spelling in sorted(interpreters, key=len, reverse=True):
            text = text.replace(spelling, interpreters[spelling])
        return _PATH.sub("PATH", text) if field in _MESSAGES else text

    def walk(value: Any, field: str) -> Any:
        if isinstance(value, dict):
            return {key: walk(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item, field) for item in value]
        return hide(value, field) if isinstance(value, str) else value

    hidden: dict[str, Any] = walk(document.model_dump(), "")
    return hidden


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
