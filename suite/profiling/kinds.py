"""Sorts the frameworks' layers and operations into the same few kinds, by their names."""

import functools
import re
from collections.abc import Collection, Iterator

from suite.contract.profile import MissedPath, Place

CONVOLUTIONS, PRODUCTS, ACTIVATIONS = "convolutions", "matrix products", "activations"
ATTENTION, RECURRENT, NORMALISATION = "attention", "recurrent layers", "normalisation"
POOLING, NOISE, OTHER = "pooling", "dropout and noise", "other arithmetic"
#: Time in which no operation runs, and operations that a compiler made and did not name.
BETWEEN, COMPILED = "between operations", "compiled kernels"
#: The first pattern that matches counts.
_OF_LAYERS = {
    ATTENTION: r"attention|attn|fmha",
    RECURRENT: r"lstm|rnn|(^|\W|_)gru",
    CONVOLUTIONS: r"conv(?!ert)",
    NORMALISATION: r"(batch|layer|group|instance|rms)_?norm",
    POOLING: r"pool|reduce-window|select-and-scatter",
    NOISE: r"dropout|bernoulli|rand|noise|rng",
    PRODUCTS: r"linear$|dense|matmul|einsum|gemm|(^|\W|add|b)mm$|^dot",
    ACTIVATIONS: r"activation|[rgs]?elu($|[^a-z]|grad)|silu|swish|sigmoid|tanh|threshold|softmax",
}
_OF_OPERATIONS = _OF_LAYERS | {
    COMPILED: r"compiled|triton",
    "indexing": r"embedding|gather|scatter|index|segment|unique",
    "copies": r"copy|transpose|concat|\bcat|stack|pack|slice|split|pad|contiguous|clone|memcpy",
}
#: By kind: the kernels that fuse it, and what to say if none of them ran.
_FUSED = {
    RECURRENT: (
        r"mkldnn_rnn|cudnn_?(rnn|lstm|gru)|RNN_blockPersist|BlockLSTM",
        "runs its recurrent layers step by step, without a fused kernel",
    ),
    ATTENTION: (
        r"flash|(efficient|cudnn|multi_head)_attention|fmha|encoder_layer_fwd",
        "computes attention in pieces, without a fused kernel",
    ),
}


def _first(patterns: dict[str, str], name: str) -> str:
    return next((kind for kind, each in patterns.items() if re.search(each, name, re.I)), "")


@functools.cache
def of_layer(layer: type) -> str:
    """Return "" unless it is a usual layer. The name of anybody else's class proves nothing."""
    classes = (c for c in layer.__mro__ if c.__module__.startswith(("torch.nn.", "keras.")))
    return _first(_OF_LAYERS, next(classes, object).__name__)


@functools.cache
def of_kernel(name: str) -> str:
    return _first(_OF_OPERATIONS, name) or OTHER


def of_operation(name: str, place: Place) -> str:
    """A usual layer's kind goes for all of its pieces, except an activation that Keras adds."""
    own = of_kernel(name)
    added = own == ACTIVATIONS and place.kind in (CONVOLUTIONS, PRODUCTS)
    return own if added or not place.kind else place.kind


def unfused(kinds: Collection[str], kernels: Collection[str]) -> Iterator[MissedPath]:
    for kind, (pattern, what) in _FUSED.items():
        if kind in kinds and not any(re.search(pattern, name, re.I) for name in kernels):
            yield MissedPath(kind, what)
