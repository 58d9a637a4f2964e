"""Counts random numbers and arithmetic in torch's dispatcher, which sees Keras on torch too."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from suite.frameworks.torch import internals


@dataclass(frozen=True)
class RandomNumbers:
    """The random numbers that one operation drew."""

    count: int
    normal: bool = False
    #: The share that is dropped, if it is a mask.
    rate: float | None = None


class OpCounter:
    """Counts while it is entered. Use it on a CPU: it does not know a GPU's fused kernels."""

    def __init__(self) -> None:
        self.mode = internals.dispatch_mode(self._run)
        self.draws: list[RandomNumbers] = []
        self.flops_by_type: Counter[torch.dtype] = Counter()
        #: Whether Python has read a tensor's value, on which it may then branch.
        self.read_a_value = False
        self.missed_some = False

    @property
    def drawn(self) -> int:
        return sum(draw.count for draw in self.draws)

    @property
    def flops(self) -> int:
        """Multiplies and adds in matrix products, convolutions and attention."""
        return self.flops_by_type.total()

    def __enter__(self) -> "OpCounter":
        self.mode.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self.mode.__exit__(*error)

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        name = func.overloadpacket.__name__
        self.missed_some |= name in internals.FUSED_LAYERS
        if flops := _flops(name, args, result):
            self.flops_by_type[args[1].dtype] += flops
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.draws += filter(None, [_drawn(name, _by_name(func, args, kwargs), result)])
        elif name == internals.READ_VALUE:
            self.read_a_value |= args[0].is_floating_point() or args[0].dtype == torch.bool
        return result


def fixed_draws(value: float) -> Any:
    """A context in which every mask keeps all, and each standard distribution gives this value."""

    def run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result, name = func(*args, **kwargs), func.overloadpacket.__name__.strip("_")
        if name == "bernoulli":
            given = _by_name(func, args, kwargs)
            chances = torch.as_tensor(given.get("p", given["self"]))
            return (
                result.fill_(1) if chances.min() == chances.max() else result.copy_(chances > value)
            )
        if name == "exponential":
            return result.fill_(-math.log(1 - value) / _by_name(func, args, kwargs)["lambd"])
        if name == "randperm":
            return result.copy_(torch.arange(len(result)))
        if name in ("randint", "randint_like"):
            return result.fill_(_by_name(func, args, kwargs).get("low", 0))
        if name in ("rand", "rand_like", "randn", "randn_like", "normal", "uniform"):
            given = _by_name(func, args, kwargs)
            low = given.get("mean", given.get("from", 0))
            result.fill_(value).mul_(given["to"] - low if "to" in given else given.get("std", 1))
            result.add_(low)
        return result

    return internals.dispatch_mode(run)


def _by_name(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    given = {each.name: each.default_value for each in internals.SCHEMA.of(func).arguments}
    return given | dict(zip(given, args, strict=False)) | kwargs


def _drawn(name: str, given: dict[str, Any], result: Any) -> RandomNumbers | None:
    if any(given.get(switch, 1) == 0 for switch in ("dropout_p", "train", "training")):
        return None
    values = result[0] if isinstance(result, tuple) else result
    if name == "random_" and not values.ndim:
        return None  # A DataLoader draws a seed for its workers.
    rate = None
    if name == "native_dropout":
        rate = given["p"]
    elif name.startswith("bernoulli"):
        kept = given.get("p", given["self"])
        rate = 1 - (float(kept.detach().double().mean()) if torch.is_tensor(kept) else kept)
    return RandomNumbers(values.numel(), name.startswith(("randn", "normal")), rate)


def _flops(name: str, args: Any, result: Any) -> int:
    if name in ("mm", "bmm", "mv", "dot"):
        return int(2 * result.numel() * args[0].shape[-1])
    if name in ("addmm", "baddbmm", "addmv"):
        return int(2 * result.numel() * args[1].shape[-1])
    if name == "convolution":
        return _convolution(args[0], args[1], result, transposed=args[6])
    if name == "convolution_backward":
        return _convolution(args[1], args[2], args[0], transposed=args[7]) * sum(args[10][:2])
    if name == internals.FUSED_ATTENTION:
        return _attention(*args[:3])
    if name == internals.FUSED_ATTENTION_BACKWARD:
        # Counted as for the plain formula, although the fused kernel computes its scores twice.
        return 2 * _attention(*args[1:4])
    return 0


def _convolution(x: torch.Tensor, kernel: torch.Tensor, y: torch.Tensor, transposed: bool) -> int:
    return 2 * (x if transposed else y).numel() * math.prod(kernel.shape[1:])


def _attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> int:
    return 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])
