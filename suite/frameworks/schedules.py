"""The learning rate's schedule in torch and in Keras. Each function imports its own framework."""

import math
from typing import Any


def torch_schedule(optimizer: Any, kind: str, warmup_steps: int, decay_steps: int) -> Any:
    """Call its `step` after each update."""
    from torch.optim.lr_scheduler import LambdaLR

    def share(step: int) -> float:
        if step < warmup_steps or kind == "constant":
            return min(1, step / warmup_steps)
        progress = (step - warmup_steps) / decay_steps
        if kind == "step":
            return 0.1 ** math.floor(progress)
        progress = min(progress, 1)
        return 1 - progress if kind == "linear" else (1 + math.cos(math.pi * progress)) / 2

    return LambdaLR(optimizer, share)


def keras_schedule(
    peak: float, kind: str, warmup_steps: int, decay_steps: int, accumulate: int
) -> Any:
    """Of Keras' own schedules only one has a warm-up, and all count batches in place of updates."""
    from keras import ops, optimizers

    class Schedule(optimizers.schedules.LearningRateSchedule):
        def __call__(self, batches: Any) -> Any:
            step = ops.floor_divide(batches, accumulate)
            rate = peak
            if warmup_steps:
                rate *= ops.minimum(ops.cast(step, "float32") / warmup_steps, 1.0)
            past = ops.maximum(step - warmup_steps, 0)
            if kind == "step":
                return rate * ops.power(0.1, ops.cast(past // decay_steps, "float32"))
            if kind == "constant":
                return rate
            progress = ops.minimum(ops.cast(past, "float32") / decay_steps, 1.0)
            cosine = kind == "cosine"
            return rate * ((1 + ops.cos(math.pi * progress)) / 2 if cosine else 1 - progress)

        def get_config(self) -> dict[str, Any]:
            return {}

    return Schedule()


def torch_table(optimizer: Any, tables: list[list[float]], lasting: int) -> Any:
    """Each group follows a table of its rate's shares, each of which lasts so many updates."""
    from torch.optim.lr_scheduler import LambdaLR

    def following(shares: list[float]) -> Any:
        return lambda step: shares[min(step // lasting, len(shares) - 1)]

    return LambdaLR(optimizer, [*map(following, tables)])


def keras_table(peak: float, shares: list[float], lasting: int) -> Any:
    """Here `lasting` counts batches."""
    from keras import ops, optimizers

    rates = ops.convert_to_tensor([peak * share for share in shares], "float32")

    class Table(optimizers.schedules.LearningRateSchedule):
        def __call__(self, batches: Any) -> Any:
            place = ops.minimum(ops.floor_divide(batches, lasting), len(shares) - 1)
            return ops.take(rates, ops.reshape(ops.cast(place, "int32"), (1,)))[0]

        def get_config(self) -> dict[str, Any]:
            return {}

    return Table()
