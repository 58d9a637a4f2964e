"""Virtual environments for the implementations whose CUDA wheels would overwrite torch's."""

import contextlib
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from suite.cache import cache_folder
from suite.contract.registry import implementation
from suite.errors import StorageError
from suite.plan import nvml
from suite.storage import writing
from suite.workers.process import MAIN_PACKAGES

#: This line of a .pth file puts the main environment's packages after the environment's own.
_SEE_MAIN_PACKAGES = (
    "import os, site; list(map(site.addsitedir, filter(None, "
    f"os.environ.get({MAIN_PACKAGES!r}, '').split(os.pathsep))))\n"
)


def _folder(name: str) -> Path:
    return cache_folder() / "environments" / f"{name}-py{sys.version_info[0]}.{sys.version_info[1]}"


def _python(name: str) -> Path:
    return _folder(name) / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def requirements(name: str) -> list[str]:
    """Return what to install, pinned to our versions so that all contenders run the same Keras."""

    def pin(requirement: str) -> str:
        try:
            return f"{requirement}=={importlib.metadata.version(requirement.partition('[')[0])}"
        except importlib.metadata.PackageNotFoundError:
            return requirement

    return [pin(each) for each in implementation(name).cuda_requirements(nvml.newest_cuda())]


def interpreter(name: str) -> str | None:
    """Return the environment's Python, if it was built for the present versions and driver."""
    with contextlib.suppress(OSError):
        built = (_folder(name) / "ready").read_text().splitlines()
        if built and built == requirements(name) and _python(name).exists():
            return str(_python(name))
    return None


def _steps(name: str, wanted: Sequence[str]) -> list[tuple[list[str], str]]:
    """Return each command that builds the environment, with the remedy for its failure.

    Colab and Debian's Python cannot put pip into a new environment, so the present pip installs
    into it from outside. Only an environment that has no pip needs that ability.
    """
    create = [sys.executable, "-m", "venv", "--clear"]
    pip = [str(_python(name)), "-m", "pip"]
    if importlib.util.find_spec("pip"):
        create.append("--without-pip")
        pip = [sys.executable, "-m", "pip", "--python", str(_python(name))]
    lacks_venv = "Install Python's venv module, which Debian, Ubuntu and Colab call python3-venv"
    return [
        ([*create, str(_folder(name))], lacks_venv),
        ([*pip, "install", *wanted], "Check the network and the free space"),
    ]


def build(name: str) -> None:
    # A virtual environment cannot be renamed into place, so a marker says that it is complete.
    folder = _folder(name)
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / f"{folder.name}.lock"):
            if interpreter(name):
                return
            wanted = requirements(name)
            for command, remedy in _steps(name, wanted):
                if subprocess.run(command, stdout=2).returncode:
                    discard(name)
                    raise StorageError(
                        f"Could not build {folder}: `{' '.join(command[1:])}` failed, as shown "
                        f"above. {remedy}, then try again."
                    )
            packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
            (packages / "epochbench.pth").write_text(_SEE_MAIN_PACKAGES)
            (folder / "ready").write_text("\n".join(wanted))


def discard(name: str) -> None:
    shutil.rmtree(_folder(name), ignore_errors=True)
