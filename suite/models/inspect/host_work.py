"""Finds what a model does on the host in every step, which a CUDA graph would leave out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from suite.contract import Batch
from suite.frameworks.host_random import host_random_state
from suite.frameworks.torch.internals import TREE_LEAVES, dispatch_mode
from suite.models.inspect.port import Port

_COPIES = "copies values from the host in every step"
_FACTORIES = (
    *(torch.arange, torch.empty, torch.eye, torch.full, torch.linspace, torch.ones, torch.zeros),
    *(torch.rand, torch.randint, torch.randn, torch.randperm),
)


def why_not_capturable(func: Any, args: Any) -> str | None:
    """Says why this operation would make the host wait for a GPU, if it would."""
    name = func.overloadpacket.__name__
    # An empty tensor, with which transformers starts a decoder's cache, has nothing to copy.
    if name == "lift_fresh" and args[0].ndim and args[0].numel():
        return _COPIES
    if torch.Tag.data_dependent_output in func.tags:
        return "reads a tensor's value in Python"
    dynamic = torch.Tag.dynamic_output_shape in func.tags
    if name == "index":  # It always has that tag, but only a mask makes its shape dynamic.
        dynamic = any(index is not None and index.dtype == torch.bool for index in args[1])
    return "makes a tensor whose shape depends on the data" if dynamic else None


@contextmanager
def as_if_capturing() -> Iterator[None]:
    """Code that asks, as transformers does, leaves out its work on the host during a capture."""
    with (
        mock.patch("torch.cuda.is_current_stream_capturing", lambda: True),
        mock.patch("torch.cuda.graphs.is_current_stream_capturing", lambda: True),
    ):
        yield


class _OperationLog:
    """Lists the operations of one pass, with the arguments that Python chose for them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.refusal: str | None = None

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.refusal = self.refusal or why_not_capturable(func, args)
        given = [a.shape if torch.is_tensor(a) else a for a in TREE_LEAVES.get()((args, kwargs))]
        if func.overloadpacket.__name__ == "lift_fresh":
            given.append(args[0].flatten()[:1].tolist())
        plain = [a for a in given if isinstance(a, int | float | torch.Size | list)]
        self.lines.append(f"{func} {plain}")
        return func(*args, **kwargs)


class _CopyDetector(TorchFunctionMode):
    """Tells from `device` arguments whether a tensor would have to be copied over to a GPU."""

    copies = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        placed = (kwargs or {}).get("device") is not None
        if func in _FACTORIES:
            self.copies |= not placed and result.ndim > 0
        elif func in (torch.tensor, torch.as_tensor) and args:
            self.copies |= placed and not torch.is_tensor(args[0]) and result.numel() > 0
        return result


def find_host_work(port: Port, batch: Batch[np.ndarray]) -> str | None:
    """Completes the sentence "The model ...". It must have run once, since it may set up then."""
    x, state = port.to_tensors(batch).x, host_random_state()
    first, second, detector = _OperationLog(), _OperationLog(), _CopyDetector()
    with port.adapted(), as_if_capturing():
        for log in first, second:
            with dispatch_mode(log.run), detector:
                port.forward(x, training=True)
    if host_random_state() != state:
        return "draws random numbers in Python or NumPy"
    if first.refusal or second.refusal or detector.copies:
        return first.refusal or second.refusal or _COPIES
    return "changes from step to step in Python" if first.lines != second.lines else None
