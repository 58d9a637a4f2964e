"""Makes a torch script's first steps repeatable, whichever speed-ups it runs under."""

import zlib
from typing import Any

import numpy as np
import torch

from suite.frameworks.host_random import seeded_host_generators
from suite.frameworks.torch.internals import FETCHER, dispatch_mode


def make_repeatable() -> None:
    torch.manual_seed(0)
    dispatch_mode(_draw_in_order).__enter__()
    fetcher = FETCHER.get()
    fetch = fetcher.fetch

    def fetch_seeded(own: Any, rows: Any) -> Any:
        """A batch's augmentation must not depend on the process that makes it."""
        seed = zlib.crc32(repr(rows).encode())
        with seeded_host_generators(seed), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return fetch(own, rows)

    fetcher.fetch = fetch_seeded


def _draw_in_order(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A draw must depend neither on a tensor's layout nor on the kernel that makes masks."""
    like = args[0] if args else None
    if not (torch.Tag.nondeterministic_seeded in func.tags and torch.is_tensor(like)):
        return func(*args, **kwargs)
    name = func.overloadpacket.__name__
    if name == "bernoulli_":
        share = args[1] if args[1:] else kwargs.get("p", 0.5)
        return like.copy_(torch.rand(like.shape, device=like.device) < share)
    drawn = func(like.contiguous(), *args[1:], **kwargs)
    return like.copy_(drawn) if name.endswith("_") else drawn


def values_of(optimizers: Any) -> list[np.ndarray]:
    weights = (w for each in optimizers for group in each.param_groups for w in group["params"])
    return [weight.detach().float().cpu().numpy().copy() for weight in weights]
