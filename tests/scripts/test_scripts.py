"""The take-home scripts: they train alone, with none of epochbench."""

import math
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from suite import api
from suite.contract.registry import BUILT_IN, implementation
from suite.engine.engine import Engine
from suite.engine.take_home import save_file, save_generated_port
from suite.frameworks.bundling import Bundle
from suite.frameworks.keras.internals import USES_DECAY
from suite.models.code.serialization import pack
from suite.models.weights import initial_weights
from suite.scripts.request import Request
from suite.scripts.writing import script
from suite.workers.jobs import Assignment
from tests.frameworks.graph_double import CpuCapturer
from tests.frameworks.test_rewrites import EVERY_REWRITE
from tests.implementations.test_conventions import Losses
from tests.implementations.test_recipe import FULL, RMSPROP, SGD
from tests.marks import implementations
from tests.parity.inspecting import plan_here
from tests.running import interpreter, lean_python, plan

SMALL = """
format_version = 1
layers = [
    { type = "conv", filters = 4, kernel = 3 },
    { type = "relu" },
    { type = "max_pool" },
    { type = "flatten" },
    { type = "dense", units = "classes" },
]
"""
WITHOUT_US = f"""
import os, runpy, sys
sys.modules.update(dict.fromkeys({("suite", *BUILT_IN)}))
sys.argv = sys.argv[1:]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def written(planned, folder, device="cpu", python=None, **options):
    """Writes a script as a run does, with the weights that a trial would leave for it."""
    (contender,) = planned.contenders
    name, folder = contender.implementation, folder / "out"
    folder.mkdir(exist_ok=True)
    api, workload = implementation(name).api, planned.assignment(contender).workload
    start = f"start.{'pt' if api == 'torch' else 'npz'}"
    if not (folder / start).exists():  # Keras' weights are the same on every backend.
        twin = implementation("pure_torch" if api == "torch" else "keras_torch")
        recorded = replace(workload, data=replace(workload.data, loader=None))
        trainer = Losses(Assignment(twin.name, twin.defaults(), "cpu", recorded)).trainer()
        trainer.set_weights(initial_weights(workload.model, workload.seed, api))
        with (folder / start).open("wb") as file:
            trainer.save_weights(file)
    given = workload, device, contender.options | options, folder, partial(save_file, folder)
    generated = save_generated_port(planned, folder)
    text = script(Request(name, *given, start, python=python, generated=generated))
    (folder / "train.py").write_text(text)
    return folder / "train.py"


def run_alone(file, *arguments, **variables):
    sources = "".join(path.read_text() for path in file.parent.glob("*.py"))
    command = [*lean_python(WITHOUT_US, sources), file, *arguments]
    environment = os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, cwd="/", env=environment)


def losses(file):
    done = run_alone(file, "3")
    assert done.returncode == 0, done.stderr
    assert_clean(file.parent)
    return [float(loss) for loss in re.findall(r"s, loss (\S+)", done.stdout)], done.stdout


def assert_clean(folder):
    rules = [
        "--isolated",
        "--no-cache",
        "--select",
        "E,F,W,B",
        "--output-format",
        "concise",
        "--line-length",
        "100",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "ruff", "check", *rules, folder], capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


def timed_losses(planned):
    """Those of three epochs of `pure_torch`, as a trial has them."""
    described, workload, found = implementation("pure_torch"), planned.workload, []
    options = described.defaults() | ({"pipeline": "loader"} if workload.data.loader else {})
    trainer = Losses(Assignment("pure_torch", options, "cpu", workload)).trainer()
    trainer.set_weights(initial_weights(workload.model, workload.seed, "torch"))
    trainer.fit(3, SimpleNamespace(start=lambda: None, stop=found.append))
    return found


LOAD = {
    "pure_torch": "import torch; print(len(torch.load(FILE + '.pt')))",
    "keras": "import keras; print(len(keras.saving.load_model(FILE + '.keras').weights))",
}


@implementations("keras_torch")
def test_a_script_repeats_its_contenders_training_then_validates_and_saves(name, tmp_path):
    (model := tmp_path / "net.toml").write_text(SMALL)
    planned = plan(f"{name}:tuned", model=model, samples=96, augment="flip,crop", **SGD)
    found, output = losses(file := written(planned, tmp_path))
    assert found == pytest.approx(timed_losses(planned), abs=2e-3)
    assert output.count("validation") == 3
    (load := tmp_path / "load.py").write_text(
        f"FILE = {str(file.with_suffix(''))!r}\n{LOAD.get(name, LOAD['keras'])}"
    )
    assert run_alone(load).stdout.split() == ["4"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_script_for_convnet_is_short(name, tmp_path):
    assert len(written(plan(f"{name}:tuned"), tmp_path).read_text().splitlines()) <= 80


@implementations("keras_torch", "keras_tf", "keras_jax")
def test_a_script_trains_the_users_model_with_every_rewrite_and_a_recipe(name, tmp_path):
    (tmp_path / "it's net.py").write_text(EVERY_REWRITE)
    model = {"torch_model": f"{tmp_path}/it's net.py:Net", "port": name != "pure_torch"}
    recipe = FULL | {"learning_rate": 0.02, "warmup_steps": 1}
    file = written(plan(f"{name}:tuned", samples=128, **recipe, **model), tmp_path)
    found, _ = losses(file)
    assert all(word in file.read_text() for word in ("cosine", "clip", "decay", "smoothing=0.1"))
    assert len(found) == 3 and found[-1] < found[0]
    assert not any(str(tmp_path) in each.read_text() for each in file.parent.glob("*.py"))


@implementations("keras_torch", "keras_tf", "keras_jax")
def test_a_script_trains_a_partly_frozen_model_with_two_inputs(name, tmp_path):
    data = pd.DataFrame({"text": ["a fine film", "dull"] * 8, "label": [1, 0] * 8})
    flags = {"model": "transformer", "freeze": "positions,blocks.0", "samples": None}
    found, _ = losses(written(plan(f"{name}:tuned", data=data, **flags), tmp_path))
    assert len(found) == 3 and found[-1] < found[0]


LOADER = """
import torch
from torch.utils.data import DataLoader, TensorDataset


