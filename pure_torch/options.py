"""What can be varied in `pure_torch`, and what `pure_torch:tuned` means."""

from dataclasses import replace

from suite.contract.options import Implementation, Option, OptionContext, Preset, Value
from suite.contract.task import TASKS
from suite.frameworks import options as shared
from suite.profiling import kinds


def _fails_on_channels_last(value: Value, context: OptionContext) -> str | None:
    if context.code and not context.code.takes_channels_last:
        return "your model fails on channels_last tensors (use reshape in place of view)"
    return None


def _ignores_loss_scaling(value: Value, context: OptionContext) -> str | None:
    if context.device == "mps" and context.workload.precision == "float16":
        return "fused optimizers on MPS ignore float16's loss scaling in some releases of torch"
    return None


_ANY_DEVICE = {"bias_last": True, "inplace": True, "fused": True}

IMPLEMENTATION = Implementation(
    name="pure_torch",
    requires=("torch",),
    api="torch",
    tasks=TASKS,
    augments=True,
    whole_recipe=True,
    infers=True,
    process_for_each="replica",
    options=(
        *shared.TORCH_PIPELINE,
        Option(
            "layout",
            "memory order of images",
            "channels_first",
            shared.LAYOUTS,
            search=shared.LAYOUTS,
            why_unusable=_fails_on_channels_last,
            helps=(kinds.CONVOLUTIONS, kinds.POOLING),
            advice={"channels_last": "move the model to torch.channels_last"},
        ),
        *shared.REWRITES,
        shared.SMALL_MAPS,
        shared.ONEDNN_MATMUL,
        replace(shared.FUSED, implied_by="graph", why_unusable=_ignores_loss_scaling),
        shared.INPLACE,
        *shared.TORCH_RUNTIME,
        shared.GRAPH,
        shared.SCRIPT,
    ),
    tuned={
        "cpu": Preset(
            _ANY_DEVICE
            | {
                "layout": "channels_last",
                "rand_dropout": True,
                "small_maps": True,
                "onednn_matmul": True,
            },
            measured=True,
            variants=(
                {"onednn_matmul": False},
                {"layout": "channels_first"},
                {"small_maps": False},
            ),
        ),
        "cuda": Preset(
            _ANY_DEVICE | {"autotune": True, "graph": True},
            measured=True,
            variants=({"layout": "channels_last"}, {"graph": False}, {"compile": "on"}),
        ),
        "mps": Preset(_ANY_DEVICE, measured=False, variants=({"layout": "channels_last"},)),
    },
    finest_turn=shared.turn_of_pipeline,
    parallel_loading=shared.torch_workers,
    gpu_advice=shared.torch_gpu_advice,
)
