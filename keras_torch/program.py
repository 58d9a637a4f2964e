"""The lines that compile a `model` on torch, for the `batches` that it will get."""

from functools import partial

from suite.contract import Optimizer, Options, Workload
from suite.frameworks.codegen import Code
from suite.frameworks.keras.program import compiling
from suite.frameworks.program import Use
from suite.frameworks.recipes import class_name, keras_torch_fuses


def _usual_class(options: Options, wanted: Optimizer) -> str | None:
    prefix = "Fused" * keras_torch_fuses(wanted, options) + "Torch" * (wanted.convention == "torch")
    if not (wanted.is_usual and prefix):
        return None
    return f"keras_torch.optimizers:{prefix}{class_name(wanted, 'keras')}"


def training(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    given = workload, options, use, "keras_torch", partial(_usual_class, options)
    compiles = options["compile"] != "off"
    if not options["graph"]:
        return compiling(*given, jit_compile=compiles)
    loss = Code(f"{use('keras_torch.graphs:capturable')}(criterion)")
    replay, samples = use("keras_torch.graphs:replay_train_step"), workload.data.samples
    return [
        *compiling(*given, jit_compile=compiles, loss=loss),
        f"{replay}(model, {samples}, {workload.batch_size})",
    ]
