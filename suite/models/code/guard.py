"""Stops the user's code if it trains, saves or changes a file while it is imported or builds.

While a guard stands, the functions in `WATCHED` are wrapped. An audit hook would miss what the
frameworks write from C++, and cannot be removed, so it would also slow the steps that are timed.
"""

import atexit
import contextlib
import functools
import glob
import inspect
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from suite.errors import abort
from suite.models.code import ownership

#: Takes a call's arguments, in the order of its parameters. It may return a stand-in for the call.
Check = Callable[..., Any]
_WRITING_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_APPEND
_AT_EXIT = atexit.register
_signature = functools.cache(inspect.signature)


@dataclass
class Guard:
    #: Such as "Importing train.py", and what to do about it.
    subject: str
    remedy: str
    #: Whether it may save new files, as a loader does with the samples that it has prepared.
    may_save: bool = False
    #: The backward passes that are no training yet, such as one that initialises a model.
    spare_gradients: int = 0
    wrappers: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    created: list[Path] = field(default_factory=list)


_guards: list[Guard] = []
#: What guarded code has created in this process, and so may change again.
_created: set[Path] = set()


@contextlib.contextmanager
def standing(guard: Guard) -> Iterator[None]:
    """The innermost guard's rules apply, and the outermost one holds the wrappers."""
    tempfile.gettempdir()  # The first call writes a file, under a lock that our checks would need.
    _guards.append(guard)
    try:
        with guard.wrappers:
            for module in () if _guards[1:] else WATCHED:
                watch(module)
            yield
    finally:
        _guards.remove(guard)


def watch(module: str) -> None:
    """Wraps the functions of a module that has been imported, if a guard stands."""
    if not (_guards and sys.modules.get(module)):
        return
    undo = _guards[0].wrappers.callback
    for path, check in WATCHED.get(module, {}).items():
        *outer, name = path.split(".")
        owner = functools.reduce(getattr, outer, sys.modules[module])
        original = getattr(owner, name)
        if inspect.isclass(owner) and name not in vars(owner):
            undo(delattr, owner, name)
        else:
            undo(setattr, owner, name, original)
        setattr(owner, name, _wrapped(original, check))


def _wrapped(function: Callable[..., Any], check: Check) -> Callable[..., Any]:
    """Code may keep the wrapper, by `from torch import save`, so it also works without a guard."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _guards and (stand_in := check(*_in_order(function, args, kwargs))):
            return stand_in(function, *args, **kwargs)
        return function(*args, **kwargs)

    # As a class's attribute, a built-in function does not become a method.
    return staticmethod(wrapper) if inspect.isbuiltin(function) else wrapper


def _in_order(function: Callable[..., Any], args: Any, kwargs: Any) -> Iterable[Any]:
    if function is _AT_EXIT:  # It has no signature.
        return ()
    given = _signature(function).bind(*args, **kwargs)
    given.apply_defaults()
    return given.arguments.values()


def remove_created() -> None:
    """Removes the files that guarded code has made, other than in a cache."""
    while created := _guards[0].created:
        with contextlib.suppress(OSError):
            path = created.pop()
            path.rmdir() if path.is_dir() else path.unlink()


def _stop(deed: str) -> NoReturn:
    guard = _guards[-1]
    line = ownership.users_line((f.filename, f.lineno or 0) for f in traceback.extract_stack())
    remove_created()
    abort(f"{guard.subject} would {deed}{line}, so it was stopped there. {guard.remedy}")


def _called_by_user() -> bool:
    """Whether the user's code makes this call, itself or through Python's own library."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        path = Path(file := frame.f_code.co_filename)
        if ownership.is_packaged(path) and not ownership.is_ours(path):
            return False
        if ownership.is_users_code(file):
            return True
    return False


def _resolved(given: Any) -> Path | None:
    """Returns None for a buffer or a file descriptor."""
    is_path = isinstance(given, str | bytes | os.PathLike)
    return Path(os.path.realpath(os.fsdecode(given))) if is_path else None


def _is_disposable(path: Path) -> bool:
    return ownership.is_temporary(path) or (ownership.is_cached(path) and not _called_by_user())


def _must_stay(path: Path) -> bool:
    if not (path.is_file() or path.is_dir()) or _created & {path, *path.parents}:
        return False
    is_lock = path.is_file() and not path.stat().st_size and not _called_by_user()
    return not (is_lock or _is_disposable(path))


def _changes(*given: Any) -> None:
    """A new file is let through, since it may be a download. `_stop` removes it again."""
    for path in filter(None, map(_resolved, given)):
        if not os.path.lexists(path):
            _created.add(path)
            _guards[0].created += [] if ownership.is_cached(path) else [path]
        elif _must_stay(path):
            _stop(f"change {path}")


def _opens(file: Any, mode: Any, *_: Any) -> None:
    # "r+" is how NumPy and others map a file that they only read.
    if str(mode).startswith(("w", "a", "x")):
        _changes(file)


def _opens_for(_: Any, file: Any, mode: Any, *others: Any) -> None:
    _opens(file, mode)


