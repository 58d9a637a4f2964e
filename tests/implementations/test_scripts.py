"""The take-home scripts: they train alone, with none of epochbench."""

import ast
import math
import os
import re
import subprocess
import sys
from dataclasses import replace
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from suite import api
from suite.contract.registry import BUILT_IN, implementation
from suite.engine.engine import Engine
from suite.frameworks.keras.internals import USES_DECAY
from suite.models.code.serialization import pack
from suite.scripts.writing import script
from tests.implementations.graph_double import CpuCapturer
from tests.implementations.test_conventions import Losses, following
from tests.implementations.test_recipe import FULL, RMSPROP, SGD
from tests.implementations.test_rewrites import EVERY_REWRITE
from tests.marks import implementations
from tests.parity.inspecting import plan_here
from tests.running import interpreter, plan

WITHOUT_US = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({("suite", *BUILT_IN)}))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def written(planned, folder, **options):
    (contender,) = planned.contenders
    name, file = contender.implementation, folder / "out" / "train.py"
    file.parent.mkdir(exist_ok=True)
    file.write_text(script(name, planned.workload, "cpu", contender.options | options, file.parent))
    return file


def losses(file, **variables):
    command = [sys.executable, "-c", WITHOUT_US, file, "4"]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd="/", env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr
    return [float(loss) for loss in re.findall(r"s, loss (\S+)", done.stdout)], done.stdout


@implementations("keras_torch", "keras_jax")
def test_a_script_trains_the_users_model_with_every_rewrite_and_a_recipe(name, tmp_path):
    (tmp_path / "it's net.py").write_text(EVERY_REWRITE)
    model = {"torch_model": f"{tmp_path}/it's net.py:Net", "port": name != "pure_torch"}
    recipe = FULL | {"learning_rate": 0.02, "warmup_steps": 1}
    file = written(plan(f"{name}:tuned", samples=128, **recipe, **model), tmp_path)
    found, output = losses(file)
    assert all(word in file.read_text() for word in ("cosine", "clip", "decay", "smoothing=0.1"))
    assert len(found) == 4 and found[-1] < found[0] and "noise" not in output
    assert str(tmp_path) not in file.read_text()


@implementations("keras_torch", "keras_tf", "keras_jax")
def test_a_script_trains_a_partly_frozen_model_with_two_inputs(name, tmp_path):
    data = pd.DataFrame({"text": ["a fine film", "dull"] * 8, "label": [1, 0] * 8})
    flags = {"model": "transformer", "freeze": "positions,blocks.0", "samples": None}
    file = written(plan(f"{name}:tuned", data=data, **flags), tmp_path)
    found, output = losses(file)
    assert len(found) == 4 and found[-1] < found[0] and "noise" not in output


def test_a_script_whose_data_is_gone_says_so_and_still_runs(images, tmp_path):
    data = images[0], images[0].mean((1, 2)) + np.pi
    planned = plan("pure_torch:tuned", data=data, samples=None, task="regression", model="mlp")
    found, output = losses(written(planned, tmp_path), EPOCHBENCH_CACHE=str(tmp_path))
    assert len(found) == 4 and "trains on noise" in output


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize(
    "flags",
    [
        {"model": "tests/fixtures/model-v1.toml", "optimizer": "sgd", "precision": "float16"},
        {"model": "torchvision:squeezenet1_1", "image_size": 32, "optimizer": "adamw"},
        {"model": "mlp", **SGD},
        {"model": "mlp", **RMSPROP},
        {"model": "mlp", "epsilon": 1e-3},
        {"model": "mlp", "task": "regression", "precision": "bfloat16"},
    ],
)
def test_scripts_of_other_workloads(name, flags, tmp_path):
    found, _ = losses(written(plan(f"{name}:tuned", samples=64, **flags), tmp_path))
    assert len(found) == 4 and np.isfinite(found).all()


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_option_gives_a_script_that_defines_each_name_once(name, tmp_path):
    planned, described = plan(f"{name}:tuned"), implementation(name)
    changes = [{option.name: value} for option in described.options for value in option.search]
    for change, device in product(changes, ("cpu", "cuda:1")):
        options = planned.contenders[0].options | change
        workload = replace(planned.workload, precision="float32" if device == "cpu" else "float16")
        tree = ast.parse(script(name, workload, device, options, tmp_path))
        defined = [node.name for node in tree.body if hasattr(node, "name")]
        assert len(defined) == len(set(defined))
        imported = [
            ast.unparse(n) for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)
        ]
        assert not [
            line for line in imported if line.split()[1].split(".")[0] in ("suite", *BUILT_IN)
        ]


TUNED = {"contenders": ["pure_torch:tuned"], "device": "cpu", "rounds": 1}


def test_a_file_of_the_scripts_name_is_left_alone(workers, tmp_path):
    (own := tmp_path / "pure_torch_tuned.py").write_text("mine")
    name = api.execute("run", TUNED, tmp_path, False)[0].contenders[0].script
    assert own.read_text() == "mine" and "def main" in (tmp_path / name).read_text()


def test_a_resumed_run_names_the_script_that_it_wrote_before(workers, tmp_path):
    def interrupt(job):
        raise KeyboardInterrupt

    workers.before = interrupt
    with pytest.raises(KeyboardInterrupt):
        Engine().run(plan("pure_torch:tuned", rounds=1), tmp_path)
    workers.before = lambda job: None
    (result,) = Engine().run(plan("pure_torch:tuned", rounds=1), tmp_path).contenders
    assert [result.script] == [file.name for file in tmp_path.glob("*.py")]


