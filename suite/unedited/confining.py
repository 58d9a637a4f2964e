"""Keeps a script from reaching beyond its process: to trackers, servers, people or programs."""

import argparse
import builtins
import functools
import multiprocessing.process
import os
import re
import socket
import subprocess
import sys
import threading
import traceback
from typing import Any, NoReturn

from suite.errors import abort
from suite.models.code.ownership import is_users_code, users_line
from suite.unedited.imports import when_imported
from suite.unedited.observer import LOADING, Observer

_VARIABLES = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "MLFLOW_TRACKING_URI": "./mlruns",
    "MPLBACKEND": "agg",  # A window would wait to be closed.
}
_STARTS_TRAINING = re.compile(r"\btorchrun\b|\baccelerate launch\b|\bpython[\d.]*\s+\S+\.py\b")


def confine(observer: Observer) -> None:
    os.environ.update(_VARIABLES)
    sys.dont_write_bytecode = True
    when_imported("wandb", _disable_wandb)
    when_imported("mlflow", lambda module: setattr(module, "set_tracking_uri", lambda uri: None))
    builtins.input = lambda *_: _refuse("asks for input", "Give that value as an argument")
    _before(argparse.ArgumentParser, "error", _refuse_arguments)
    _before(multiprocessing.process.BaseProcess, "start", _refuse_training_process)
    _before(subprocess.Popen, "__init__", _refuse_training_program)
    _before(os, "system", functools.partial(_refuse_training_program, None))
    _before(socket.socket, "connect", functools.partial(_note_connection, observer))


def _disable_wandb(wandb: Any) -> None:
    start = wandb.init
    wandb.init = lambda *args, **kwargs: start(*args, **kwargs | {"mode": "disabled"})
    wandb.login = lambda *args, **kwargs: True


def _before(owner: Any, name: str, check: Any) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        check(*args, **kwargs)
        return function(*args, **kwargs)

    setattr(owner, name, checked)


def _refuse(deed: str, remedy: str) -> NoReturn:
    line = users_line((frame.filename, frame.lineno or 0) for frame in traceback.extract_stack())
    abort(f"Your script {deed}{line}. {remedy}.")


def _refuse_arguments(_: Any, message: str) -> None:
    _refuse(f"rejects its arguments: {message}", "Give those that it takes")


def _refuse_other_processes() -> NoReturn:
    _refuse("starts another process that may train", "Give the script that trains, on one device")


def _refuse_training_process(process: Any) -> None:
    """Pools and a loader's workers are daemons, or run a function of their library."""
    code = getattr(vars(process).get("_target"), "__code__", None)
    file = code.co_filename if code else ""
    if not process.daemon and file and (is_users_code(file) or file.endswith("spawn.py")):
        _refuse_other_processes()


def _refuse_training_program(_: Any, args: Any = "", *others: Any, **keywords: Any) -> None:
    text = " ".join(map(str, args)) if isinstance(args, list | tuple) else str(args)
    if (found := _STARTS_TRAINING.search(text)) and is_users_code(found[0].split()[-1]):
        _refuse_other_processes()


def _note_connection(observer: Observer, own: socket.socket, address: Any) -> None:
    """Before it trains, a script downloads. Later it would send results, unless it is loading."""
    if own.family not in (socket.AF_INET, socket.AF_INET6):
        return
    if not observer.implementation:
        observer.has_downloaded = True
    elif observer.phase != LOADING and threading.current_thread() is threading.main_thread():
        observer.was_cut_off = True
        raise ConnectionRefusedError("epochbench lets a script send nothing once it trains")
