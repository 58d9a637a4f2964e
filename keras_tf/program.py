"""The lines that compile a `model` on TensorFlow, for the `batches` that it will get."""

from suite.contract import Options, Workload
from suite.errors import Unavailable
from suite.frameworks.keras.program import compiling
from suite.frameworks.program import Use
from suite.frameworks.recipes import base_name


def training(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    wanted, name = workload.optimizer, base_name(workload.optimizer)
    if workload.replicas and (wanted.clip_norm or wanted.accumulate > 1):
        raise Unavailable(
            "Keras on TensorFlow clips and accumulates gradients before its replicas exchange "
            "them, which gives another update"
        )
    fused = "Fused" if options["fused"] and name != "RMSprop" else ""
    kind = use(f"keras_tf.optimizers:{fused}{'Torch' * (wanted.convention == 'torch')}{name}")
    # Keras' own "auto" asks whether the machine has a GPU, not whether it is in use.
    xla = {"auto": device != "cpu" and "auto", "on": True, "off": False}[options["xla"]]
    lines = compiling(workload, options, use, kind, jit_compile=xla)
    return [*lines, "batches.adapt_train_step(model)"]
