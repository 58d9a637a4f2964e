"""The Colab notebook's cells, with the package installed from a git address as they say."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

RUN_CELLS = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
parameters, *cells = json.loads(sys.argv[1])
for cell in [parameters, sys.argv[2], *cells]:
    result = shell.run_cell(cell)
    result.raise_error()
    assert not shell.user_ns.get("_exit_code"), cell
print(sys.modules["suite"].__file__, result.result._repr_html_())
"""
BESIDE_OTHER_TESTS = """
import sys
if "claims" in sys.argv:
    from suite.engine import disturbance
    disturbance.busy_cpu_s = lambda: 0.0
"""


def repository_of(root, folder):
    """The working tree's package as a repository, so that uncommitted changes are tested too."""
    project = tomllib.loads((root / "pyproject.toml").read_text())
    for name in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        shutil.copytree(root / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(root / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test", "--no-gpg-sign"]):
        subprocess.run([*git, *words], check=True)
    return folder.as_uri()


def test_its_cells_end_with_a_verdict_and_a_page(pytestconfig, tmp_path):
    root, installed = pytestconfig.rootpath, tmp_path / "installed"
    notebook = json.loads((root / "notebooks" / "claims.ipynb").read_text())
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    flags = "batch-sampler --device cpu --epochs 1 --rounds 1"
    filled_in = f"REPOSITORY, FLAGS = {repository_of(root, tmp_path / 'source')!r}, {flags!r}"
    installed.mkdir()
    (installed / "sitecustomize.py").write_text(BESIDE_OTHER_TESTS)
    # pip puts the package alone into a folder of its own, and downloads nothing.
    pip = {"PIP_TARGET": str(installed), "PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1"}
    pip |= {"PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_CACHE_DIR": "1"}  # pip reads that 0 as "no".
    paths = {"PATH": f"{installed / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    paths |= {"PYTHONPATH": str(installed), "IPYTHONDIR": str(tmp_path / "ipython")}
    done = subprocess.run(
        [sys.executable, "-c", RUN_CELLS, json.dumps(cells), filled_in],
        cwd=tmp_path,
        env=os.environ | pip | paths,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "batch-sampler: inconclusive" in done.stdout, "one round gives no interval"
    assert f"{installed / 'suite'}" in done.stdout and "<iframe" in done.stdout
    page = (tmp_path / "claims" / "report.html").read_text()
    assert "tensor_dataset / pure_torch:pipeline=batch_sampler" in page
