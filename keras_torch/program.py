"""The lines that compile a `model` on torch, for the `batches` that it will get."""

from suite.contract import Options, Workload
from suite.frameworks.codegen import Code
from suite.frameworks.keras.program import compiling
from suite.frameworks.program import Use
from suite.frameworks.recipes import base_name, keras_torch_fuses


def training(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    wanted, name = workload.optimizer, base_name(workload.optimizer)
    prefix = "Fused" * keras_torch_fuses(wanted, options) + "Torch" * (wanted.convention == "torch")
    kind = use(f"keras_torch.optimizers:{prefix}{name}") if prefix else f"keras.optimizers.{name}"
    compiles = options["compile"] != "off"
    if not options["graph"]:
        return compiling(workload, options, use, kind, jit_compile=compiles)
    loss = Code(f"{use('keras_torch.graphs:capturable')}(criterion)")
    replay, samples = use("keras_torch.graphs:replay_train_step"), workload.data.samples
    return [
        *compiling(workload, options, use, kind, jit_compile=compiles, loss=loss),
        f"{replay}(model, {samples}, {workload.batch_size})",
    ]
