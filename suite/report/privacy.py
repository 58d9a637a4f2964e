"""Keeps who and where out of anything that may be shared."""

import contextlib
import getpass
import re
import socket
from pathlib import Path

_OTHER_HOMES = r"(?:(?<![\w.~-])/(?:home|Users)/|\b[A-Za-z]:\\+Users\\+)[^/\\\s'\",:]+"


def scrub(text: str, *, words: bool = False) -> str:
    """Replace home folders by `~`, and the user's and host's names in paths by placeholders.

    `words` replaces those names anywhere. It is for text from frameworks, not for our own, in
    which a user called "data" would be a common word.
    """
    home = str(Path.home())
    if len(home) > 1:
        text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w.-])", "~", text)
    text = re.sub(_OTHER_HOMES, "~", text)
    for name, placeholder in _names().items():
        bounded = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
        if words or text == name:
            text = re.sub(bounded, placeholder, text)
        else:
            text = re.sub(rf"(?<=[/\\]){re.escape(name)}(?![\w.-])", placeholder, text)
    return text


def _names() -> dict[str, str]:
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST"}
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        names[getpass.getuser()] = "USER"
    return {name: placeholder for name, placeholder in names.items() if name}