def test_a_script_never_runs_a_loss_that_lay_in_the_folder(workers, tmp_path, capsys):
    stale = tmp_path / "keras_loss.py"
    stale.write_text("raise SystemExit('an older loss')")
    loss = pack("torch_loss", lambda outputs, y: 100 * nn.functional.cross_entropy(outputs, y))
    planned = plan_here("keras_torch:tuned", torch_loss=loss, model="mlp", samples=32, rounds=1)
    results = Engine().run(planned, tmp_path)
    trained_here(tmp_path / results.contenders[0].script)
    assert float(capsys.readouterr().out.split()[-1]) > 100
    assert "older" in stale.read_text() and "keras_loss_2.py" in " ".join(results.warnings)


def trained_here(file, epochs=1, **replacements):
    """Runs a script in this process, and returns the variables of its `main`."""
    names = {"__name__": __name__, "__file__": str(file)}
    with mock.patch.dict(os.environ), mock.patch("ctypes.CDLL"), torch.random.fork_rng([]):
        text = file.read_text().replace(
            "\n\n\nif __name__", "\n    return locals()\n\n\nif __name__"
        )
        exec(text, names)
        names |= replacements
        return names["main"](epochs)


class TwoInputs(nn.Module):
    """Its norm has several axes, and is exempt from decay all the same."""

    def __init__(self):
        super().__init__()
        self.norm, self.last = nn.LayerNorm((2, 2)), nn.Linear(4, 2)

    def forward(self, x, a_gain):
        return self.last(self.norm(x.reshape(-1, 2, 2)).flatten(1)) * a_gain


@pytest.mark.parametrize("name", ["pure_torch", "keras_torch"])
def test_a_script_replays_several_inputs_and_decays_what_its_contender_does(name, tmp_path):
    random = np.random.default_rng(0)
    inputs = {"x": random.normal(size=(64, 4)), "a_gain": random.uniform(1, 2, (64, 1))}
    recipe = {"optimizer": "sgd", "weight_decay": 0.1, "no_bias_decay": True, "batch_size": 16}
    model = {"torch_model": f"{__name__}:TwoInputs", "port": name != "pure_torch"}
    planned = plan_here(name, data=(inputs, np.arange(64) % 2), samples=None, **recipe, **model)
    file = written(planned, tmp_path, graph=True)
    own = trained_here(file, CudaCapturer=CpuCapturer)
    optimizer = own["optimizer"]
    if name == "pure_torch":
        replayer, decayed = own["replayer"], optimizer.param_groups[0]["params"]
    else:
        replayer, uses_decay = own["step"], USES_DECAY.of(optimizer)
        decayed = [*filter(uses_decay, own["model"].trainable_weights)]
    assert "replay" in replayer.capturer.log
    assert [math.prod(weight.shape) for weight in decayed] == [8]


@pytest.mark.parametrize("name", ["pure_torch", "keras_torch"])
@pytest.mark.parametrize("convention", ["torch", "keras"])
@pytest.mark.parametrize("fused", [False, True])
def test_a_script_has_the_optimizer_of_its_contender(name, convention, fused, tmp_path):
    for recipe in (SGD, RMSPROP, {"epsilon": 1e-3}):
        contender = f"{name}:fused" if fused else name
        planned = following(convention, plan(contender, model="mlp", samples=32, **recipe))
        timed = Losses(planned.assignment(planned.contenders[0])).trainer().optimizer
        own = trained_here(written(planned, tmp_path))["optimizer"]
        assert type(own).__name__ == type(timed).__name__


def with_its_own_training():
    import keras

    class Own(keras.Sequential):
        def compile(self, teacher):
            raise AssertionError("its own compile ran")

        def train_step(self, batch):
            raise AssertionError("its own step ran")

    keras.config.set_dtype_policy("mixed_bfloat16")
    return Own([keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(10)])


def test_a_script_sets_aside_what_its_contender_did(tmp_path):
    flags = {"keras_model": f"{__name__}:with_its_own_training", "samples": 32}
    planned = plan_here("keras_torch", loss="task", precision="float32", **flags)
    assert trained_here(written(planned, tmp_path))["model"].layers[-1].compute_dtype == "float32"


def test_a_script_moves_to_its_contenders_interpreter_or_stops(tmp_path, cache):
    python = interpreter(cache / "python", "sys.exit(f'in the other one: {sys.argv[2:]}')")
    planned, file = plan("keras_tf:tuned", model="mlp"), tmp_path / "train.py"
    options = planned.contenders[0].options
    file.write_text(script("keras_tf", planned.workload, "cuda:0", options, tmp_path, str(python)))
    for expected in ("in the other one: ['3']", "python is gone"):
        done = subprocess.run([sys.executable, file, "3"], capture_output=True, text=True)
        assert done.returncode == 1 and expected in done.stderr
        python.unlink(missing_ok=True)
    given = script("keras_tf", planned.workload, "cuda:0", options, tmp_path, "/private/python")
    assert "that you gave this contender" in given and "/private" not in given


def test_a_script_asks_for_a_model_that_came_from_a_notebook(tmp_path):
    model = pack("torch_model", lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10)))
    file = written(plan("pure_torch:tuned", torch_model=model), tmp_path)
    done = subprocess.run([sys.executable, file], capture_output=True, text=True)
    assert done.returncode == 1 and "Paste its code into `build`" in done.stderr
