"""Process-wide settings, which are torch's."""

from dataclasses import replace

from suite.contract import Options, Workload
from suite.frameworks.keras.internals import keep_tensorflow_out
from suite.frameworks.torch import runtime
from suite.frameworks.torch.internals import CUDA_GRAPHS, INDUCTOR_CONFIG
from suite.frameworks.torch.runtime import set_up_torch


def apply_settings(devices: list[str], precision: str, options: Options, varies: bool) -> None:
    set_up_torch(devices, precision, options, varies)
    if options["compile"] == "cudagraphs":
        # Keras passes no mode to torch.compile; this is what "reduce-overhead" sets.
        CUDA_GRAPHS.set(INDUCTOR_CONFIG.get(), True)


def configure(workload: Workload, device: str, options: Options) -> None:
    keep_tensorflow_out()
    runtime.configure(workload, device, options)
    apply_settings([device], workload.precision, options, workload.data.varies)


RUNTIME = replace(runtime.RUNTIME, configure=configure)
