"""Runs a script under an observer, where it can harm nothing, and words its failures."""

import ast
import importlib
import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from suite.contract import Dataset
from suite.contract.batch import assembled
from suite.contract.script import Script
from suite.errors import USER_FOLDERS, BadInput, Unavailable, describe_error
from suite.frameworks.gpu_errors import is_out_of_memory
from suite.models.code.loading import call
from suite.models.code.serialization import unpack
from suite.unedited.confining import confine
from suite.unedited.diverting import divert
from suite.unedited.imports import when_imported
from suite.unedited.observer import Observer
from suite.unedited.overlay import Overlay

_ENDLESS = 10**9


class ScriptFailed(Exception):
    """Its text has the error and the user's line."""


def observe(script: Script, observer: Observer) -> Overlay | None:
    """This comes before any framework is imported, since their threads must be confined too."""
    observer.period = script.updates

    def watch(api: str, _: object) -> None:
        importlib.import_module(f"suite.unedited.{api}_steps").watch(observer)

    for api in ("keras", "torch"):
        when_imported(api, partial(watch, api))
    if not script.is_whole:
        return None
    confine(observer)
    return divert(script.folder, script.downloads)


def run(start: Callable[[], object], observer: Observer, again: Callable[[], object]) -> NoReturn:
    """Only the observer can end this without an error. `again` prepares each further run."""
    while True:
        try:
            start()
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error) or isinstance(error, Unavailable):
                raise
            has_ended = isinstance(error, SystemExit) and not error.code
            if not (has_ended or (observer.was_cut_off and observer.updates > 2 * observer.period)):
                cause = str(error) if isinstance(error, BadInput) else describe_error(error)
                raise ScriptFailed(cause.rstrip(".")) from error
        observer.on_end()
        again()


def run_file(path: str, *arguments: str) -> None:
    """Does what `python PATH ARGUMENTS` does."""
    sys.argv, folder = [path, *arguments], str(Path(path).resolve().parent)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    runpy.run_path(path, run_name="__main__")


def run_whole(script: Script, run: Callable[..., None] = run_file) -> None:
    if script.source.pickled:
        unpack(script.source)()
    else:
        USER_FOLDERS.add(Path(script.source.path).parent)
        run(script.source.path, *script.arguments)


def fit(script: Script, data: Dataset, batch_size: int) -> None:
    keras = importlib.import_module("keras")
    model = call(script.source, keras.Model, "keras.Model")
    batch = assembled(ast.literal_eval(script.source.batch), data.split("train").arrays)
    x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
    model.fit(x, y, sample_weight=weights, batch_size=batch_size, epochs=_ENDLESS, verbose=0)