def both():
    x = torch.linspace(-1, 1, 40 * 36).view(40, 1, 6, 6).mul(9).sin()
    loader = DataLoader(TensorDataset(x, torch.arange(40) % 2), 16)
    return loader, loader
"""


@implementations("keras_torch", "keras_tf", "keras_jax")
def test_a_script_reads_the_users_loader_and_needs_no_cache(name, tmp_path):
    (tmp_path / "data.py").write_text(LOADER)
    (model := tmp_path / "net.toml").write_text(SMALL)
    planned = plan(
        f"{name}:tuned", data=f"{tmp_path}/data.py:both", model=model, samples=None, batch_size=16
    )
    done = run_alone(file := written(planned, tmp_path), "3", EPOCHBENCH_CACHE=str(tmp_path))
    found = [float(loss) for loss in re.findall(r"loss (\S+) \(validation", done.stdout)]
    assert found == pytest.approx(timed_losses(planned), abs=2e-3), done.stderr
    assert_clean(file.parent)


@implementations("keras_torch", "keras_tf", "keras_jax")
def test_a_script_for_inference_saves_its_outputs(name, tmp_path):
    planned = plan(f"{name}:tuned", model="mlp", mode="inference", samples=40)
    done = run_alone(file := written(planned, tmp_path), "2")
    assert done.stdout.count("epoch") == 2, done.stderr
    assert np.load(file.with_suffix(".npy")).shape == (40, 10)
    assert_clean(file.parent)


def test_a_script_whose_data_is_gone_says_what_to_do(tmp_path):
    file = written(plan("pure_torch:tuned", model="mlp"), tmp_path)
    done = run_alone(file, EPOCHBENCH_CACHE=str(tmp_path))
    assert done.returncode == 1 and "Run the same epochbench command again" in done.stderr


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
    assert len(found) == 3 and np.isfinite(found).all()


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_option_gives_clean_files_without_epochbench(name, tmp_path):
    planned, described = plan(f"{name}:tuned", model="mlp"), implementation(name)
    changes = [{option.name: value} for option in described.options for value in option.search]
    for number, (change, device) in enumerate(product(changes, ("cpu", "cuda:1"))):
        workload = replace(planned.workload, precision="float32" if device == "cpu" else "float16")
        file = written(replace(planned, workload=workload), tmp_path, device, **change)
        file.rename(file.with_stem(f"train{number}"))
    assert_clean(file.parent)
    ours = re.compile(rf"^ *(from|import) ({'|'.join(('suite', *BUILT_IN))})\b", re.MULTILINE)
    assert not any(ours.search(each.read_text()) for each in file.parent.glob("*.py"))


def test_two_definitions_of_one_name_are_not_mixed_up():
    bundle = Bundle()
    bundle.use("suite.models.code.torch_model:freeze")
    with pytest.raises(RuntimeError, match="name of another definition"):
        bundle.use("suite.models.code.keras_model:freeze")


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
    assert {result.script, "speedups.py"} == {file.name for file in tmp_path.glob("*.py")}


def test_a_script_never_runs_a_loss_that_lay_in_the_folder(tmp_path, capsys):
    stale = tmp_path / "keras_loss.py"
    stale.write_text("raise SystemExit('an older loss')")
    loss = pack("torch_loss", lambda outputs, y: 100 * nn.functional.cross_entropy(outputs, y))
    planned = plan_here("keras_torch:tuned", torch_loss=loss, model="mlp", samples=32, rounds=1)
    results = Engine().run(planned, tmp_path)
    trained_here(tmp_path / results.contenders[0].script)
    assert float(capsys.readouterr().out.split()[-3]) > 100
    assert "older" in stale.read_text() and "keras_loss_2.py" in " ".join(results.warnings)


def trained_here(file, epochs=1, **replacements):
    """Runs a script in this process, and returns the variables of its `main`."""
    names = {"__name__": __name__, "__file__": str(file)}
    text = file.read_text().replace("\n\n\nif __name", "\n    return locals()\n\n\nif __name")
    module = re.search(r"from (speedups\w*)", text)[1]
    with (
        mock.patch.dict(os.environ),
        mock.patch("ctypes.CDLL"),
        mock.patch.object(sys, "path", [str(file.parent), *sys.path]),
        mock.patch.object(sys, "argv", [str(file)]),
        torch.random.fork_rng([]),
    ):
        try:
            exec(text, names)
            vars(sys.modules[module]).update(replacements)
            return names["main"](epochs)
        finally:
            vars(sys.modules.pop(module)).get("restore_kernels", lambda: None)()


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
        replayer, decayed = own["step"], optimizer.param_groups[0]["params"]
    else:
        replayer, uses_decay = own["model"].graphs, USES_DECAY.of(optimizer)
        decayed = [*filter(uses_decay, own["model"].trainable_weights)]
    assert "replay" in replayer.capturer.log
    assert [math.prod(weight.shape) for weight in decayed] == [8]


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
    planned = plan("keras_tf:tuned", model="mlp")
    file = written(planned, tmp_path, "cuda:0", str(python))
    for expected in ("in the other one: ['3']", "python is gone"):
        done = subprocess.run([sys.executable, file, "3"], capture_output=True, text=True)
        assert done.returncode == 1 and expected in done.stderr
        python.unlink(missing_ok=True)
    given = written(planned, tmp_path, "cuda:0", "/private/python")
    assert "needs the interpreter" in given.read_text()
    assert not any("/private" in each.read_text() for each in given.parent.glob("*.py"))


def test_a_model_from_a_notebook_gives_a_script_that_runs(tmp_path):
    class Typed(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1))

    planned = plan_here("pure_torch:tuned", torch=Typed(784, 10), samples=64)
    assert losses(written(planned, tmp_path))[0] == pytest.approx(timed_losses(planned), abs=1e-3)
