"""What can be varied in `keras_torch`, and what `keras_torch:tuned` means."""

from dataclasses import replace

from suite.contract.options import Implementation, Option, OptionContext, Options, Preset, Value
from suite.contract.task import TASKS
from suite.frameworks import options as shared
from suite.profiling import kinds


def environment(options: Options, device: str) -> dict[str, str]:
    # Without KERAS_TORCH_DEVICE, Keras picks a device of its own.
    return {"KERAS_BACKEND": "torch", "KERAS_TORCH_DEVICE": device}


def _cannot_be_captured(value: Value, context: OptionContext) -> str | None:
    if context.workload.precision == "float16":
        return "graph cannot replay Keras' loss scaling in float16, which decides on the host"
    return shared.GRAPH.why_unusable(value, context)


_REWRITES = {"bias_last": True, "inplace": True, "fused_norm": True}

IMPLEMENTATION = Implementation(
    name="keras_torch",
    requires=("keras", "torch"),
    api="keras",
    tasks=TASKS,
    augments=True,
    whole_recipe=True,
    infers=True,
    process_for_each="replica",
    options=(
        *shared.TORCH_PIPELINE,
        shared.KERAS_LAYOUT,
        *shared.REWRITES,
        shared.SMALL_MAPS,
        shared.ONEDNN_MATMUL,
        shared.FUSED_NORM,
        Option(
            "fused_lstm",
            "torch's own LSTM and GRU kernels",
            devices=("cpu",),
            saves_arithmetic=True,
            helps=(kinds.RECURRENT, kinds.BETWEEN),
            advice={True: "call torch.lstm or torch.gru"},
        ),
        shared.KERAS_FUSED,
        shared.INPLACE,
        shared.STEPS_PER_EXECUTION,
        shared.CALL,
        *shared.TORCH_RUNTIME,
        replace(shared.GRAPH, why_unusable=_cannot_be_captured),
        shared.SCRIPT,
    ),
    tuned={
        # On a CPU, steps_per_execution=32 gained only about 3%.
        "cpu": Preset(
            _REWRITES
            | {
                "fused": True,
                "rand_dropout": True,
                "small_maps": True,
                "onednn_matmul": True,
                "fused_lstm": True,
            },
            measured=True,
            variants=({"onednn_matmul": False}, {"call": "direct"}, {"small_maps": False}),
        ),
        "cuda": Preset(
            _REWRITES | {"fused": True, "autotune": True, "graph": True, "steps_per_execution": 32},
            measured=True,
            variants=({"call": "direct"}, {"graph": False}, {"compile": "on"}, {"fused": False}),
        ),
        "mps": Preset(_REWRITES | {"steps_per_execution": 32}, measured=False),
    },
    environment=environment,
    hidden_modules=("jax",),
    finest_turn=shared.turn_of_pipeline,
    parallel_loading=shared.torch_workers,
    gpu_advice=shared.torch_gpu_advice,
)
