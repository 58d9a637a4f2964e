"""The lines that compile a Keras `model` with a `criterion`. This file imports no framework."""

from collections.abc import Callable
from typing import Any

from suite.contract import LOSS_SCALE, Optimizer, Options, Workload
from suite.contract.optimizer_kinds import KINDS
from suite.errors import Unavailable
from suite.frameworks.codegen import Code, call
from suite.frameworks.program import Use
from suite.frameworks.recipes import class_name, keras_arguments

_OPTIMIZERS, _UPDATES = "suite.frameworks.keras.optimizers", "suite.frameworks.keras.updates"


def compiling(
    workload: Workload,
    options: Options,
    use: Use,
    name: str,
    usual_class: Callable[[Optimizer], str | None],
    **more: Any,
) -> list[str]:
    """`usual_class` gives the place of the backend's own class for a usual optimizer, if any.

    `more` has the backend's own arguments for `compile`.
    """
    wanted, code = workload.optimizer, workload.code("keras")
    _refuse_mixtures(workload)
    if wanted.others:
        lines = [f"updates = {[[] for _ in wanted.updates]}"]
        for group in wanted.groups:
            weights = _weights(workload, group.trained(code), use)
            lines += _optimizer(workload, group, use, usual_class(group), None)
            lines.append(f"updates[{group.update}].append((optimizer, {weights}))")
        norms = [groups[0].clip_norm for groups in wanted.updates]
        lines.append(f"optimizer = {use(f'{_UPDATES}:Groups')}(updates, {norms})")
    else:
        lines = _optimizer(workload, wanted, use, usual_class(wanted), wanted.clip_norm or None)
    if exempt := workload.exempt_from_decay("keras"):
        weights = "[each for each in model.weights if each.ndim < 2]"
        weights = _weights(workload, exempt, use) if code else weights
        lines.append(f"optimizer.exclude_from_weight_decay({weights})")
    if workload.precision == "float16":
        lines.append(f"optimizer = keras.optimizers.LossScaleOptimizer(optimizer, {LOSS_SCALE})")
    given = {"optimizer": Code("optimizer"), "loss": Code("criterion"), **more}
    given["steps_per_execution"] = options["steps_per_execution"]
    if code and not code.source.text:
        afresh = use("suite.frameworks.keras.compiled:compile_afresh")
        lines.append(call(afresh, Code("model"), **given))
    else:
        lines.append(call("model.compile", **given))
    if workload.task.model_gives_loss:
        lines.append(f"{use(f'{_UPDATES}:train_on_outputs')}(model)")
    if wanted.updates[1:]:
        names = dict(zip(workload.data.input_names, workload.data.argument_names, strict=True))
        step = call(use(f"{name}.updates:step_with_updates"), Code("model"), names)
        lines.append(f"model.train_step = {step}")
    return lines


def _refuse_mixtures(workload: Workload) -> None:
    wanted = workload.optimizer
    if wanted.others and (workload.replicas or workload.precision == "float16"):
        raise Unavailable("in Keras, several optimizers go with neither replicas nor float16")
    if wanted.others and wanted.accumulate > 1 and any(g.clip_norm for g in wanted.groups):
        raise Unavailable("Keras cannot clip the accumulated gradients of several optimizers")
    if workload.replicas and any(map(_couples_decay, wanted.groups)):
        raise Unavailable("with replicas, Keras cannot add this weight decay to the gradient")


def _couples_decay(wanted: Optimizer) -> bool:
    """The classes that stand for torch's SGD and RMSprop do so themselves."""
    has_class = wanted.is_usual and wanted.name != "adam"
    return wanted.convention == "torch" and wanted.couples_decay and not has_class


def _weights(workload: Workload, names: Any, use: Use) -> str:
    code = workload.code("keras")
    assert code
    places = [place for place, tensor in enumerate(code.tensors) if tensor.name in names]
    return f"{use('suite.frameworks.keras.weights:weights_at')}(model, {places})"


def _optimizer(
    workload: Workload, wanted: Optimizer, use: Use, usual: str | None, clip_norm: float | None
) -> list[str]:
    accumulate, arguments = workload.optimizer.accumulate, keras_arguments(wanted)
    rate: Any = wanted.learning_rate
    if wanted.shares:
        given = rate, Code(use([*wanted.shares])), wanted.decay_steps * accumulate
        rate = Code(call(use("suite.frameworks.schedules:keras_table"), *given))
    elif wanted.is_scheduled:
        steps = wanted.lr_schedule, wanted.warmup_steps, wanted.decay_steps, accumulate
        rate = Code(call(use("suite.frameworks.schedules:keras_schedule"), rate, *steps))
    if wanted.own_class:
        kind = use(wanted.own_class)
    elif wanted.is_usual and usual:
        kind = use(usual)
    elif arguments.keys() & KINDS[wanted.name].fixed_in_keras.keys():
        kind = use(KINDS[wanted.name].keras_variant)
    else:
        kind = f"keras.optimizers.{class_name(wanted, 'keras')}"
    arguments |= {"global_clipnorm": clip_norm}
    arguments |= {"gradient_accumulation_steps": accumulate if accumulate > 1 else None}
    lines = [f"optimizer = {call(kind, learning_rate=rate, **arguments)}"]
    if _couples_decay(wanted):
        lines.append(f"{use(f'{_OPTIMIZERS}:decay_as_torch')}(optimizer)")
    if workload.code("keras") and not wanted.is_usual:
        lines.append(f"{use(f'{_OPTIMIZERS}:take_dense_gradients')}(optimizer)")
    return lines
