"""An implementation from another package, with no options, no preset and no runtime."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from suite import BadInput, api
from suite.engine.engine import Engine
from suite.plan import doctor
from suite.workers import limits
from tests.running import QUICK, epochbench, plan

EXAMPLE = Path("examples/numpy_dense")
WORK = {"model": "mlp", "optimizer": "sgd", "rounds": 1}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the example, laid out as pip would install it."""
    site = tmp_path / "site"
    shutil.copytree(EXAMPLE / "numpy_dense", site / "numpy_dense")
    ((group, points),) = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"][
        "entry-points"
    ].items()
    (info := site / "numpy_dense-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: numpy-dense\nVersion: 1\n")
    lines = [f"{name} = {value}" for name, value in points.items()]
    (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.syspath_prepend(site)
    yield site / "numpy_dense"
    for name in [name for name in sys.modules if name.startswith("numpy_dense")]:
        del sys.modules[name]


def change(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_it_is_checked_and_ranked(package, tmp_path):
    flags = [*QUICK, "--model", "mlp", "--optimizer", "sgd", "--rounds", 2, "--json"]
    done = epochbench("run", "numpy_dense", "pure_torch", *flags, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    ours, theirs = results["contenders"]
    assert (ours["status"], ours["options"], results["work"]) == ("ok", {"malloc": "keep"}, "same")
    assert ours["trials"][0]["loss"] == pytest.approx(theirs["trials"][0]["loss"], rel=1e-4)
    assert results["comparisons"][0]["low"] > 0
    assert "numpy_dense" in (tmp_path / "out" / "report.html").read_text()


def test_every_command_copes_with_it(package, tmp_path, monkeypatch):
    given = WORK | {"contenders": ["numpy_dense"], "device": "cpu", "samples": 64}
    study, _ = api.execute("tune", given, tmp_path / "tune", False)
    assert study.tuning[0].recommended == "numpy_dense"
    assert study.runs["numpy_dense"].contenders[1].choice
    untuned = Engine().check(plan("numpy_dense:tuned", batch_size=8, **WORK))
    assert "no preset for cpu" in " ".join(untuned.warnings)
    assert Engine().run(plan("numpy_dense", load_only=True, **WORK)).contenders[0].ranked
    assert not doctor.diagnose(["numpy_dense"]).problems
    with pytest.raises(BadInput, match="no choice of input pipelines"):
        api.execute("pipelines", given, tmp_path / "pipelines", False)
    (refusing,) = Engine().check(plan("numpy_dense")).contenders
    assert (refusing.status, refusing.reason[-11:]) == ("unavailable", "--model mlp")
    assert plan("numpy_dense", threads=1).contenders[0].unavailable == "it cannot obey --threads"
    monkeypatch.setattr(limits, "available_bytes", lambda: 20 * 10**6)
    assert plan("numpy_dense", samples=4096).contenders[0].unavailable.endswith("use --samples")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("def load(", "def lode(", "needs the methods load"),
        ("range(epochs)", "range(3)", "timed 3 epochs, not 4"),
        ("self.rate * self", "2 * self.rate * self", "update_norm is off"),
    ],
)
def test_a_trainer_that_breaks_a_rule_is_told_which(old, new, reason, package):
    change(package / "trainer.py", old, new)
    (found,) = Engine().run(plan("numpy_dense", **WORK)).contenders
    assert not found.ranked and reason in found.reason


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [('"numpy_dense"', '"other"', "with the name numpy_dense"), ("suite.", "sweet.", "sweet")],
)
def test_a_broken_package_stands_only_in_its_own_way(old, new, reason, package):
    change(package / "options.py", old, new)
    with pytest.raises(BadInput, match=reason):
        plan("numpy_dense")
    assert len(plan().contenders) == 3
    assert "numpy_dense" in doctor._chosen(())
    assert reason in doctor._examine("numpy_dense").error
