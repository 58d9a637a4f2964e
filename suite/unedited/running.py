"""Runs a script under an observer, and words its failures."""

import ast
import importlib
from typing import NoReturn

from suite.contract import Dataset
from suite.contract.batch import assembled
from suite.contract.script import Script
from suite.errors import BadInput, Unavailable, describe_error
from suite.frameworks.gpu_errors import is_out_of_memory
from suite.unedited.observer import Observer

_ENDLESS = 10**9


def observe(observer: Observer) -> None:
    importlib.import_module("suite.unedited.keras_steps").watch(observer)


def run(script: Script, data: Dataset, batch_size: int, observer: Observer) -> NoReturn:
    """Only the observer can end this without an error."""
    while True:
        try:
            _fit(script, data, batch_size)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, Unavailable):
                raise
            cause = str(error) if isinstance(error, BadInput) else describe_error(error)
            raise ScriptFailed(cause.rstrip(".")) from error
        observer.on_end()


class ScriptFailed(Exception):
    """Its text has the error and the user's line."""


def _fit(script: Script, data: Dataset, batch_size: int) -> None:
    keras = importlib.import_module("keras")
    model = importlib.import_module("suite.models.code.loading").call(
        script.source, keras.Model, "keras.Model"
    )
    batch = assembled(ast.literal_eval(script.source.batch), data.split("train").arrays)
    x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
    model.fit(x, y, sample_weight=weights, batch_size=batch_size, epochs=_ENDLESS, verbose=0)
