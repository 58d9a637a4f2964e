"""Importing the user's code, or calling its function, neither trains nor changes a file."""

import builtins
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from suite import BadInput
from suite.contract.code_model import ModelSource
from suite.loaders.opening import open_loaders
from suite.models.code.loading import call, find_function
from suite.workers.process import run_job
from tests.models.jobs import Import
from tests.running import plan

START = """\
import atexit, logging, os, pathlib, shutil, subprocess, tarfile, tempfile
import numpy as np, torch
net, x = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10)), torch.ones(2, 784)
def build():
    return net
"""
KERAS = """
import keras
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
x, y = np.ones((4, 3), "float32"), np.ones(4, "float32")
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Writes a file among the user's earlier results, and returns its source."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "argv", [*sys.argv])
    Path("out").mkdir()
    for name in ("best.pt", "best.weights.h5", "best.npy", "out/log.txt"):
        Path(name).write_text("a week of training")

    def write(code, start=START, name="train.py"):
        Path(name).write_text(start + textwrap.dedent(code))
        return ModelSource("build", str(tmp_path / name))

    return write


@pytest.mark.parametrize(
    ("code", "deed"),
    [
        ("net(x).sum().backward()", "train"),
        ("from torch.autograd import grad\ngrad(net(x).sum(), net[1].weight)", "train"),
        ("torch.func.grad(lambda w: (x * w).sum())(x)", "train"),
        (f"{KERAS}model.fit(x, y)", "train"),
        (f"{KERAS}model.train_on_batch(x, y)", "train"),
        ("os.makedirs('a/b'); open('a/b/log', 'w').close(); net(x).sum().backward()", "train"),
        ("torch.save(net.state_dict(), 'best.pt')", "save"),
        ("from torch import save\nsave(f='new.pt', obj=net)", "save"),
        ("torch.export.save(None, 'best.pt')", "save"),
        ("from safetensors.torch import save_file\nsave_file({'x': x}, 'best.pt')", "save"),
        (f"{KERAS}model.save_weights('best.weights.h5')", "save"),
        ("import h5py\nh5py.File('best.weights.h5', 'w')", "change"),
        ("np.save('best.npy', x)", "change"),
        ("open('out/log.txt', 'a')", "change"),
        ("pathlib.Path('out/log.txt').write_text('')", "change"),
        ("os.open('best.pt', os.O_RDWR | os.O_TRUNC)", "change"),
        ("tarfile.open('best.pt', 'w')", "change"),
        ("shutil.rmtree('out', ignore_errors=True)", "change"),
        ("shutil.copy('best.npy', 'best.pt')", "change"),
        ("pathlib.Path('best.pt').unlink()", "change"),
        ("open('new', 'w').close(); os.replace('new', 'best.pt')", "change"),
        ("os.system('rm -r out/*')", "run a program"),
        ("subprocess.run(['rm', 'best.pt'])", "run a program"),
    ],
)
def test_an_import_is_stopped_before_it_changes_anything(code, deed, script, tmp_path):
    source = script(code)
    before = contents(tmp_path)
    with pytest.raises(BadInput, match=rf"train.py would {deed}.*\(train.py, line .*__main__"):
        find_function(source)
    assert contents(tmp_path) == before


def test_an_ordinary_import_works_and_leaves_no_wrapper(script, tmp_path, monkeypatch):
    (cache := tmp_path / "downloads").mkdir()
    (cache / "index.npy").write_text("old")
    monkeypatch.setenv("TORCH_HOME", str(cache))
    source = script(f"""
        import filelock, urllib.request
        os.makedirs("out", exist_ok=True)
        logging.getLogger(__name__).addHandler(logging.FileHandler("out/log.txt", "w"))
        logging.getLogger(__name__).error("imported")
        _, part = tempfile.mkstemp(dir=".")
        urllib.request.urlretrieve({(tmp_path / "best.pt").as_uri()!r}, part)
        with filelock.FileLock("data.lock"):
            os.rename(part, "data.zip")
        np.save("downloads/index.npy", x)
        np.memmap("best.npy", "uint8")
        subprocess.run([{sys.executable!r}, "-V"])
        torch.autograd.grad(net(x).sum(), net[1].weight, create_graph=True)
        if __name__ == "__main__":
            net(x).sum().backward()
    """)
    Path("data.lock").touch()
    originals = builtins.open, torch.save, torch.autograd.backward
    assert call(source, torch.nn.Module, "module")
    assert (builtins.open, torch.save, torch.autograd.backward) == originals
    assert Path("data.zip").read_text() == Path("out/log.txt").read_text() == "a week of training"
    assert (cache / "index.npy").read_bytes() != b"old"


def test_a_module_is_guarded_however_and_whenever_it_is_imported(script, tmp_path):
    script("net(x).sum().backward()", name="experiment.py")
    lazy = find_function(script("def build():\n    import experiment", start="", name="lazy.py"))
    for load in (
        lambda: find_function(ModelSource("build", module="experiment", folder=str(tmp_path))),
        lambda: find_function(script("from experiment import build", start="")),
        lazy,
    ):
        with pytest.raises(BadInput, match=r"Importing experiment.py would train"):
            load()


def test_a_function_may_initialise_a_model_but_not_train_or_save_it(script):
    def built(name, line):
        code = f"def build():\n    {line}\n    return net"
        return call(script(code, name=f"{name}.py"), torch.nn.Module, "module")

    assert built("once", "net(x).sum().backward()")[1].weight.grad is not None
    with pytest.raises(BadInput, match=r"Calling loop.py:build would train.*only builds"):
        built("loop", "for _ in range(9): net(x).sum().backward()")
    with pytest.raises(BadInput, match=r"Calling saves.py:build would save"):
        built("saves", "torch.save(net, 'new.pt')")


def test_a_loaders_function_may_keep_its_samples_in_a_new_file(script):
    code = "def build():\n    torch.save(x, {!r})\n    return [(x[0], 0)]"
    assert open_loaders(script(code.format("samples.pt")), 1) and Path("samples.pt").exists()
    with pytest.raises(BadInput, match=r"would change .*best.pt"):
        open_loaders(script(code.format("best.pt"), name="other.py"), 1)


STUBBORN = """
def save():
    torch._C.PyTorchFileWriter("best.pt").write_end_of_file()  # No wrapper sees this.
