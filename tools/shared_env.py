"""`shared_env.py COMMAND...` runs a command in the one environment that holds the frameworks.

They take 8 GB. tox would store them once for each of its environments, and it reinstalls
everything whenever two of those take turns in one folder. So its own stay empty.

`shared_env.py --oldest COMMAND...` uses a second environment, with the lowest version that
`pyproject.toml` allows of each dependency.
"""

import hashlib
import os
import platform
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST = sys.argv[1:2] == ["--oldest"]
FOLDER = ROOT / ".tox" / ("shared-oldest" if OLDEST else "shared")
PROGRAMS = FOLDER / ("Scripts" if sys.platform == "win32" else "bin")


def packages() -> list[str]:
    if not OLDEST:
        return ["-e", f"{ROOT}[dev,jax,hf,timm]"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = project["dependencies"] + project["optional-dependencies"]["jax"]
    floors = [requirement.replace(">=", "==", 1) for requirement in needed]
    return ["-e", str(ROOT), *floors, "pytest", "hypothesis"]  # The linters need later versions.


def install() -> None:
    """Install once, and again if pyproject.toml changes or the project or its Python moves."""
    place = ascii((str(ROOT), sys.base_prefix, sys.version))
    state = f"{place} {hashlib.sha256((ROOT / 'pyproject.toml').read_bytes()).hexdigest()}"
    marker = FOLDER / "installed"
    earlier = marker.read_text() if marker.exists() else ""
    if earlier == state:
        return
    print(f"Installing into {FOLDER}. The first time, this takes a few minutes.", flush=True)
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        sys.exit(
            "torch has published nothing for Intel Macs since 2.2, and epochbench needs 2.11. On "
            "Apple silicon, use a Python that is built for arm64."
        )
    create = [sys.executable, "-m", "venv", "--clear", FOLDER]
    if not earlier.startswith(place) and subprocess.call(create):
        sys.exit("Python's venv module failed. On Debian, Ubuntu and Colab, install python3-venv.")
    pip = [PROGRAMS / "python", "-m", "pip"]
    if subprocess.call([*pip, "install", "--quiet", "--no-compile", *packages()]):
        sys.exit("The installation failed, as shown above. Check the network and free space.")
    marker.write_text(state)


if __name__ == "__main__":
    install()
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    os.environ["VIRTUAL_ENV"] = str(FOLDER)
    program, *arguments = sys.argv[2 if OLDEST else 1 :]
    command = [str(PROGRAMS / program), *arguments]
    if sys.platform == "win32":  # There, exec returns to the caller at once.
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
