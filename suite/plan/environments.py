"""TensorFlow's own environment: its CUDA wheels and torch's overwrite each other's files."""

import importlib.metadata
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from suite.errors import StorageError
from suite.storage import cache_folder, writing


def _folder(name: str) -> Path:
    return cache_folder() / "environments" / f"{name}-py{sys.version_info[0]}.{sys.version_info[1]}"


def _python(name: str) -> Path:
    return _folder(name) / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def interpreter(name: str) -> str | None:
    """The implementation's own interpreter, if `doctor --fix` finished building one."""
    finished = (_folder(name) / "ready").exists() and _python(name).exists()
    return str(_python(name)) if finished else None


def tensorflow_requirements() -> list[str]:
    """The versions of this environment, so that both Keras contenders run the same Keras."""

    def pin(package: str) -> str:
        try:
            return f"=={importlib.metadata.version(package)}"
        except importlib.metadata.PackageNotFoundError:
            return ""

    return [f"tensorflow[and-cuda]{pin('tensorflow')}", f"keras{pin('keras')}"]


def build_environment(name: str, requirements: Sequence[str]) -> None:
    # A virtual environment cannot be renamed into place, so a marker says that it is whole.
    folder = _folder(name)
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / f"{folder.name}.lock"):
            if interpreter(name):
                return
            for command in (
                [sys.executable, "-m", "venv", "--clear", str(folder)],
                [str(_python(name)), "-m", "pip", "install", *requirements],
            ):
                if subprocess.run(command, stdout=2).returncode:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise StorageError(
                        f"Could not build {folder}: `{' '.join(command[1:])}` failed, as shown "
                        "above. Check the network and the free space, then try again."
                    )
            (folder / "ready").touch()
