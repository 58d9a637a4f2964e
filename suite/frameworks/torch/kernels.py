"""Replaces slow CPU kernels of torch by equal ones, for the whole process.

They lie below autograd, so they serve every layer that uses the operation, forward and backward,
and the model's own code and hooks run as they are.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from timeit import timeit
from typing import Any

import numpy as np
import torch
from torch import Tensor

from suite.frameworks.torch.internals import ONEDNN_LINEAR

#: It takes the operation's arguments, and returns None to leave the call to torch's own kernel.
Kernel = Callable[..., Tensor | None]
#: Below so many multiplications, a call of oneDNN costs more than it gains.
_LARGE_PRODUCT = 1 << 21
#: The most inputs of a narrow layer, and the fewest rows for which it is treated as one.
_NARROW = 512
#: Below so many values, torch draws a mask sooner than NumPy sets up a generator.
_LARGE_MASK = 1 << 13
#: For each option that is on: its registrations, which end when they are dropped.
REPLACED: dict[str, torch.library.Library] = {}
#: For each option, the calls that its kernels have served.
SERVED: Counter[str] = Counter()


def replace_kernels(option: str, kernels: Mapping[str, Kernel]) -> None:
    def register(name: str, kernel: Kernel) -> None:
        own = torch.library.get_kernel(f"aten::{name}", "CPU")

        def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
            if (result := kernel(*args, **kwargs)) is None:
                return own.call_boxed(keys, *args, **kwargs)
            SERVED[option] += 1
            return result

        REPLACED[option].impl(name, run, "CPU", with_keyset=True)

    if option not in REPLACED:
        REPLACED[option] = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings(action="ignore"):  # It warns of any replaced kernel.
            for name, kernel in kernels.items():
                register(name, kernel)


def restore_kernels() -> None:
    REPLACED.clear()
    SERVED.clear()


def idle_kernels() -> list[str]:
    return [option for option in REPLACED if not SERVED[option]]


def _mm(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if not (a.ndim == b.ndim == 2 and a.dtype == b.dtype == torch.float32):
        return None
    if a.shape[1] != b.shape[0] or a.numel() * b.shape[1] < _LARGE_PRODUCT:
        return None
    if bias is None and not a.is_contiguous() and b.shape[1] <= _NARROW <= len(b):
        # A narrow layer's weight gradient. The other call would spend as long on transposing `a`.
        factors = a.T.contiguous().to_mkldnn(), b.contiguous().to_mkldnn()
        like = a.new_empty(len(a), b.shape[1])
        return torch.mkldnn_linear_backward_weights(*factors, like, False)[0]
    if not (b.is_contiguous() or b.T.is_contiguous()):  # oneDNN is slow with any other strides.
        b = b.contiguous()
    product: Tensor = ONEDNN_LINEAR.get()(a, b.T, bias, "none", [], "")
    return product


def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor | None:
    as_in_a_layer = bias.shape == b.shape[1:] and bias.dtype == b.dtype and beta == alpha == 1
    return _mm(a, b, bias.contiguous()) if as_in_a_layer else None


def _bmm(a: Tensor, b: Tensor) -> Tensor | None:
    """MKL is hard to beat on many small matrices. `einsum` makes a batch of one of a layer's."""
    if not (a.ndim == b.ndim == 3 and len(a) == len(b) > 0):
        return None
    if len(a) > 1 and a[0].numel() * b.shape[2] < 8 * _LARGE_PRODUCT:
        return None
    if (first := _mm(a[0], b[0])) is None or len(a) == 1:
        return first if first is None else first[None]
    others: list[Any] = [*map(_mm, a[1:], b[1:])]
    return torch.stack([first, *others])


MATMUL: dict[str, Kernel] = {"mm": _mm, "addmm": _addmm, "bmm": _bmm}


def onednn_matmul(model: Any) -> bool:
    """MKL, which multiplies float32 matrices for torch, runs at half speed on some processors."""
    if available := bool(torch.backends.mkldnn.is_available()):
        replace_kernels("onednn_matmul", MATMUL)
    return available


def onednn_gain() -> float:
    """Measures how many times as fast as torch's present kernel oneDNN multiplies."""
    if not torch.backends.mkldnn.is_available():
        return 0.0
    a = torch.ones(768, 768)
    turns = [[timeit(partial(f, a, a), number=1) for f in (torch.mm, _mm)] for _ in range(8)]
    own_s, onednn_s = map(min, zip(*turns, strict=True))
    return float(own_s / onednn_s)


def _bernoulli_(mask: Tensor, p: float = 0.5, *, generator: Any = None) -> Tensor | None:
    """torch's generator gives the seed, so `manual_seed` and checkpoints repeat the mask."""
    if generator is not None or mask.numel() < _LARGE_MASK or not 0 < p < 1:
        return None
    random = np.random.Generator(np.random.SFC64(int(torch.randint(1 << 62, (), device="cpu"))))
    bits = random.bit_generator.random_raw(mask.numel() // 4 + 1).view(np.uint16)
    # Rounding the threshold at random makes the chance exact, though there are only 16 bits.
    drawn = torch.from_numpy(bits < int(p * 2**16 + random.random())).view(torch.uint8)
    in_memory_order = torch.empty_like(mask, device="meta").stride()
    return mask.copy_(drawn.as_strided(mask.shape, in_memory_order))


def rand_dropout(model: Any) -> bool:
    """On a CPU, torch draws dropout's masks ten times as slowly as NumPy can."""
    replace_kernels("rand_dropout", {"bernoulli_.float": _bernoulli_})
    return True
