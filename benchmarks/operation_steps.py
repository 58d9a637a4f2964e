"""Builds one case's forward and backward pass, or its update, as a contender would run it."""

import importlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from operation_cases import Case

from suite.contract import Optimizer, Options, Workload
from suite.contract.optimizer import USUAL
from suite.contract.task import Task
from suite.frameworks.recipes import class_name, torch_arguments
from suite.frameworks.rewriting import rewrite

Step = Callable[[], object]


def build(name: str, case: Case, workload: Workload, options: Options) -> Step:
    random = np.random.default_rng(0)
    if case.ids and case.torch:
        x = random.integers(case.ids, size=case.shape)
    else:
        x = random.standard_normal(case.shape, np.float32)
    y = random.integers(case.ids or 1, size=case.shape[:-1])
    rewrites = importlib.import_module(f"{name}.rewrites").REWRITES
    builder = _in_torch if name == "pure_torch" else _in_keras
    return builder(case, x, y, workload, options, rewrites)


def _task(case: Case) -> Task:
    return Task("next_token", case.ids, case.shape[1:2])


def _in_torch(
    case: Case, x: Any, y: Any, workload: Workload, options: Options, rewrites: Any
) -> Step:
    import torch

    from suite.frameworks.losses import torch_loss

    x, y, half = torch.from_numpy(x), torch.from_numpy(y), workload.precision == "bfloat16"
    if case.name in USUAL:
        weights = [torch.nn.Parameter(each.clone()) for each in x]
        for weight, gradient in zip(weights, x, strict=True):
            weight.grad = gradient
        arguments = torch_arguments(workload.optimizer, options["fused"], graph=False)
        return getattr(torch.optim, class_name(workload.optimizer, "torch"))(
            weights, 1e-3, **arguments
        ).step
    if case.maps:
        x = x.movedim(-1, 1)
        x = x if options["layout"] == "channels_last" and x.ndim == 4 else x.contiguous()
    if x.is_floating_point():
        x = x.to(torch.bfloat16 if half else torch.float32).requires_grad_()
    if case.torch:
        model = torch.nn.Sequential(case.torch(torch.nn))
        if options["layout"] == "channels_last" and x.ndim == 4:
            model.to(memory_format=torch.channels_last)
        rewrite(model, rewrites, options)
        sources = [*model.parameters(), *[x] * x.requires_grad]
    else:
        loss, sources = torch_loss(_task(case)), [x]
        model = lambda x: loss(x, y)  # noqa: E731

    def forward() -> Any:
        with torch.autocast("cpu", torch.bfloat16) if half else nullcontext():
            result = model(x)
        return result[0] if isinstance(result, tuple) else result

    from_above = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), sources, from_above)


def _in_keras(
    case: Case, x: Any, y: Any, workload: Workload, options: Options, rewrites: Any
) -> Step:
    import keras

    from suite.frameworks.losses import keras_loss

    half = workload.precision == "bfloat16"
    keras.config.set_dtype_policy("mixed_bfloat16" if half else "float32")
    if case.name in USUAL:
        return _keras_update(x, workload, options)
    dtype = "int32" if x.dtype.kind == "i" else workload.precision
    inputs = keras.Input(case.shape[1:], dtype=dtype)
    if case.keras:
        outputs = case.keras(keras.layers)(inputs)
    else:
        loss, y = keras_loss(_task(case)), keras.ops.convert_to_tensor(y)
        outputs = keras.layers.Lambda(lambda x: loss(y, x)[None], output_shape=())(inputs)
    model = keras.Model(inputs, outputs)
    rewrite(model, rewrites, options)
    x = keras.ops.cast(keras.ops.convert_to_tensor(x), dtype)
    result = model(x, training=True)
    from_above = keras.ops.cast(keras.random.normal(result.shape), result.dtype)
    differentiate = {"torch": _on_torch, "tensorflow": _on_tensorflow, "jax": _on_jax}
    return differentiate[keras.backend.backend()](model, x, from_above, dtype != "int32", options)


def _on_torch(model: Any, x: Any, from_above: Any, by_input: bool, options: Options) -> Step:
    import torch

    sources = [each.value for each in model.trainable_weights]
    sources += [x.requires_grad_()] if by_input else []
    return lambda: torch.autograd.grad(model(x, training=True), sources, from_above)


def _on_tensorflow(model: Any, x: Any, from_above: Any, by_input: bool, options: Options) -> Step:
    import tensorflow as tf

    @tf.function(jit_compile=options["xla"] == "on")
    def step(x: Any, from_above: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch([x] * by_input)
            result = model(x, training=True)
        found = tape.gradient(result, model.trainable_weights + [x] * by_input, from_above)
        return result, [*map(tf.convert_to_tensor, found)]  # As Adam needs them.

    return lambda: step(x, from_above)


def _on_jax(model: Any, x: Any, from_above: Any, by_input: bool, options: Options) -> Step:
    import jax

    @jax.jit
    def step(weights: Any, state: Any, x: Any, from_above: Any) -> Any:
        def forward(weights: Any, x: Any) -> Any:
            return model.stateless_call(weights, state, x, training=True)

        result, backward, state = jax.vjp(forward, weights, x, has_aux=True)
        return result, state, backward(from_above)[: 1 + by_input]

    own = model.trainable_variables, model.non_trainable_variables
    weights, state = ([each.value for each in group] for group in own)
    return lambda: jax.block_until_ready(step(weights, state, x, from_above))


def _keras_update(values: np.ndarray, workload: Workload, options: Options) -> Step:
    import keras

    from suite.frameworks.program import run_program

    backend = keras.backend.backend()
    name = {"torch": "keras_torch", "tensorflow": "keras_tf", "jax": "keras_jax"}[backend]
    lines = partial(importlib.import_module(f"{name}.program").training, workload, "cpu", options)
    unused = {"model": mock.Mock(), "batches": mock.Mock(), "criterion": None}
    weights = [keras.Variable(each.copy()) for each in values]
    gradients = [keras.ops.convert_to_tensor(each) for each in values]
    optimizer = run_program(lines, keras=keras, **unused).optimizer
    optimizer.build(weights)
    if backend == "torch":
        import torch

        return torch.no_grad()(lambda: optimizer.apply(gradients, weights))
    if backend == "tensorflow":
        import tensorflow as tf

        apply = tf.function(
            lambda g: optimizer.apply(g, weights), jit_compile=options["xla"] == "on"
        )
        return lambda: apply(gradients)
    import jax

    state = [[each.value for each in group] for group in (weights, optimizer.variables)]
    update = jax.jit(lambda w, own, g: optimizer.stateless_apply(own, g, w), donate_argnums=(0, 1))

    def step() -> None:
        state[:] = jax.block_until_ready(update(*state, gradients))

    return step


def recipe(case: Case) -> Optimizer:
    name = case.name if case.name in USUAL else "adam"
    return Optimizer(name, momentum=0.9 * (name == "sgd"), weight_decay=0.01 * (name == "adamw"))
