"""Process-wide settings, which are torch's."""

from dataclasses import replace

from suite.contract import Options, Workload
from suite.frameworks.keras.internals import keep_tensorflow_out
from suite.frameworks.torch import runtime


def configure(workload: Workload, device: str, options: Options) -> None:
    keep_tensorflow_out()
    runtime.configure(workload, device, options)


RUNTIME = replace(runtime.RUNTIME, configure=configure)
