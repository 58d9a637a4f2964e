"""An implementation's own environment, for CUDA wheels that would overwrite those of torch."""

import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from suite.cache import cache_folder
from suite.errors import StorageError
from suite.storage import writing


def _folder(name: str) -> Path:
    return cache_folder() / "environments" / f"{name}-py{sys.version_info[0]}.{sys.version_info[1]}"


def _python(name: str) -> Path:
    return _folder(name) / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def interpreter(name: str) -> str | None:
    """The implementation's own interpreter, if `doctor --fix` finished building one."""
    finished = (_folder(name) / "ready").exists() and _python(name).exists()
    return str(_python(name)) if finished else None


def pinned(requirements: Sequence[str]) -> list[str]:
    """To the versions of this environment, so that all Keras contenders run the same Keras."""

    def pin(requirement: str) -> str:
        try:
            return f"{requirement}=={importlib.metadata.version(requirement.partition('[')[0])}"
        except importlib.metadata.PackageNotFoundError:
            return requirement

    return [pin(requirement) for requirement in requirements]


def _steps(name: str, requirements: Sequence[str]) -> list[tuple[list[str], str]]:
    """Each command, with the remedy for its failure.

    Colab and Debian's Python cannot put pip into a new environment, so the present pip installs
    into it from outside. Only an environment that has no pip needs that ability.
    """
    python, create = str(_python(name)), [sys.executable, "-m", "venv", "--clear"]
    pip = [python, "-m", "pip"]
    if importlib.util.find_spec("pip"):
        create, pip = [*create, "--without-pip"], [sys.executable, "-m", "pip", "--python", python]
    lacks_venv = "Install Python's venv module, which Debian, Ubuntu and Colab call python3-venv"
    return [
        ([*create, str(_folder(name))], lacks_venv),
        ([*pip, "install", *requirements], "Check the network and the free space"),
    ]


def build_environment(name: str, requirements: Sequence[str]) -> None:
    # A virtual environment cannot be renamed into place, so a marker says that it is whole.
    folder = _folder(name)
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / f"{folder.name}.lock"):
            if interpreter(name):
                return
            for command, remedy in _steps(name, requirements):
                if subprocess.run(command, stdout=2).returncode:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise StorageError(
                        f"Could not build {folder}: `{' '.join(command[1:])}` failed, as shown "
                        f"above. {remedy}, then try again."
                    )
            (folder / "ready").touch()
