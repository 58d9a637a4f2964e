"""Do torch's core operations get right ports? `python benchmarks/core_operations.py [NAME...]`.

It takes torch's own sample inputs for every operation of the core ATen set, translates the calls,
and compares the port's outputs and gradients with torch's on each Keras backend. It exits 1 if a
port is wrong, or if a sample is refused for a reason that docs/models.md does not list.
"""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

SAMPLES = 12
BACKENDS = ("torch", "jax", "tensorflow")
#: The functions through which torch's samples reach the core operations of another name.
REACHING = {"cdist", "pdist", "softmax", "log_softmax", "to", "__getitem__", "pad", "interpolate"}
REACHING |= {"batch_norm", "group_norm", "layer_norm", "embedding_bag", "grid_sample", "rfft"}
REACHING |= {"irfft", "unfold", "index_add", "index_copy", "index_fill", "take_along_dim"}
REACHING |= {
    name.format(n)
    for name in ("conv{}d", "conv_transpose{}d", "max_pool{}d", "adaptive_avg_pool{}d")
    for n in (1, 2, 3)
}
#: These have no values to compare, are only called by a backward pass, or give a shape by the data.
WITHOUT_VALUES = {
    "resize_",
    "empty",
    "empty_strided",
    "randn",
    "max_pool2d_with_indices_backward",
    "nonzero",
}


def operations() -> dict[str, Any]:
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    def is_core(name: str | None) -> bool:
        packet = getattr(torch.ops.aten, name or "", None)
        overloads = getattr(packet, "overloads", list)()
        return any(torch.Tag.core in getattr(packet, each).tags for each in overloads)

    found = {}
    for info in op_db:
        name = info.name.rpartition(".")[2]
        is_plain = info.name in (name, f"nn.functional.{name}", f"fft.{name}")
        wanted = name in REACHING or is_core(name) or is_core(info.aten_name)
        if is_plain and wanted and info.supported_dtypes("cpu") and name not in WITHOUT_VALUES:
            found[info.full_name] = info
    return found


