"""Functions and models that exist only in the caller's memory, as a notebook's do."""

import json
import pickle
import subprocess
import sys
import threading

import pytest

from suite import BadInput, run
from suite.models.code.serialization import pack, unpack
from tests.parity import realistic as r
from tests.parity.inspecting import inspect, verdict

CELLS = """
import keras, suite, torch
from keras import layers, ops
from tests.running import as_in_the_running_test
from torch import nn

WIDTH = 8

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(784, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 10))

class Squash(layers.Layer):
    def call(self, x):
        return ops.tanh(x)

def build():
    flat = layers.Lambda(lambda x: ops.reshape(x, (-1, 784)))
    head = layers.Dense(10, "softmax")
    return keras.Sequential([keras.Input((28, 28, 1)), flat, layers.Dense(WIDTH), Squash(), head])

model = build()
model.compile("adam", "sparse_categorical_crossentropy")
flags = dict(samples=64, epochs=1, rounds=1, device="cpu", precision="bfloat16", out="out")
with as_in_the_running_test():
    stock = "pure_torch", "keras_torch", "keras_tf"
    suite.run(*stock, torch_model=lambda: Net(), keras_model=model, **flags)
"""


@pytest.mark.slow
def test_a_function_and_a_built_keras_model_from_cells_give_a_checked_run(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    subprocess.run([sys.executable, "-c", CELLS], cwd=tmp_path, check=True, timeout=600)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert [(c["reason"], len(c["trials"])) for c in results["contenders"]] == [(None, 1)] * 3
    assert results["work"] == "same" and "keras_model=YOUR_KERAS_MODEL" in results["command"]


def test_built_models_are_copied_and_left_as_they_are():
    ours, theirs = r.torch_vit().eval(), r.keras_vit()
    before = [parameter.clone() for parameter in ours.parameters()]
    assert verdict(ours, theirs) == "same"
    assert not ours.training and all(map(lambda a, b: a.equal(b), before, ours.parameters()))


def test_a_model_from_memory_has_an_identity_that_lasts():
    digests = [inspect(r.torch_lstm(kind)).sha256 for kind in ("LSTM", "LSTM", "GRU")]
    assert digests[0] == digests[1] != digests[2]


def test_what_cannot_be_handed_over_is_refused_with_a_remedy():
    lock = threading.Lock()
    with pytest.raises(BadInput, match=r"cannot be sent to the workers.*lock.*Give a function"):
        run(torch_model=lambda: lock)
    with pytest.raises(BadInput, match="torch_model cannot be this Sequential"):
        pack("torch_model", r.keras_lstm())


def test_a_keras_model_that_its_config_cannot_rebuild_is_refused_with_a_remedy():
    model = r.keras_subclass()
    model.get_config = lambda: {"unknown": 1}
    with pytest.raises(BadInput, match=r"cannot be rebuilt.*Give a function"):
        inspect(keras=model)


WITHOUT_CLOUDPICKLE = """
import importlib.machinery as machinery, pickle, sys
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda n, *rest: None if n == "cloudpickle" else find(n, *rest)
from suite.models.code.serialization import unpack
print(unpack(pickle.load(sys.stdin.buffer))()())
"""


def test_an_interpreter_without_cloudpickle_borrows_the_parents():
    source = pickle.dumps(pack("torch_model", lambda: lambda: 6 * 7))
    command = [sys.executable, "-c", WITHOUT_CLOUDPICKLE]
    assert subprocess.check_output(command, input=source, timeout=60).strip() == b"42"


def test_another_version_of_python_is_refused(monkeypatch):
    source = pack("torch_model", lambda: None)
    monkeypatch.setattr(sys, "version_info", (3, 99))
    with pytest.raises(RuntimeError, match="another version of Python"):
        unpack(source)
