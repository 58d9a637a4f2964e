"""The lines that compile a Keras `model` with a `criterion`. This file imports no framework."""

from typing import Any

from suite.contract import LOSS_SCALE, Options, Workload
from suite.frameworks.codegen import Code, call
from suite.frameworks.program import Use
from suite.frameworks.recipes import keras_arguments


def compiling(workload: Workload, options: Options, use: Use, kind: str, **more: Any) -> list[str]:
    """`kind` is the optimizer's class, and `more` has a backend's own arguments for `compile`."""
    wanted, code = workload.optimizer, workload.code("keras")
    rate: Any = wanted.learning_rate
    if wanted.is_scheduled:
        steps = wanted.lr_schedule, wanted.warmup_steps, wanted.decay_steps, wanted.accumulate
        rate = Code(call(use("suite.frameworks.schedules:keras_schedule"), rate, *steps))
    lines = [f"optimizer = {call(kind, rate, **keras_arguments(wanted))}"]
    if exempt := workload.exempt_from_decay("keras"):
        weights = "[each for each in model.weights if each.ndim < 2]"
        if code:
            places = [place for place, each in enumerate(code.tensors) if each.name in exempt]
            weights = f"{use('suite.frameworks.keras.weights:weights_at')}(model, {places})"
        lines.append(f"optimizer.exclude_from_weight_decay({weights})")
    if workload.precision == "float16":
        lines.append(f"optimizer = keras.optimizers.LossScaleOptimizer(optimizer, {LOSS_SCALE})")
    given = {"optimizer": Code("optimizer"), "loss": Code("criterion"), **more}
    given["steps_per_execution"] = options["steps_per_execution"]
    if code and not code.source.text:
        afresh = use("suite.frameworks.keras.compiled:compile_afresh")
        return [*lines, call(afresh, Code("model"), **given)]
    return [*lines, call("model.compile", **given)]
