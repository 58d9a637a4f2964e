"""The lines that compile a `model` on TensorFlow, for the `batches` that it will get."""

from functools import partial

from suite.contract import Optimizer, Options, Workload
from suite.errors import Unavailable
from suite.frameworks.keras.program import compiling
from suite.frameworks.program import Use
from suite.frameworks.recipes import class_name, fuses


def _usual_class(options: Options, wanted: Optimizer) -> str | None:
    prefix = "Fused" * (options["fused"] and fuses(wanted)) + "Torch" * (
        wanted.convention == "torch"
    )
    return f"keras_tf.optimizers:{prefix}{class_name(wanted, 'keras')}" if wanted.is_usual else None


def training(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    if workload.replicas and (workload.optimizer.clip_norm or workload.optimizer.accumulate > 1):
        raise Unavailable(
            "Keras on TensorFlow clips and accumulates gradients before its replicas exchange "
            "them, which gives another update"
        )
    # Keras' own "auto" asks whether the machine has a GPU, not whether it is in use.
    xla = {"auto": device != "cpu" and "auto", "on": True, "off": False}[options["xla"]]
    usual = partial(_usual_class, options)
    lines = compiling(workload, options, use, "keras_tf", usual, jit_compile=xla)
    return [*lines, "batches.adapt_train_step(model)"]
