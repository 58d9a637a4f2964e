"""Process-wide settings, which are torch's."""

from dataclasses import replace

from suite.backends.internals.keras import keep_tensorflow_out
from suite.backends.torch import runtime
from suite.contract import Options, Workload


def configure(workload: Workload, device: str, options: Options) -> None:
    keep_tensorflow_out()
    runtime.configure(workload, device, options)


RUNTIME = replace(runtime.RUNTIME, configure=configure)
