"""Sends the paths that a script gives to Python and to libraries through an `Overlay`.

Relative paths need that only where they name an existing file, since the script works inside the
shadow. On Linux, the kernel refuses whatever write still escapes.
"""

import functools
import inspect
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from suite.unedited.imports import when_imported
from suite.unedited.landlock import allow_writes_only_in
from suite.unedited.overlay import Overlay

#: A method of `Overlay`, or a function that chooses one from the argument after the path.
Role = str | Callable[[Any], str]


def _by_mode(mode: Any) -> str:
    mode = mode if isinstance(mode, str) else "r"
    return "replacing" if "w" in mode else "changing" if {*mode} & {*"ax+"} else "reading"


def _by_flags(flags: int) -> str:
    return "changing" if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC) else "reading"


def _each(names: str, **roles: Role | None) -> dict[str, dict[str, Role | None]]:
    return dict.fromkeys(names.split(), roles)


#: For each module's functions: their first parameters, with what they do to a path in there.
_FUNCTIONS: dict[str, dict[str, dict[str, Role | None]]] = {
    **dict.fromkeys(("builtins", "io"), _each("open", file=_by_mode, mode=None)),
    "os": {
        **_each("open", path=_by_flags, flags=None),
        **_each("stat access listdir scandir readlink", path="reading"),
        **_each("lstat", path="link"),
        **_each("mkdir remove unlink", path="entry"),
        **_each("rename replace", src="entry", dst="entry"),
        **_each("truncate chmod utime", path="changing"),
        **_each("symlink", src=None, dst="entry"),
        **_each("link", src="changing", dst="entry"),
        **_each("rmdir", path="tree"),
        **_each("chdir", path="folder"),
    },
    "shutil": _each("rmtree", path="tree"),
    # These three keep `open` under another name.
    "tarfile": _each("TarFile.__init__", self=None, name=_by_mode, mode=None),
    "bz2": _each("BZ2File.__init__", self=None, filename=_by_mode, mode=None),
    "lzma": _each("LZMAFile.__init__", self=None, filename=_by_mode, mode=None),
    # The rest write from compiled code.
    "sqlite3": _each("connect", database=lambda _: "changing"),
    "torch": _each("save jit.save", obj=None, f="replacing"),
    "h5py": _each("File.__init__", self=None, name=_by_mode, mode=None),
    "cv2": _each("imwrite", filename="replacing"),
    **{
        f"safetensors.{api}": _each("save_file", tensors=None, filename="replacing")
        | _each("load_file", filename="reading")
        for api in ("torch", "numpy")
    },
    "tensorflow": {
        **_each("io.gfile.GFile.__init__", self=None, name=_by_mode, mode=None),
        **_each("io.gfile.makedirs io.gfile.mkdir io.gfile.rmtree", path="tree"),
        **_each("io.gfile.remove", path="entry"),
        **_each("io.gfile.rename", src="entry", dst="entry"),
        **_each("io.gfile.copy", src="reading", dst="replacing"),
        **_each("io.write_file", filename="replacing"),
        **_each("io.TFRecordWriter.__init__", self=None, path="replacing"),
        **_each("summary.create_file_writer", logdir="tree"),
        **_each("saved_model.save", obj=None, export_dir="tree"),
        **_each("train.Checkpoint.save train.Checkpoint.write", self=None, file_prefix="entry"),
    },
}
#: Libraries keep their downloads and compiled code here, by these variables or else by default.
_CACHES = {
    "HF_HOME": "~/.cache/huggingface",
    "TORCH_HOME": "~/.cache/torch",
    "TFDS_DATA_DIR": "~/tensorflow_datasets",
    "TORCHINDUCTOR_CACHE_DIR": "",
    "TRITON_CACHE_DIR": "~/.triton",
    "CUDA_CACHE_PATH": "~/.nv",
}


def divert(folder: str, downloads: str) -> Overlay:
    """From now on, this process changes nothing but libraries' caches and its own scratch."""
    tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp()
    given = (os.environ.get(name, usual) for name, usual in _CACHES.items())
    caches = [Path(each).expanduser().absolute() for each in given if each]
    free = [str(each) for each in caches if each.is_dir() and not Path(folder).is_relative_to(each)]
    free += ["/dev", "/proc", tempfile.tempdir, os.path.realpath(tempfile.tempdir), downloads]
    overlay = Overlay(free, downloads)
    overlay.start(folder)
    allow_writes_only_in(free)
    for module, functions in _FUNCTIONS.items():
        when_imported(module, functools.partial(_wrap_all, overlay, functions))
    return overlay


def _wrap_all(overlay: Overlay, functions: dict[str, dict[str, Role | None]], module: Any) -> None:
    for path, roles in functions.items():
        *outer, name = path.split(".")
        owner = functools.reduce(getattr, outer, module)
        setattr(owner, name, _diverted(overlay, getattr(owner, name), roles))


def _diverted(overlay: Overlay, function: Any, roles: dict[str, Role | None]) -> Any:
    names = [*roles, ""]
    paths = [(place, name, role) for place, (name, role) in enumerate(roles.items()) if role]

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs and any(kwargs[key] is not None for key in kwargs if key.endswith("dir_fd")):
            return function(*args, **kwargs)  # It walks a folder that was diverted as a whole.
        given: Any = dict(enumerate(args)) | kwargs
        for place, name, role in paths:
            key = place if place in given else name
            if isinstance(given.get(key), str | bytes | os.PathLike):
                path, following = os.fsdecode(given[key]), names[place + 1]
                if callable(role):
                    role = role(given.get(place + 1, given.get(following)))
                is_path = path and "://" not in path and not path.startswith((":memory:", "file:"))
                if is_path and (diverted := getattr(overlay, role)(path)) != path:
                    given[key] = diverted
        positional = [given.pop(place) for place in range(len(args))]
        return function(*positional, **given)

    # As a class's attribute, a built-in function does not become a method.
    return staticmethod(call) if inspect.isbuiltin(function) else call
