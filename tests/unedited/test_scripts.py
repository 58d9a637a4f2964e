"""A script's step is lifted from what it does, and the script itself is timed and sped up."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import suite
from suite.engine.engine import Engine
from suite.plan.settings import parse_settings
from tests.running import lean_python, short_races
from tests.unedited.watching import LOOP, contents, watched, written

GAN = """
import copy, torch
from torch import nn
maker, judge = nn.Sequential(nn.Linear(3, 12), nn.Tanh()), nn.GRU(3, 5)
average, scale = copy.deepcopy(maker), torch.linspace(1, 2, 5)
ours, theirs = (torch.optim.Adam(each.parameters()) for each in (maker, judge))
schedule = torch.optim.lr_scheduler.ExponentialLR(ours, 0.9)
def score(x):
    return (judge(x.view(6, 4, 3).transpose(0, 1), torch.randn(1, 6, 5))[0] * scale).mean()
while True:
    fake = maker(torch.randn(6, 3))
    theirs.zero_grad()
    for half in range(2):
        (score(fake.detach()) - score(torch.rand(6, 12))).backward()
    theirs.step()
    ours.zero_grad()
    (-score(fake)).backward()
    nn.utils.clip_grad_norm_(maker.parameters(), 0.01)
    ours.step()
    schedule.step()
    with torch.no_grad():
        average[0].weight.lerp_(maker[0].weight, 0.1)
"""
CLASSIFIER = """
import sys, torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 16, 3), nn.Linear(16 * 7 * 7, 4)
    def forward(self, x):
        return self.head(F.max_pool2d(F.relu(self.conv(x)), 2).view(-1, 16 * 7 * 7))
if __name__ == "__main__":
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(320, 3, 16, 16), torch.randint(4, (320,)))
    model, losses = Net(), []
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(10):
        for x, y in DataLoader(data, 32, shuffle=True):
            optimizer.zero_grad()
            (loss := F.cross_entropy(model(x), y)).backward()
            optimizer.step()
            losses.append(loss.item())
    torch.save({"model": model, "weights": model.state_dict(), "losses": losses}, sys.argv[1])
"""


def test_a_gan_is_lifted_with_its_recipe_and_what_is_left_out_is_named(tmp_path):
    found = watched(tmp_path, GAN)
    lifted = found.lifted
    assert not lifted.why_not
    for_judge, for_maker = lifted.declared.recipes
    assert (found.script.updates, lifted.batch_size) == (2, 6)
    assert (for_judge["clip_norm"], for_maker["clip_norm"]) == (0, 0.01)
    assert for_maker["shares"][1] == pytest.approx(0.9) and "shares" not in for_judge
    assert len(lifted.arrays) == 8 and ".movedim(0, 1)" in lifted.source.step
    assert "constant_" in lifted.source.step and '.view(len(kept["x"]), 4, 3)' in lifted.source.step
    assert [": average[0].weight.lerp_" in each for each in lifted.left_out] == [True]


def test_a_step_that_its_replay_does_not_match_is_not_lifted(tmp_path):
    script = """
    while True:
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        model.weight.grad.clamp_(-0.01, 0.01)
        optimizer.step()
    """
    written(tmp_path, LOOP, script)
    with contextlib.chdir(tmp_path):
        plan = Engine().planner.plan(parse_settings({"script": "train.py"}))
    assert [c.name for c in plan.contenders] == ["pure_torch:script", "pure_torch:tuned,script"]
    assert "gets other gradients than its loss gives" in plan.workload.model.untranslated


def test_a_flag_that_the_script_decides_is_refused():
    with pytest.raises(suite.BadInput, match="Leave out --batch-size"):
        suite.run(script="train.py", batch_size=4)


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    written(folder := tmp_path_factory.mktemp("classifier"), CLASSIFIER)
    options = "layout=channels_last,bias_last,fused,workers=1"
    with contextlib.chdir(folder), short_races():
        contenders = "pure_torch:script", f"pure_torch:tuned,script,{options}"
        flags = {"rounds": 1, "epochs": 1, "out": "out"}
        return folder, suite.run(*contenders, script="train.py secret.pt", **flags)


def test_the_script_is_timed_through_its_ends_and_its_arguments_stay_private(timed):
    folder, results = timed
    assert [(c.status, c.reason) for c in results.contenders] == [("ok", None)] * 2
    assert results.script.epoch_steps == 10 and results.work == "same"
    phases = results.contenders[0].trials[0].phases
    assert sum(phases.values()) == pytest.approx(1) and min(phases.values()) > 0
    text = " ".join(str(results).split())
    assert "Your script takes" in text and "With our speed-ups" in text and "What to do" in text
    assert not any(b"secret" in (each or b"") for each in contents(folder / "out").values())
    assert not (folder / "secret.pt").exists()
    assert json.loads((folder / "out/results.json").read_text())["hidden_flags"] == ["script"]


def test_its_speedups_train_alike_and_save_what_the_original_loads(timed):
    folder, _ = timed
    assert "import suite" not in (folder / "out/speedups.py").read_text()
    for start in ([], ["out/speedups.py"]):
        subprocess.run(
            [sys.executable, *start, "train.py", f"{len(start)}.pt"], cwd=folder, check=True
        )
    load = "from train import *; saved = torch.load('1.pt', weights_only=False); "
    load += "Net().load_state_dict(saved['weights']); saved['model'](torch.ones(1, 3, 16, 16)); "
    load += "torch.testing.assert_close(saved['losses'], torch.load('0.pt', weights_only=False)"
    load += "['losses'], rtol=0.01, atol=0)"
    subprocess.run(lean_python(load), cwd=folder, check=True)


def test_a_function_that_trains_is_the_same_across_frameworks():
    def train():
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        while True:
            x = torch.randn(16, 4)
            optimizer.zero_grad()
            (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()

    results = suite.check("pure_torch", "keras_torch", script=train)
    assert [c.status for c in results.contenders] == ["ok", "ok"] and results.work == "same"


def test_a_keras_script_is_checked_whole_and_as_its_step(tmp_path, monkeypatch):
    script = """
    import keras, numpy as np
    class Net(keras.Model):
        def __init__(self, width):
            super().__init__()
            self.first, self.last = keras.layers.Dense(width, "tanh"), keras.layers.Dense(1)
        def call(self, x):
            return self.last(self.first(x))
    model, x = Net(8), np.random.rand(64, 4)
    model.compile("sgd", "mae")
    rate = keras.callbacks.LearningRateScheduler(lambda epoch: 0.01)
    model.fit(x, x.sum(1, keepdims=True), 8, 9, callbacks=[rate])
    """
    written(tmp_path, script)
    monkeypatch.chdir(tmp_path)
    results = suite.check("keras_jax:script", "pure_torch", script="train.py")
    assert [(c.status, c.reason) for c in results.contenders] == [("ok", None)] * 2
    assert results.left_out == ["the callback LearningRateScheduler"]
    assert np.isfinite([check.error for check in results.contenders[0].parity]).all()
