"""What can be varied in `keras_tf`, and what `keras_tf:tuned` means."""

import sys
from dataclasses import replace

from suite.contract.options import (
    Implementation,
    Option,
    OptionContext,
    Options,
    Preset,
    Turn,
    Value,
)
from suite.contract.task import TASKS
from suite.frameworks import options as shared
from suite.profiling import kinds


def environment(options: Options, device: str) -> dict[str, str]:
    variables = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "1"}
    if options["onednn"] != "auto":
        variables["TF_ENABLE_ONEDNN_OPTS"] = "1" if options["onednn"] == "on" else "0"
    if not options["autotune"]:
        variables["TF_CUDNN_USE_AUTOTUNE"] = "0"
    return variables | shared.xla_flags(options)


def finest_turn(options: Options) -> Turn:
    # The autotuner keeps time by the wall, so others' turns would lengthen its stalls.
    return "serial" if options["data_autotune"] else shared.turn_of_pipeline(options)


def gpu_advice(device: str) -> str:
    if device == "mps":
        return (
            "Do not install the tensorflow-metal plug-in for that: it breaks TensorFlow 2.20 and "
            "2.21."
        )
    if sys.platform == "win32":
        return "On Windows, TensorFlow reaches a GPU only inside WSL2."
    return "`epochbench doctor --fix` gives TensorFlow its own CUDA libraries."


def _one_call_for_each_step(value: Value, context: OptionContext) -> str | None:
    reason = "steps_per_execution fails with replicas in Keras on TensorFlow"
    return reason if context.workload.replicas else None


def _compiles_for_one_gpu(value: Value, context: OptionContext) -> str | None:
    """With replicas on GPUs, Keras' own "auto" does not use XLA either."""
    spread = value == "on" and context.workload.replicas and context.device != "cpu"
    return "xla=on is for a single GPU" if spread else None


_SWITCH = ("auto", "on", "off")
_ANY_DEVICE = {"bias_last": True, "steps_per_execution": 32}

IMPLEMENTATION = Implementation(
    name="keras_tf",
    requires=("keras", "tensorflow"),
    api="keras",
    tasks=TASKS,
    augments=True,
    whole_recipe=True,
    infers=True,
    process_for_each="node",
    needs_trusted_network=True,  # Its gRPC server has 0.0.0.0 compiled in.
    options=(
        shared.pipeline(
            "how tf.data makes batches",
            {
                "preload": "device",
                "host": "host",
                "cached": "host",
                "per_sample": "host",
                "files": "image_files",
                "stream": "disk",
            },
        ),
        Option(
            "data_autotune",
            "tf.data's autotuner, which can stall an epoch",
            mode="training",
            search=(),
            in_scripts=False,
            default_notice=(
                "keras_tf runs with tf.data's autotuner off, because it can stall epochs for "
                "seconds. Turn it off in your own code too, or time keras_tf:data_autotune."
            ),
        ),
        shared.KERAS_LAYOUT,
        *shared.REWRITES,
        shared.SMALL_MAPS,
        shared.SPLIT_GROUPS,
        replace(shared.FUSED_NORM, devices=("cpu",)),  # On a GPU, XLA fuses it.
        shared.KERAS_FUSED,
        replace(shared.STEPS_PER_EXECUTION, why_unusable=_one_call_for_each_step),
        shared.CALL,
        shared.THREADS,
        Option(
            "inter_threads",
            "operations at a time; 0: the default",
            0,
            search=(0, 1),
            in_scripts=False,
            whole_process=True,
            throttles=True,
        ),
        Option(
            "onednn",
            "oneDNN kernels; auto depends on the CPU",
            "auto",
            _SWITCH,
            devices=("cpu",),
            search=("on", "off"),
            whole_process=True,
            helps=(kinds.CONVOLUTIONS, kinds.PRODUCTS),
            advice={"on": "set TF_ENABLE_ONEDNN_OPTS=1", "off": "set TF_ENABLE_ONEDNN_OPTS=0"},
        ),
        shared.XLA_AUTOTUNE,
        Option(
            "xla",
            "XLA; auto means on a GPU only",
            "auto",
            _SWITCH,
            search=("on", "off"),
            why_unusable=_compiles_for_one_gpu,
            written_as={("jit_compile", True): "on", ("jit_compile", False): "off"},
            advice={
                "auto": "leave out jit_compile",
                "on": "compile with jit_compile=True",
                "off": "compile with jit_compile=False",
            },
        ),
        shared.SCRIPT,
    ),
    tuned={
        "cpu": Preset(
            _ANY_DEVICE
            | shared.CONVOLUTIONS
            | {"rand_dropout": True, "fused_norm": True, "fused": True, "onednn": "on"},
            measured=True,
            variants=({"onednn": "off"}, {"small_maps": False}, {"xla": "on"}),
        ),
        "cuda": Preset(
            _ANY_DEVICE | {"xla": "on"}, measured=False, variants=({"xla": "off", "fused": True},)
        ),
        "mps": Preset(_ANY_DEVICE, measured=False),
    },
    environment=environment,
    hidden_modules=("jax",),
    finest_turn=finest_turn,
    gpu_advice=gpu_advice,
    cuda_requirements=lambda cuda: ("tensorflow[and-cuda]", "keras", "numpy"),
)
