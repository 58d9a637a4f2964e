"""What can be varied in `keras_jax`, and what `keras_jax:tuned` means."""

import os
import sys
from dataclasses import replace

from suite.contract.options import Implementation, Option, OptionContext, Options, Preset, Value
from suite.contract.task import TASKS
from suite.frameworks import options as shared
from suite.profiling import kinds


def environment(options: Options, device: str) -> dict[str, str]:
    # Preallocating would take three quarters of the GPU's memory from the other workers.
    variables = {"KERAS_BACKEND": "jax", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    # Its usual limit is also three quarters. JAX refuses to get both of these names.
    if not {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"} & {*os.environ}:
        variables["XLA_CLIENT_MEM_FRACTION"] = "0.95"
    if options["threads"]:
        variables["PJRT_NPROC"] = str(options["threads"])
    fused = "-individual_convolution" if options["ynnpack"] else ""
    stock = options["ynnpack"] and options["ynn_conv"]
    flags = [] if stock else [f"--xla_cpu_experimental_ynn_fusion_type={fused}"]
    return variables | shared.xla_flags(options, *flags)


def gpu_advice(device: str) -> str:
    if device == "mps":
        return "JAX's own packages do not support Apple's GPUs."
    if sys.platform == "win32":
        return "On Windows, JAX reaches a GPU only inside WSL2."
    return "`epochbench doctor --fix` gives JAX its own CUDA libraries."


def _stacks_batches(value: Value, context: OptionContext) -> str | None:
    reason = "steps_per_execution needs batches of one shape in Keras on JAX"
    return reason if context.workload.data.varies else None


IMPLEMENTATION = Implementation(
    name="keras_jax",
    requires=("keras", "jax", "jaxlib"),
    api="keras",
    tasks=TASKS,
    augments=True,
    whole_recipe=True,
    infers=True,
    process_for_each="node",
    always_syncs_batch_norm=True,
    always_follows=(("jit_compile", True),),
    options=(
        shared.pipeline(
            "how batches reach the device",
            {
                "preload": "device",
                "host": "host",
                "per_sample": "host",
                "files": "image_files",
                "stream": "disk",
            },
        ),
        shared.KERAS_LAYOUT,
        *shared.REWRITES,
        Option(
            "sliced_pool",
            "max-pool by comparing slices",
            helps=(kinds.POOLING,),
            advice={True: "max-pool by comparing slices"},
        ),
        Option(
            "sliced_resize",
            "enlarge bilinearly by mixing slices",
            devices=("cpu",),
            helps=(kinds.PRODUCTS, kinds.OTHER),
            advice={True: "enlarge maps by mixing shifted copies"},
        ),
        Option(
            "sliced_depthwise",
            "depthwise convolutions as sums of slices",
            devices=("cpu",),
            helps=(kinds.CONVOLUTIONS,),
            advice={True: "compute depthwise convolutions as sums of shifted slices"},
        ),
        Option(
            "flat_matmul",
            "dense layers and 1x1 convolutions on plain matrices",
            devices=("cpu",),
            helps=(kinds.PRODUCTS, kinds.ATTENTION, kinds.CONVOLUTIONS),
            advice={True: "reshape inputs to matrices before dense layers and 1x1 convolutions"},
        ),
        shared.SMALL_MAPS,
        shared.SPLIT_GROUPS,
        Option(
            "planar_conv",
            "3D and transposed convolutions as 2D ones",
            devices=("cpu",),
            helps=(kinds.CONVOLUTIONS,),
            advice={True: "compute 3D and transposed convolutions as ordinary 2D ones"},
        ),
        replace(shared.STEPS_PER_EXECUTION, why_unusable=_stacks_batches),
        shared.CALL,
        shared.THREADS,
        Option(
            "ynnpack",
            "XLA's YNNPACK kernels",
            True,
            devices=("cpu",),
            whole_process=True,
            helps=(kinds.CONVOLUTIONS, kinds.PRODUCTS),
            advice={False: "turn YNNPACK off in XLA_FLAGS"},
        ),
        Option(
            "ynn_conv",
            "YNNPACK for convolutions too",
            True,
            devices=("cpu",),
            whole_process=True,
            useless_with=("ynnpack", False),
            helps=(kinds.CONVOLUTIONS,),
            advice={False: "turn YNNPACK's convolutions off in XLA_FLAGS"},
        ),
        shared.XLA_AUTOTUNE,
        shared.SCRIPT,
    ),
    tuned={
        "cpu": Preset(
            shared.CONVOLUTIONS
            | {"planar_conv": True, "sliced_resize": True}
            | {"sliced_depthwise": True, "flat_matmul": True}
            | {"bias_last": True, "sliced_pool": True, "rand_dropout": True, "ynn_conv": False},
            measured=True,
            variants=({"ynnpack": False}, {"ynn_conv": True}, {"small_maps": False}),
        ),
        "cuda": Preset(
            {"bias_last": True, "steps_per_execution": 32},
            measured=True,
            variants=({"steps_per_execution": 1},),
        ),
    },
    environment=environment,
    finest_turn=shared.turn_of_pipeline,
    gpu_advice=gpu_advice,
    cuda_requirements=lambda cuda: (f"jax[cuda{cuda}]", "keras", "numpy"),
)
