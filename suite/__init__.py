"""epochbench: which framework trains an epoch fastest on this machine?

The functions here and the two exceptions are the Python interface. Submodules are internal.
"""

from __future__ import annotations

# suite.api is imported by name and on use, because workers import this package under
# interpreters that have only NumPy.
from importlib import import_module
from typing import TYPE_CHECKING, Any

from suite.errors import BadInput, StorageError

if TYPE_CHECKING:
    from os import PathLike

    from suite.api import Checked, ShownResults, ShownStudy
    from suite.studies.port import Port

__all__ = ["BadInput", "StorageError", "check", "explain", "load", "port", "run"]


def run(
    *contenders: str, out: str | PathLike[str] | None = None, resume: bool = False, **flags: Any
) -> ShownResults | ShownStudy:
    """Do what `epochbench run` does. Flags are keywords: `batch_size=64`, or a list to sweep.

    `script` is a path, a file with its arguments, or a function that trains.
    `data` also takes `(x, y)`, a DataFrame, a `(train, test)` pair, or a loader: a torch Dataset or
    DataLoader, a tf.data.Dataset, a PyDataset, a Hugging Face Dataset or a function that makes it.
    `torch_model` and `keras_model` also take a model, or a function that builds one.
    """
    return import_module("suite.api").measure("run", contenders, out, resume, flags)


def explain(
    *contenders: str | PathLike[str], out: str | PathLike[str] | None = None, **flags: Any
) -> ShownResults | ShownStudy:
    """Do what `epochbench explain` does, with the keywords of `run` or with a results folder."""
    return import_module("suite.api").measure("explain", contenders, out, False, flags)


def check(*contenders: str, **flags: Any) -> Checked:
    """Do what `epochbench check` does, with the keywords of `run`."""
    return import_module("suite.api").check(contenders, flags)


def port(
    model: Any = "", out: str | PathLike[str] | None = None, force: bool = False, **flags: Any
) -> Port:
    """Do what `epochbench port` does. `model` may also be a model, or a function that builds one.

    The result prints as the port's code, and its `build()` gives the model with its weights.
    """
    return import_module("suite.api").port(model, out, force, flags)


def load(path: str | PathLike[str]) -> ShownResults | ShownStudy:
    """Read stored results from their file or folder."""
    return import_module("suite.api").load(path)
