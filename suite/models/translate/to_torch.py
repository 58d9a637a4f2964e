"""Writes nodes as a torch module."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from suite.contract.network import Shape, describe
from suite.models.translate import graph as g
from suite.models.translate.graph import Node, Untranslatable
from suite.models.translate.source import Code, Names, block, call, one_or_all, remark, unless
from suite.models.translate.writing import Value, Writer, subscript

_MODULES = {
    name.lower(): name
    for name in (
        *("ReLU", "ReLU6", "SiLU", "Hardswish", "Hardsigmoid", "Sigmoid", "Tanh", "Mish", "SELU"),
        *("Softsign", "Softplus", "GELU", "ELU", "Hardtanh"),
    )
} | {"leaky_relu": "LeakyReLU", "gelu_tanh": "GELU"}
_IN_PLACE = ("relu", "relu6", "silu", "hardswish")
#: Their output is a new tensor that their own backward pass does not read.
_MAY_BE_OVERWRITTEN = (g.Conv, g.BatchNorm)


class TorchWriter(Writer):
    channels_last = False

    def __init__(self, nodes: list[Node]) -> None:
        super().__init__(nodes)
        self.names, self.members = Names({*dir(nn.Module()), "forward"}), list[str]()
        self.shared: dict[str, str] = {}

    def write(self, title: str) -> str:
        self.body.add(f"return {self.forward()}")
        shape = self.values[self.nodes[0]].shape[1:]
        members = block(["super().__init__()", *self.members], 8)
        imports = "from torchvision.ops import StochasticDepth\n" * (
            "= StochasticDepth(" in members
        )
        ending = isinstance(last := self.nodes[-1].op, g.Softmax) and not last.log
        warning = "Like the original, it ends in a softmax. Leave that out for CrossEntropyLoss.\n"
        return (
            f'"""A torch port of {title}.\n\nIt takes samples of {describe(shape)}'
            f'{", with the channels first" * (len(shape) == 3)}.\n{warning * ending}"""\n\n'
            f"import torch\nfrom torch import nn\n{imports}\n\nclass Model(nn.Module):\n"
            f"    def __init__(self) -> None:\n{members}\n\n"
            "    def forward(self, x: torch.Tensor) -> torch.Tensor:\n"
            f"{block(self.body.lines('x'), 8)}\n\n\ndef build() -> nn.Module:\n    return Model()\n"
        )

    def member(self, node: Node, made: str, fallback: str) -> str:
        """The attribute that holds the node's module or tensor."""
        if node.weights in self.shared:
            return self.shared[node.weights]
        name = self.names.new(node.name or fallback)
        self.members += remark(node.name, name)
        if isinstance(node.op, g.Constant):
            self.members.append(call("self.register_buffer", name, Code(made)))
        else:
            self.members.append(f"self.{name} = {made}")
        self.members += [f"self.{name}.requires_grad_(False)"] * node.frozen
        if node.weights:
            self.shared[node.weights] = f"self.{name}"
        return f"self.{name}"

    def module(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> str:
        made = call(kind if kind == "StochasticDepth" else f"nn.{kind}", *arguments, **keywords)
        return self.member(node, made, kind.lower())

    def expression(self, node: Node, op: g.Operation, inputs: Sequence[Value], shape: Shape) -> str:
        if isinstance(op, g.Constant):
            values = [float(str(value)) for value in op.values.ravel()]
            return self.member(
                node, call("torch.tensor", values) + call(".view", *shape), "constant"
            )
        x, codes = inputs[0], [each.code for each in inputs]
        match op:
            case g.Parameter():
                return self._parameter(node, op, x, shape)
            case g.Conv():
                return self._convolution(node, op, x, shape)
            case g.Transposed():
                return self._transposed(node, op, x, shape)
            case g.Recurrent():
                return self._recurrent(node, op, x, shape)
            case g.Pool():
                return self._pool(node, op, x, shape)
            case g.Attention(heads, bias, rate):
                settings = {
                    "dropout": rate or None,
                    "bias": unless(bias, True),
                    "batch_first": True,
                }
                module = self.module(node, "MultiheadAttention", shape[-1], heads, **settings)
                return call(module, *codes, need_weights=False) + "[0]"
            case g.DotAttention():
                return call("nn.functional.scaled_dot_product_attention", *codes)
            case g.Arithmetic(symbol):
                return f"{codes[0]} {symbol} {codes[1]}"
            case g.MatMul():
                return f"{codes[0]} @ {codes[1]}"
            case g.Concat(axis):
                return call("torch.cat", codes, axis)
            case g.Index():
                return subscript(op, x)
            case g.Reduce(function, axes, keep):
                return call(
                    f"{x.code}.{function}", axes if axes[1:] else axes[0], keepdim=keep or None
                )
            case g.Pad(amounts, value, reflect):
                return _pad(x.code, amounts, value, reflect)
            case g.Reshape() if len(shape) == 2 < len(x.shape):
                return f"{x.code}.flatten(1)"
            case g.Reshape():
                return call(f"{x.code}.reshape", -1, *shape[1:])
            case g.Permute(axes):
                return call(f"{x.code}.permute", *axes)
            case g.Activation(function) if function not in _MODULES:
                return f"{x.code}.{function}()"
            case g.Dropout(rate, shared) if shared and not _whole(shared, shape):
                mask = [1 if axis in shared else size for axis, size in enumerate(shape)][1:]
                ones = call(f"{x.code}.new_ones", Code(f"len({x.code})"), *mask)
                return f"{x.code} * {self.module(node, 'Dropout', rate)}({ones})"
        return call(self._single(node, op, x, shape), x.code)

    def _single(self, node: Node, op: g.Operation, x: Value, shape: Shape) -> str:
        """A module of one input."""
        rank = f"{max(1, len(shape) - 2)}d"

        def module(kind: str, *arguments: Any, **keywords: Any) -> str:
            return self.module(node, kind, *arguments, **keywords)

        match op:
            case g.Dense(bias):
                return module("Linear", x.shape[-1], shape[-1], bias=unless(bias, True))
            case g.Embedding(rows):
                return module("Embedding", rows, shape[-1])
            case g.BatchNorm():
                settings = {"eps": unless(op.epsilon, 1e-5), "momentum": unless(op.momentum, 0.1)}
                return module(
                    f"BatchNorm{rank}", shape[1], **settings, affine=unless(op.affine, True)
                )
            case g.GroupNorm():
                settings = {"eps": unless(op.epsilon, 1e-5), "affine": unless(op.affine, True)}
                return module("GroupNorm", op.groups, shape[1], **settings)
            case g.LayerNorm():
                size = shape[op.axes[0] :] if op.axes[1:] else shape[-1]
                settings = {
                    "elementwise_affine": unless(op.scale, True),
                    "bias": unless(op.bias, op.scale),
                }
                return module("LayerNorm", size, eps=unless(op.epsilon, 1e-5), **settings)
            case g.Activation(function, arguments):
                inplace = function in _IN_PLACE and self._may_overwrite(node.inputs[0])
                variant = "tanh" if function == "gelu_tanh" else None
                return module(
                    _MODULES[function], *arguments, inplace=inplace or None, approximate=variant
                )
            case g.Softmax(axis, log):
                return module("LogSoftmax" if log else "Softmax", axis)
            case g.Dropout(rate, shared):
                if _whole(shared, shape) == "sample":
                    return module("StochasticDepth", rate, "row")
                return module(f"Dropout{rank}" if shared else "Dropout", rate)
            case g.AdaptivePool():
                return module(f"Adaptive{'Max' if op.maximum else 'Avg'}Pool{rank}", shape[2:])
        assert isinstance(op, g.Upsample)
        mode = "bilinear" if op.bilinear else None
        return module("Upsample", scale_factor=one_or_all(op.factors), mode=mode)

    def _may_overwrite(self, node: Node) -> bool:
        fresh = isinstance(node.op, _MAY_BE_OVERWRITTEN) or node.op == g.Arithmetic("+")
        return fresh and len(self.users[node]) == 1

    def _parameter(self, node: Node, op: g.Parameter, batch: Value, shape: Shape) -> str:
        size = (1, *shape[1:])
        start = call("torch.full", size, op.mean)
        if op.deviation:
            start = call("torch.normal", op.mean, op.deviation, size)
        member = self.member(node, f"nn.Parameter({start})", "parameter")
        sizes = Code(f"len({batch.code})"), *[-1] * len(shape[1:])
        return call(f"{member}.expand", *sizes) if op.per_sample else member

    def _convolution(self, node: Node, op: g.Conv, x: Value, shape: Shape) -> str:
        window, code = op.window, x.code
        padding = _own_padding(window, x.shape[2:], shape[2:], ceil=False)
        if padding is None:
            code = self._padded(window, x, shape, 0.0)
        settings = {
            "stride": unless(one_or_all(window.stride), 1),
            "padding": padding or None,
            "dilation": unless(one_or_all(window.dilation), 1),
            "groups": unless(op.groups, 1),
            "bias": unless(op.bias, True),
        }
        kind, size = f"Conv{len(shape) - 2}d", one_or_all(window.size)
        return call(self.module(node, kind, x.shape[1], shape[1], size, **settings), code)

    def _transposed(self, node: Node, op: g.Transposed, x: Value, shape: Shape) -> str:
        window = op.window
        settings = {
            "stride": unless(one_or_all(window.stride), 1),
            "padding": one_or_all(window.before) or None,
            "bias": unless(op.bias, True),
        }
        kind, size = f"ConvTranspose{len(shape) - 2}d", one_or_all(window.size)
        made = call(self.module(node, kind, x.shape[1], shape[1], size, **settings), x.code)
        if window.before == window.after(shape[2:], x.shape[2:]):
            return made
        # Keras' "same" has cut one more from the end.
        return f"{made}[..., {', '.join(f':{side}' for side in shape[2:])}]"

    def _recurrent(self, node: Node, op: g.Recurrent, x: Value, shape: Shape) -> str:
        settings = {
            "bias": unless(op.bias, True),
            "batch_first": True,
            "bidirectional": op.bidirectional or None,
        }
        width = shape[-1] // (1 + op.bidirectional)
        made = call(self.module(node, op.kind.upper(), x.shape[-1], width, **settings), x.code)
        if op.sequences or not op.bidirectional:
            return f"{made}[0]" + "[:, -1]" * (not op.sequences)
        states = self.body.assign(f"{made}[1]" + "[0]" * (op.kind == "lstm"))
        return f"torch.cat([{states}[0], {states}[1]], 1)"

    def _pool(self, node: Node, op: g.Pool, x: Value, shape: Shape) -> str:
        window, code, settings = op.window, x.code, dict[str, Any]()
        small = all(2 * b <= k for b, k in zip(window.before, window.size, strict=True))
        for ceil in (False, True)[: 1 if op.counts_padding else 2] if small else ():
            if (padding := _own_padding(window, x.shape[2:], shape[2:], ceil)) is not None:
                settings = {"padding": padding or None, "ceil_mode": ceil or None}
                if padding and not op.maximum:
                    settings["count_include_pad"] = unless(op.counts_padding, True)
                break
        else:
            if not (op.maximum or op.counts_padding):
                raise Untranslatable("average pooling that ignores more padding on one side")
            code = self._padded(window, x, shape, float("-inf") if op.maximum else 0.0)
        kind, size = (
            f"{'Max' if op.maximum else 'Avg'}Pool{len(shape) - 2}d",
            one_or_all(window.size),
        )
        stride = unless(one_or_all(window.stride), size)
        return call(self.module(node, kind, size, stride=stride, **settings), code)

    def _padded(self, window: g.Window, x: Value, shape: Shape, value: float) -> Code:
        after = (max(0, amount) for amount in window.after(x.shape[2:], shape[2:]))
        return self.body.assign(_pad(x.code, tuple(zip(window.before, after, strict=True)), value))


def _own_padding(
    window: g.Window, inputs: Shape, outputs: Shape, ceil: bool
) -> int | tuple[int, ...] | None:
    """The layer's `padding`, if the same amount on both sides gives these outputs."""
    each = zip(
        inputs, outputs, window.stride, window.before, window.after(inputs, outputs), strict=True
    )
    for size, wanted, stride, before, after in each:
        spare = before - after
        made = wanted + (-(-spare // stride) if ceil else spare // stride)
        # With ceil_mode, torch leaves out a last window that would start in the padding.
        if made - (ceil and (made - 1) * stride >= size + before) != wanted:
            return None
    return one_or_all(window.before)


def _pad(x: Code, amounts: tuple[tuple[int, int], ...], value: float, reflect: bool = False) -> str:
    while len(amounts) > 1 and not any(amounts[0]):
        amounts = amounts[1:]
    sides = tuple(amount for pair in reversed(amounts) for amount in pair)
    return call(
        "nn.functional.pad", x, sides, mode="reflect" if reflect else None, value=value or None
    )


def _whole(shared: g.Axes, shape: Shape) -> str | None:
    """What one draw decides for, if torch has a module for that."""
    for unit, first in (("sample", 1), ("channel", 2)):
        if shared and list(shared) == [a for a in range(first, len(shape)) if shape[a] > 1]:
            return unit
    return None