def model_of(info: Any, samples: list[Any]) -> Any:
    """Returns a model that holds the samples' tensors, and gives each call's results."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    name = info.full_name

    class Calls(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.values, self.bias = torch.nn.ParameterList(), torch.nn.Parameter(torch.zeros(1))
            self.calls = tree_map(self.held, [(s.input, s.args, s.kwargs) for s in samples])

        def held(self, value: Any) -> Any:
            if not torch.is_tensor(value):
                return value
            if not value.requires_grad:
                self.register_buffer(f"fixed_{len([*self.buffers()])}", value := value.clone())
                return value
            self.values.append(value.detach().clone())
            return self.values[-1]

        def forward(self, x: Any) -> Any:
            results = [
                sys.modules["__main__"].OPERATIONS[name](a, *b, **c) for a, b, c in self.calls
            ]
            tensors = [y for y in tree_leaves(results) if torch.is_tensor(y)]
            return [x + self.bias, *(torch.atleast_1d(y.float()) for y in tensors)]

    return Calls()


def samples_of(info: Any) -> list[Any]:
    """Spreads over those that hold a value and run. Whole numbers come from floating-point ones."""
    import torch
    from torch.utils._pytree import tree_leaves

    torch.manual_seed(0)
    has_floats = torch.float32 in info.supported_dtypes("cpu")
    usable = []
    for sample in info.sample_inputs(
        "cpu", torch.float32 if has_floats else torch.int64, has_floats
    ):
        given = tree_leaves((sample.input, sample.args, sample.kwargs))
        results = tree_leaves(info(sample.input, *sample.args, **sample.kwargs))
        tensors = [each for each in (*given, *results) if torch.is_tensor(each)]
        dense = all(each.numel() and each.layout == torch.strided for each in tensors)
        if dense and not any(each.dtype in (torch.float64, torch.float16) for each in tensors):
            usable.append(sample)
    return (
        [usable[n] for n in sorted({*np.linspace(0, len(usable) - 1, SAMPLES, dtype=int)})]
        if usable
        else []
    )


def cases(info: Any, samples: list[Any], refused: list[str]) -> Iterator[dict[str, Any]]:
    """Translates the samples together, or else each half."""
    import torch

    from suite.data.prepare import prepare
    from suite.data.raw import Flags
    from suite.models.code.serialization import pack
    from suite.models.translate.graph import Obstacles
    from suite.models.translate.translating import translate
    from suite.plan.model_flags import source_for_data

    data, model = prepare("synthetic:2:2", Flags(samples=4)).dataset, model_of(info, samples)
    try:
        file = translate("torch", source_for_data(pack("torch_model", model), "torch", data), data)
    except Exception as error:
        if samples[1:]:
            for half in (samples[::2], samples[1::2]):
                yield from cases(info, half, refused)
        else:
            refused.append(error.first if isinstance(error, Obstacles) else f"FAILED {error!r}")
        return
    values = {name: t.numpy().copy() for name, t in model.state_dict().items()}
    outputs = model(torch.zeros(2, 2))
    factors = [np.random.default_rng(0).normal(size=y.shape).astype("float32") for y in outputs]
    sum((y * torch.tensor(f)).sum() for y, f in zip(outputs, factors, strict=True)).backward()
    gradients = {
        name: (torch.zeros_like(t) if t.grad is None else t.grad).numpy()
        for name, t in model.state_dict(keep_vars=True).items()
    }

    def by_layer(arrays: dict[str, Any]) -> dict[str, list[Any]]:
        return {
            name: [piece.cut(arrays[piece.origin]) for (piece,) in weights]
            for name, weights in file.weights.items()
        }

    yield {
        **{"name": info.full_name, "text": file.text("samples", {}), "factors": factors},
        **{"weights": by_layer(values), "gradients": by_layer(gradients)},
        "outputs": [y.detach().numpy() for y in outputs],
    }


def difference(case: dict[str, Any]) -> str | None:
    """Runs one port as its backend would train it, and says what differs from torch."""
    import keras

    exec(case["text"], port := {"__name__": "port"})
    model, x, wanted = port["build"](), np.zeros((2, 2), "float32"), {}
    for name, arrays in case["weights"].items():
        variables = model.get_layer(name).weights
        for variable, array, gradient in zip(
            variables, arrays, case["gradients"][name], strict=True
        ):
            variable.assign(array.reshape(variable.shape))
            wanted[variable.path] = gradient.reshape(variable.shape)
    trained, others = model.trainable_variables, [v.value for v in model.non_trainable_variables]

    def loss(values: list[Any]) -> tuple[Any, Any]:
        outputs = model.stateless_call(values, others, x, training=True)[0]
        pairs = zip(outputs, case["factors"], strict=True)
        return sum(keras.ops.sum(y * keras.ops.convert_to_tensor(f)) for y, f in pairs), outputs

    values = [keras.ops.convert_to_tensor(keras.ops.convert_to_numpy(v)) for v in trained]
    gradients, outputs = differentiated(keras.backend.backend(), loss, values)
    found = [*outputs, *(0 * v if g is None else g for g, v in zip(gradients, values, strict=True))]
    expected = [*case["outputs"], *(wanted[variable.path] for variable in trained)]
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        ours, scale = (
            keras.ops.convert_to_numpy(ours),
            np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(),
        )
        known = np.isfinite(theirs) | (place < len(outputs))
        if ours.shape != theirs.shape or not np.allclose(
            ours[known], theirs[known], 1e-3, 1e-4 * max(1, scale), equal_nan=True
        ):
            return (
                f"output {place}"
                if place < len(outputs)
                else f"gradient of {trained[place - len(outputs)].path}"
            )
    return None


def differentiated(backend: str, loss: Any, values: list[Any]) -> tuple[Any, Any]:
    if backend == "jax":
        import jax

        return jax.jit(jax.grad(loss, has_aux=True))(values)
    if backend == "torch":
        import torch

        total, outputs = loss([value.requires_grad_() for value in values])
        return torch.autograd.grad(total, values, allow_unused=True), outputs
    import tensorflow as tf

    @tf.function(autograph=False)
    def step(values: list[Any]) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(values)
            total, outputs = loss(values)
        gradients = tape.gradient(total, values, unconnected_gradients="zero")
        return [*map(tf.convert_to_tensor, gradients)], outputs

    return step(values)


def is_listed(name: str) -> bool:
    manual = (Path(__file__).parents[1] / "docs/models.md").read_text()
    return (
        f"`{name.removeprefix('nn.functional.').removeprefix('fft.').partition('.')[0]}`" in manual
    )


def run_ports(path: str) -> int:
    wrong = 0
    for case in pickle.loads(Path(path).read_bytes()):
        try:
            found = difference(case)
        except Exception as error:
            print(f"{case['name']}: refused by {os.environ['KERAS_BACKEND']}: {error!r}"[:300])
            wrong += not is_listed(case["name"])
            continue
        if found:
            print(f"WRONG on {os.environ['KERAS_BACKEND']}: {case['name']}: {found}", flush=True)
            wrong += 1
    return wrong


def translated(name: str) -> tuple[int, list[dict[str, Any]], list[str]]:
    """Returns the number of samples, the ports, and the reason for each sample that has none."""
    samples, refused = samples_of(OPERATIONS[name]), list[str]()
    return len(samples), [*cases(OPERATIONS[name], samples, refused)] if samples else [], refused


def main(names: list[str]) -> bool:
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        found = dict(zip(names, pool.map(translated, names), strict=True))
    made = [case for _, own, _ in found.values() for case in own]
    reasons, total = {n: each[2] for n, each in found.items()}, sum(n for n, *_ in found.values())
    unlisted = False
    for name, refused in reasons.items():
        for reason in sorted({*refused}):
            unlisted |= not is_listed(name)
            mark = "" if is_listed(name) else ", UNLISTED"
            print(f"{name}: {refused.count(reason)} refused{mark}: {reason}")
    count = sum(map(len, reasons.values()))
    print(
        f"{total - count} of {total} samples of {len(reasons)} functions have a port.", flush=True
    )
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps(made))
        command = [sys.executable, __file__, "--ports", file.name]
        runs = [subprocess.Popen(command, env=os.environ | {"KERAS_BACKEND": b}) for b in BACKENDS]
        return bool(sum(run.wait() for run in runs)) or unlisted


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ.setdefault("KERAS_BACKEND", "torch")
    os.environ.update(KERAS_TORCH_DEVICE="cpu", TF_CPP_MIN_LOG_LEVEL="3", OMP_NUM_THREADS="1")
    logging.disable(logging.WARNING)
    if sys.argv[1:2] == ["--ports"]:
        sys.exit(bool(run_ports(sys.argv[2])))
    OPERATIONS = operations()
    sys.exit(main(sys.argv[1:] or [*OPERATIONS]))