atexit.register(save)
while True:
    try:
        net(x).sum().backward()
    except:
        save()
    finally:
        save()
"""


@pytest.mark.parametrize("flag", ["torch_model", "torch_loss", "data"])
def test_no_handler_of_a_stopped_script_runs(flag, script, tmp_path):
    source = script(STUBBORN)
    before = contents(tmp_path)
    with pytest.raises(BadInput, match=r"^Importing train.py would train"):
        plan("pure_torch", timeout=60, **{flag: f"{source.path}:build"})
    assert contents(tmp_path) == before


TAPE = """
import tensorflow as tf
@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(x))
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
step()
"""


@pytest.mark.parametrize(
    ("name", "code", "deed"),
    [
        ("keras_tf", TAPE, "train"),
        ("keras_tf", "import tensorflow as tf\ntf.train.Checkpoint().write('best')", "save"),
        ("keras_jax", "import jax\nstep = jax.jit(jax.grad(abs))\nstep(1.0)", r"train.*step\(1"),
    ],
)
def test_other_backends_are_guarded(name, code, deed, script, tmp_path):
    source, planned = script(KERAS + code, start="import numpy as np"), plan(name)
    before = contents(tmp_path)
    with pytest.raises(BadInput, match=f"would {deed}"):
        run_job(Import(planned.assignment(planned.contenders[0]), source), None, 60)
    assert contents(tmp_path) == before
