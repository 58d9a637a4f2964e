"""A port takes other sizes, saves and loads, and can be made in a notebook."""

import os
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import suite
from suite.frameworks.program import run_text
from tests.data.files import read
from tests.models.translate import test_operations
from tests.models.translate.translating import checked_port, noise, saved
from tests.running import lean_python


class Speller(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.places = nn.Embedding(12, 8), nn.Parameter(torch.randn(40, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 12)

    def forward(self, ids):
        steps = ids.shape[1]
        x = self.table(ids) + self.places[:steps] / steps
        return self.head(self.block(x, torch.ones(steps, steps, dtype=torch.bool).triu(1)))


@pytest.fixture(scope="module")
def speller():
    torch.manual_seed(0)
    model = Speller().eval()
    return model, suite.port(model, data="synthetic:9:12", task="next_token", inputs="tokens")


def test_a_port_from_a_notebook_gives_the_originals_logits_at_other_lengths(speller):
    model, port = speller
    assert "any size" in port.notes[0] and repr(port) == port.code
    ported = port.build()
    for steps in (1, 5, 33):
        ids = torch.randint(12, (3, steps))
        torch.testing.assert_close(ported(ids), model(ids), atol=1e-5, rtol=1e-4)


def test_a_torch_port_takes_other_lengths_its_own_state_and_the_compiler(speller, tmp_path):
    data = read("synthetic:9:12", samples=12, task="next_token", inputs="tokens")
    there = saved(speller[1].code, tmp_path / "there.py")
    port = run_text(checked_port("keras", there, data, any_size=True))
    first, second, ids = port.build().eval(), port.build().eval(), torch.randint(12, (2, 17))
    second.load_state_dict(first.state_dict())
    compiled = torch.compile(second, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(ids), first(ids))


def test_an_image_port_takes_other_sizes():
    def build():
        stem = nn.Conv2d(3, 4, 3, 2, 1), nn.MaxPool2d(3, 2, 1), nn.Conv2d(4, 10, 1)
        return nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    assert "keras.Input((None, None, 3))" in checked_port("torch", build, noise(), any_size=True)


_SAVE_AND_LOAD = """
import runpy, sys, keras, numpy as np
for path, x in ("a.py", np.arange(14).reshape(2, 7) % 12), ("b.py", np.ones((2, 12, 12, 3))):
    model = runpy.run_path(path)["build"]()
    model.save("model.keras")
    both = model, keras.models.load_model("model.keras")
    outputs = (each.predict(x, verbose=0) for each in both)
    np.testing.assert_allclose(*outputs, 1e-5)
"""


@pytest.mark.parametrize(
    "backend", ["torch", *(pytest.param(b, marks=pytest.mark.slow) for b in ("jax", "tensorflow"))]
)
def test_a_keras_port_survives_saving_and_loading(backend, speller, tmp_path):
    saved(speller[1].code, tmp_path / "a.py")
    saved(checked_port("torch", test_operations.scattering), tmp_path / "b.py")
    environment = os.environ | {"KERAS_BACKEND": backend}
    command = lean_python(_SAVE_AND_LOAD, needs=backend)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_check_and_a_refusal_in_a_notebook():
    arrays = np.random.default_rng(0).random((16, 4)), np.arange(16) % 2
    checked = suite.check("pure_torch", torch_model=nn.Linear(4, 2), data=arrays, batch_size=8)
    assert checked.work == "same" and "pure_torch" in str(checked)

    class Odd(nn.Linear):
        def forward(self, x):
            return super().forward(x).lgamma()

    with pytest.raises(suite.BadInput, match="was not ported: there is no translation for lgamma"):
        suite.port(Odd(4, 2), data=arrays)
