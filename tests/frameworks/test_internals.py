"""Private names of frameworks: where they stand, that they exist, and what a missing one costs."""

import ast
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from keras_tf import internals as of_tensorflow
from suite.contract import Unavailable
from suite.contract.registry import BUILT_IN
from suite.frameworks.keras import internals as of_keras
from suite.frameworks.private import PrivateName
from suite.frameworks.torch import internals as of_torch
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from tests.running import plan

FRAMEWORKS = ("torch", "torchvision", "keras", "tensorflow", "jax")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_uses(tree):
    defined = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            if node.attr not in defined and ast.unparse(node.value) not in ("os", "sys"):
                yield ast.unparse(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                hidden = any(map(is_private, parts)) or parts[1:2] in (["src"], ["python"])
                if parts[0] in FRAMEWORKS and hidden:
                    yield ".".join(parts)


def test_no_other_file_uses_a_private_name():
    files = [path for name in ("suite", *BUILT_IN) for path in Path(name).rglob("*.py")]
    uses = {
        path: [*private_uses(ast.parse(path.read_text()))]
        for path in files
        if path.parts[1] != "data"
    }
    assert not {path: found for path, found in uses.items() if found}
    assert len([*private_uses(ast.parse("from keras.src import x\nlayer._layers"))]) == 2


def missing(module, owners):
    def exists(private):
        if "." in private.name:
            return private.get() is not None
        return any(hasattr(owner, private.name) for owner in owners)

    listed = [each for each in vars(module).values() if isinstance(each, PrivateName)]
    return [each.name for each in listed if not exists(each)]


def keras_objects():
    import keras

    layers = [keras.layers.BatchNormalization(), keras.layers.SpatialDropout1D(0.5)]
    model, optimizer = keras.Sequential([keras.Input((2, 3)), *layers]), keras.optimizers.Adam()
    optimizer.build(model.trainable_weights)
    model.compile(loss="mse")
    parts = of_keras.FUNCTIONAL.of(model), of_keras.COMPILED_LOSS.of(model)
    return [model, *parts, *layers, optimizer, model.weights[0], of_keras.LAZY_TENSORFLOW.get()]


def test_the_installed_torch_has_them():
    import torch

    configs = [of_torch.DYNAMO_CONFIG.get(), of_torch.INDUCTOR_CONFIG.get()]
    owners = [*configs, torch.ops.aten.mm.default, torch.ones(1), torch.compile(torch.nn.ReLU())]
    optimizer, schedules = torch.optim.SGD([torch.ones(1)]), torch.optim.lr_scheduler
    owners += [schedules.ChainedScheduler([schedules.ConstantLR(optimizer)])]
    owners += [torch.nn.utils.clip_grad, torch.nn.modules.transformer]
    assert not missing(of_torch, owners)
    operations = of_torch.READ_VALUE, of_torch.FUSED_ATTENTION, of_torch.FUSED_ATTENTION_BACKWARD
    assert all(hasattr(torch.ops.aten, name) for name in operations)


class MissingOnTensorflow:
    def run(self, emit):
        os.environ["KERAS_BACKEND"] = "tensorflow"
        owners = [*keras_objects(), of_tensorflow.DEVICE_ITERATORS.get()]
        return missing(of_keras, owners) + missing(of_tensorflow, owners)


def test_the_installed_keras_and_tensorflow_have_them():
    assert not run_job(MissingOnTensorflow())


@dataclass
class WithoutAny:
    """Each trial's outcome, in frameworks that have renamed all their private names."""

    trials: list

    def run(self, emit):
        for module in (of_keras, of_torch, of_tensorflow):
            for each in vars(module).values():
                if isinstance(each, PrivateName):
                    vars(each)["name"] += "_renamed"
        outcomes = []
        for trial in self.trials:
            try:
                outcomes.append(trial.run(lambda event: None).readback.steps)
            except Unavailable as error:
                outcomes.append(str(error))
        return outcomes


@pytest.mark.parametrize(
    ("name", "option"), [("pure_torch", "compile"), ("keras_torch", "fused"), ("keras_tf", "fused")]
)
def test_a_missing_name_costs_only_its_option(name, option):
    planned = plan(name, f"{name}:{option}", model="mlp", samples=32)
    stock, asking = run_job(
        WithoutAny([TimeEpochs(planned.assignment(each), 1) for each in planned.contenders])
    )
    assert stock == 2 and f"the option {option} needs" in asking and "_renamed" in asking


def test_a_rewritten_keras_model_compiles_whole():
    import keras
    import torch

    from suite.frameworks.keras.rewrites import bias_last

    block = [keras.layers.Conv2D(4, 3, activation="relu"), keras.layers.MaxPooling2D(2)]
    model, x = keras.Sequential([keras.Input((6, 6, 1)), *block]), torch.rand(2, 6, 6, 1)
    wanted = model(x)
    assert bias_last(model)
    found = torch.compile(lambda x: model(x), backend="eager", fullgraph=True)(x)
    torch.testing.assert_close(found, wanted)
