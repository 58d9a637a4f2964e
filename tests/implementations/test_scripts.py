"""The take-home scripts: they train alone, with none of epochbench."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from torch import nn

from suite import api
from suite.contract.registry import BUILT_IN, implementation
from suite.models.code.serialization import pack
from suite.scripts.writing import script
from tests.implementations.test_recipe import FULL, RMSPROP, SGD
from tests.implementations.test_rewrites import EVERY_REWRITE
from tests.marks import implementations
from tests.running import plan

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


def test_a_file_of_the_scripts_name_is_left_alone(workers, tmp_path):
    (own := tmp_path / "pure_torch_tuned.py").write_text("mine")
    given = {"contenders": ["pure_torch:tuned"], "device": "cpu", "rounds": 1}
    assert api.execute("run", given, tmp_path, False)[0].contenders[0].script is None
    assert own.read_text() == "mine"


def test_a_script_asks_for_a_model_that_came_from_a_notebook(tmp_path):
    model = pack("torch_model", lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10)))
    file = written(plan("pure_torch:tuned", torch_model=model), tmp_path)
    done = subprocess.run([sys.executable, file], capture_output=True, text=True)
    assert done.returncode == 1 and "Paste its code into `build`" in done.stderr
