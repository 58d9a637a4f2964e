"""The lines that compile a `model` on JAX, for the `batches` that it will get."""

from suite.contract import Optimizer, Options, Workload
from suite.frameworks.keras.program import compiling
from suite.frameworks.program import Use
from suite.frameworks.recipes import class_name


def _usual_class(wanted: Optimizer) -> str | None:
    """XLA fuses the update by itself."""
    if not (wanted.is_usual and wanted.convention == "torch"):
        return None
    return f"suite.frameworks.keras.optimizers:{class_name(wanted, 'keras')}AsInTorch"


def training(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    return compiling(workload, options, use, "keras_jax", _usual_class)
