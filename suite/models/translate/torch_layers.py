"""The nodes for the functions behind torch's layers. Each takes the arguments that torch's does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from suite.models.translate import graph as g
from suite.models.translate.graph import Untranslatable
from suite.models.translate.recording import Handler, Recorder
from suite.models.translate.tensor_functions import dropout, reduce


def _each(value: Any, x: Tensor) -> g.Axes:
    """For each spatial axis."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * ((x.ndim - 2) // len(values))


def _conv(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> None:
    size, dilation = tuple(weight.shape[2:]), _each(dilation, x)
    if isinstance(padding, str):
        padding = [
            d * (k - 1) // 2 * (padding == "same") for k, d in zip(size, dilation, strict=True)
        ]
    window = g.Window(size, _each(stride, x), _each(padding, x), dilation)
    r.add(y, g.Conv(1, window, groups, bias is not None), [r.node(x)], weight=weight)


def _transposed(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> None:
    if groups > 1 or max(_each(dilation, x)) > 1:
        raise Untranslatable("a transposed convolution with groups or a dilation")
    window = _window(x, weight.shape[2:], stride, padding)
    r.add(y, g.Transposed(1, window, bias is not None), [r.node(x)], weight=weight)


def _linear(r: Recorder, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> None:
    r.add(y, g.Dense(bias is not None), [r.node(x)], weight=weight)


def _batch_norm(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> None:
    if running_mean is None:
        raise Untranslatable("a BatchNorm without running statistics")
    if not training or (weight is not None and not weight.requires_grad):
        raise Untranslatable("a frozen BatchNorm")
    op = g.BatchNorm(1, eps, momentum, affine=_affine(weight is not None, bias is not None))
    r.add(y, op, [r.node(x)], weight=running_mean).frozen = False


def _affine(scale: bool, bias: bool) -> bool:
    if scale != bias:
        raise Untranslatable("a normalisation with only one of a scale and a bias")
    return scale


def _layer_norm(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> None:
    axes = tuple(range(x.ndim - len(normalized_shape), x.ndim))
    op = g.LayerNorm(axes, eps, weight is not None, bias is not None)
    r.add(y, op, [r.node(x)], weight=weight)


def _group_norm(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> None:
    op = g.GroupNorm(1, num_groups, eps, _affine(weight is not None, bias is not None))
    r.add(y, op, [r.node(x)], weight=weight)


def _window(x: Tensor, size: Any, stride: Any, padding: Any) -> g.Window:
    return g.Window(_each(size, x), _each(stride or size, x), _each(padding, x), _each(1, x))


def _max_pool(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> None:
    if max(_each(dilation, x)) > 1:
        raise Untranslatable("dilated pooling")
    r.add(y, g.Pool(1, _window(x, kernel_size, stride, padding), maximum=True), [r.node(x)])


def _avg_pool(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> None:
    window = _window(x, kernel_size, stride, padding)
    counts = count_include_pad and any(window.before)
    after = window.after(tuple(x.shape[2:]), tuple(y.shape[2:]))
    if divisor_override or (
        counts and any(a > b for a, b in zip(after, window.before, strict=True))
    ):
        raise Untranslatable("average pooling with a divisor of its own")
    r.add(y, g.Pool(1, window, maximum=False, counts_padding=counts), [r.node(x)])


def _adaptive_pool(
    maximum: bool, r: Recorder, y: Tensor, x: Tensor, output_size: Any, return_indices: bool = False
) -> None:
    sizes = list(zip(x.shape[2:], y.shape[2:], strict=True))
    if all(new == 1 for _, new in sizes):
        reduce("amax" if maximum else "mean", r, y, x, range(2, x.ndim), keepdim=True)
    elif x.shape == y.shape:
        r.known[y] = r.node(x)
    elif all(old % new == 0 for old, new in sizes):
        window = _window(x, [old // new for old, new in sizes], None, 0)
        r.add(y, g.Pool(1, window, maximum), [r.node(x)])
    elif all(new % old == 0 for old, new in sizes):
        r.add(y, g.Upsample(1, tuple(new // old for old, new in sizes)), [r.node(x)])
    else:
        r.add(y, g.AdaptivePool(1, maximum), [r.node(x)])


def _interpolate(
    r: Recorder,
    y: Tensor,
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> None:
    sizes = list(zip(x.shape[2:], y.shape[2:], strict=True))
    if mode not in ("nearest", "bilinear") or any(new % old for old, new in sizes):
        raise Untranslatable("resizing other than nearest or bilinear, by a whole factor")
    if align_corners or antialias:
        raise Untranslatable("resizing with align_corners or antialias")
    factors = tuple(new // old for old, new in sizes)
    r.add(y, g.Upsample(1, factors, mode == "bilinear"), [r.node(x)])


def _dropout(
    by_channel: bool,
    r: Recorder,
    y: Tensor,
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> None:
    mask = [1 if by_channel and axis > 1 else size for axis, size in enumerate(x.shape)]
    dropout(r, y, x, p * training, mask)


def _attention(r: Recorder, ys: Any, *given: Any, **named: Any) -> None:
    """As `nn.MultiheadAttention` calls it, with the sequence first."""
    query, key, value, _, heads, weight, bias, bias_k, _, zero_attention, rate = given[:11]
    masked = any(named.get(mask) is not None for mask in ("attn_mask", "key_padding_mask"))
    nodes = [r.node(each) for each in (query, key, value)]
    if masked or weight is None or bias_k is not None or zero_attention:
        raise Untranslatable("attention with a mask, extra keys or keys of another width")
    if any(node.batch != 1 or len(node.shape) != 3 for node in nodes):
        raise Untranslatable("attention across the samples of a batch")
    op = g.Attention(heads, bias is not None, rate * named.get("training", True))
    r.add(ys[0], op, nodes, weight=weight)


def _dot_attention(
    r: Recorder,
    y: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> None:
    nodes = [r.node(each) for each in (query, key, value)]
    usual = scale is None or abs(scale * query.shape[-1] ** 0.5 - 1) < 1e-9
    if (
        attn_mask is not None
        or dropout_p
        or is_causal
        or not usual
        or y.ndim != 4
        or nodes[0].batch
    ):
        raise Untranslatable("scaled_dot_product_attention with a mask, dropout or a scale")
    r.add(y, g.DotAttention(), nodes)


_BY_RANK: dict[str, Handler] = {
    "conv": _conv,
    "conv_transpose": _transposed,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_max_pool": partial(_adaptive_pool, True),
    "adaptive_avg_pool": partial(_adaptive_pool, False),
    "dropout": partial(_dropout, True),
}
HANDLERS: dict[str, Handler] = {
    **{f"{name}{rank}d": handler for rank in (1, 2, 3) for name, handler in _BY_RANK.items()},
    "linear": _linear,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "interpolate": _interpolate,
    "dropout": partial(_dropout, False),
    "multi_head_attention_forward": _attention,
    "scaled_dot_product_attention": _dot_attention,
}
