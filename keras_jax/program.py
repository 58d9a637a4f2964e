"""The lines that compile a `model` on JAX, for the `batches` that it will get."""

from suite.contract import Options, Workload
from suite.frameworks.keras.program import compiling
from suite.frameworks.program import Use
from suite.frameworks.recipes import base_name


def training(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    """XLA fuses the update by itself."""
    name = base_name(workload.optimizer)
    kind = f"keras.optimizers.{name}"
    if workload.optimizer.convention == "torch":
        kind = use(f"suite.frameworks.keras.optimizers:{name}AsInTorch")
    return compiling(workload, options, use, kind)