def _opens_with_flags(path: Any, flags: int, _: int, folder: int | None) -> None:
    creates = flags & os.O_CREAT and not os.path.lexists(path)
    if folder is None and (creates or flags & _WRITING_FLAGS):
        _changes(path)


def _makes_folder(path: Any, _: int, folder: int | None) -> None:
    if folder is None and not os.path.lexists(path):
        _changes(path)


def _removes(path: Any, folder: int | None = None) -> None:
    if folder is None:  # Otherwise it is part of a tree, which has been checked as a whole.
        _changes(path)


def _changes_first(path: Any, *_: Any) -> None:
    _changes(path)


def _changes_second(_: Any, path: Any, *others: Any) -> None:
    _changes(path)


def _moves(source: Any, target: Any, *_: Any) -> None:
    _changes(source, target)


def _saves(_: Any, target: Any, *others: Any) -> None:
    path = _resolved(target) or _resolved(getattr(target, "name", None))
    if path and not (_guards[-1].may_save or _is_disposable(path)):
        _stop(f"save {path}")
    _changes(path)


def _runs(command: Any) -> None:
    """What a program does cannot be seen, so it must not be handed a file of the user's."""
    text = " ".join(map(str, command)) if isinstance(command, list | tuple) else str(command)
    words = re.findall(r"[^\s;&|<>='\"]+", text)[1:] if _called_by_user() else []
    for name in (name for word in words for name in glob.glob(word)):  # noqa: PTH207
        if _must_stay(path := Path(name).resolve()):
            _stop(f"run a program that can change {path}")


def _trains(*_: Any) -> None:
    _stop("train")


def _backpropagates(*_: Any) -> None:
    _guards[-1].spare_gradients -= 1
    if _guards[-1].spare_gradients < 0:
        _trains()


def _differentiates(y: Any, x: Any, seed: Any, retain: Any, create_graph: bool, *_: Any) -> None:
    if not create_graph:  # Otherwise the gradient is part of a forward pass.
        _backpropagates()


def _makes_gradient_function(*_: Any) -> Callable[..., Any]:
    return lambda transform, *args, **kwargs: _wrapped(transform(*args, **kwargs), _trains)


def _logs(*_: Any) -> Callable[..., Any]:
    """A log is no reason to stop, and no worker's lines belong in it."""
    return lambda create, self, filename, *args, **kwargs: create(self, os.devnull, *args, **kwargs)


def _defers(*_: Any) -> Callable[..., Any] | None:
    """The user's exit handlers would run after the guard, so they are dropped."""
    caller = sys._getframe(2).f_code.co_filename
    return (
        (lambda _, handler, *args, **kwargs: handler) if ownership.is_users_code(caller) else None
    )


#: By module. Every training loop asks its framework for a gradient, and every write that Python
#: does not make itself starts in one of the frameworks' savers, or in those of their formats.
WATCHED: dict[str, dict[str, Check]] = {
    "builtins": {"open": _opens},
    "io": {"open": _opens},
    "os": {
        "open": _opens_with_flags,
        "mkdir": _makes_folder,
        **dict.fromkeys(("remove", "unlink", "rmdir"), _removes),
        **dict.fromkeys(("rename", "replace"), _moves),
        "truncate": _changes_first,
        "system": _runs,
    },
    "shutil": {"rmtree": _changes_first},
    # These three keep `open` under another name.
    "tarfile": {"TarFile.__init__": _opens_for},
    "bz2": {"BZ2File.__init__": _opens_for},
    "lzma": {"LZMAFile.__init__": _opens_for},
    "subprocess": {"Popen.__init__": lambda _, command, *others: _runs(command)},
    "logging": {"FileHandler.__init__": _logs},
    "atexit": {"register": _defers},
    "torch": {
        "autograd.backward": _backpropagates,
        "autograd.grad": _differentiates,
        "func.grad": _makes_gradient_function,
        "func.grad_and_value": _makes_gradient_function,
        **dict.fromkeys(("save", "jit.save", "jit.ScriptModule.save", "export.save"), _saves),
    },
    "keras": {
        **dict.fromkeys(("Model.fit", "Model.train_on_batch"), _trains),
        **dict.fromkeys(("Model.save", "Model.save_weights", "Model.export"), _saves),
    },
    "tensorflow": {
        **dict.fromkeys(("GradientTape.gradient", "gradients"), _trains),
        **dict.fromkeys(("saved_model.save", "train.Checkpoint.save"), _saves),
        "train.Checkpoint.write": _saves,
        "train.CheckpointManager.save": lambda manager, *_: _saves(manager, manager.directory),
        **dict.fromkeys(("io.write_file", "io.gfile.remove", "io.gfile.rmtree"), _changes_first),
        **dict.fromkeys(("io.TFRecordWriter.__init__", "io.gfile.copy"), _changes_second),
        "io.gfile.rename": _moves,
        "io.gfile.GFile.__init__": _opens_for,
    },
    "jax": dict.fromkeys(("grad", "value_and_grad"), _makes_gradient_function),
    "h5py": {"File.__init__": _opens_for},
    "safetensors.torch": {"save_file": _saves},
    "safetensors.numpy": {"save_file": _saves},
}
