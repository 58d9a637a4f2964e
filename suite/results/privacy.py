"""Takes the user's name, the host's name and home folders out of a text."""

import contextlib
import getpass
import re
import socket
from pathlib import Path

_OTHER_HOMES = r"(?:(?<![\w.~-])/(?:home|Users)/|\b[A-Za-z]:\\+Users\\+)[^/\\\s'\",:]+"
_PATH = r"[^\s=,]*[/\\][^\s,]*"


def scrub(text: str, *, words: bool = False) -> str:
    """Replace home folders by `~`, and the user's and host's names in paths by placeholders.

    `words` replaces those names anywhere. It is for file names and frameworks' messages, not for
    our own sentences, in which a user called "data" would be a common word.
    """
    home = str(Path.home())
    if len(home) > 1:
        text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w.-])", "~", text)
    text = re.sub(_OTHER_HOMES, "~someone", text)
    if not (placeholders := _placeholders()):
        return text
    names = "|".join(map(re.escape, sorted(placeholders, key=len, reverse=True)))

    def hide(part: str) -> str:
        return re.sub(rf"(?<![^\W_])({names})(?![^\W_])", lambda m: placeholders[m[0]], part)

    return hide(text) if words else re.sub(_PATH, lambda path: hide(path[0]), text)


def _placeholders() -> dict[str, str]:
    host = socket.gethostname()
    names = {"{hostname}": host, "{host}": host.partition(".")[0]}
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        names["{user}"] = getpass.getuser()
    return {name: placeholder for placeholder, name in names.items() if name}
