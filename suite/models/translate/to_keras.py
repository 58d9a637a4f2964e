"""Writes nodes as a Keras model, with the functional API."""

from collections.abc import Sequence
from typing import Any

from suite.contract.network import Shape, describe
from suite.models.translate import graph as g
from suite.models.translate.graph import Node, Untranslatable
from suite.models.translate.source import Code, Names, block, call, one_or_all, remark, unless
from suite.models.translate.writing import Value, Writer, subscript

_RENAMED = {"hardswish": "hard_silu", "hardsigmoid": "hard_sigmoid"}
_FUNCTIONS = {"exp": "exp", "sqrt": "sqrt", "abs": "abs", "square": "square", "hardtanh": "clip"}
_PARAMETER = '''

class Parameter(layers.Layer):
    """A trained tensor. It is given the batch only to learn the number of samples."""

    def __init__(
        self,
        shape: tuple[int, ...],
        mean: float = 0.0,
        stddev: float = 0.0,
        per_sample: bool = False,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.shape, self.per_sample = tuple(shape), per_sample
        start = keras.initializers.RandomNormal(mean, stddev)
        self.value = self.add_weight(shape=(1, *shape), initializer=start, name="value")

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0] if self.per_sample else 1, *self.shape)

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        samples = ops.shape(x)[0] if self.per_sample else 1
        return ops.broadcast_to(self.value, (samples, *self.shape))
'''

_SHARED_DROPOUT = '''

class SharedDropout(layers.Dropout):
    """Drops whole channels or samples. On torch, it is quicker than Keras' own."""

    def call(self, x: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        if not training:
            return x
        sizes = zip(self.noise_shape, ops.shape(x), strict=True)
        ones = ops.ones([shared or own for shared, own in sizes], self.compute_dtype)
        return x * keras.random.dropout(ones, self.rate, seed=self.seed_generator)
'''

_HELPERS = {"Parameter": _PARAMETER, "SharedDropout": _SHARED_DROPOUT}


class KerasWriter(Writer):
    channels_last = True

    def __init__(self, nodes: list[Node]) -> None:
        super().__init__(nodes)
        self.names = Names({"inputs", "model"})
        #: The variable that holds each layer that is called more than once.
        self.shared: dict[str, str] = {}
        self.kinds: set[str] = set()

    def write(self, title: str) -> str:
        output = self.forward()
        self.body.add(f"return keras.Model(inputs, {output})")
        shape = self.values[self.nodes[0]].shape[1:]
        start = call(
            "keras.Input", shape, dtype="int32" if self.nodes[0].op == g.Input(True) else None
        )
        body = block([f"inputs = {start}", *self.body.lines("inputs")], 4)
        helper = "".join(code for name, code in _HELPERS.items() if name in self.kinds)
        imports = ["layers"] + ["ops"] * ("ops." in helper or " = ops." in body)
        numpy = "import numpy as np\n" * (" = np." in body)
        return (
            f'"""A Keras port of {title}.\n\nIt takes samples of {describe(shape)}'
            f'{", with the channels last" * (len(shape) == 3)}.\n"""\n\n'
            f"import keras\n{numpy}from keras import {', '.join(imports)}\n{helper}\n\n"
            f"def build() -> keras.Model:\n{body}\n"
        )

    def layer(self, node: Node, kind: str, *arguments: Any, **keywords: Any) -> str:
        """The layer that stands for the node, ready to be called."""
        if node.weights in self.shared:
            return self.shared[node.weights]
        name = self.names.new(node.name) if node.name else None
        self.body.add(*remark(node.name, name) if name else ())
        trainable = False if node.frozen else None
        self.kinds.add(kind)
        kind = kind if kind in _HELPERS else f"layers.{kind}"
        made = call(kind, *arguments, **keywords, trainable=trainable, name=name)
        if self.uses[node.weights] < 2:
            return made
        self.shared[node.weights] = f"shared_{name}"
        self.body.add(f"shared_{name} = {made}")
        return self.shared[node.weights]

    def expression(self, node: Node, op: g.Operation, inputs: Sequence[Value], shape: Shape) -> str:
        if isinstance(op, g.Constant):
            values = [float(str(value)) for value in op.values.ravel()]
            return call("np.array", values, "float32") + call(".reshape", *shape)
        x, codes = inputs[0], [each.code for each in inputs]
        match op:
            case g.Conv() | g.Pool():
                return self._windowed(node, op, x, shape)
            case g.Transposed():
                return self._transposed(node, op, x, shape)
            case g.Arithmetic("+") if x.shape == inputs[1].shape and all(
                n.inputs for n in node.inputs
            ):
                return call(self.layer(node, "Add"), codes)
            case g.Arithmetic(symbol):
                if isinstance(node.inputs[0].op, g.Constant):  # NumPy's operator would come first.
                    names = {
                        "+": "add",
                        "-": "subtract",
                        "*": "multiply",
                        "/": "divide",
                        "**": "power",
                    }
                    return call(f"ops.{names[symbol]}", *codes)
                return f"{codes[0]} {symbol} {codes[1]}"
            case g.Concat(axis):
                return call(
                    self.layer(node, "Concatenate", axis=unless(axis, len(shape) - 1)), codes
                )
            case g.Attention(heads, bias, rate):
                settings = {"dropout": rate or None, "use_bias": unless(bias, True)}
                layer = self.layer(
                    node, "MultiHeadAttention", heads, shape[-1] // heads, **settings
                )
                return call(layer, codes[0], codes[2], key=unless(codes[1], codes[2]))
            case g.DotAttention():
                return call("ops.dot_product_attention", *codes)
            case g.MatMul():
                return call("ops.matmul", *codes)
            case g.Index():
                return subscript(op, x)
        return _function(op, x) or call(self._single(node, op, x, shape), x.code)

    def _single(self, node: Node, op: g.Operation, x: Value, shape: Shape) -> str:
        """A layer of one input."""
        rank = f"{len(x.shape) - 2}D"

        def layer(kind: str, *arguments: Any, **keywords: Any) -> str:
            return self.layer(node, kind, *arguments, **keywords)

        match op:
            case g.Dense(bias):
                return layer("Dense", shape[-1], use_bias=unless(bias, True))
            case g.Embedding(rows):
                return layer("Embedding", rows, shape[-1])
            case g.Recurrent():
                width = shape[-1] // (1 + op.bidirectional)
                own = {"use_bias": unless(op.bias, True), "return_sequences": op.sequences or None}
                if op.bidirectional:
                    inner = call(f"layers.{op.kind.upper()}", width, **own)
                    return layer("Bidirectional", Code(inner))
                return layer(op.kind.upper(), width, **own)
            case g.BatchNorm():
                momentum, affine = round(1 - op.momentum, 12), unless(op.affine, True)
                settings = {"epsilon": op.epsilon, "center": affine, "scale": affine}
                return layer("BatchNormalization", momentum=momentum, **settings)
            case g.GroupNorm():
                affine = unless(op.affine, True)
                settings = {"epsilon": op.epsilon, "center": affine, "scale": affine}
                return layer("GroupNormalization", op.groups, **settings)
            case g.LayerNorm():
                axis = list(op.axes) if op.axes[1:] else None
                settings = {"center": unless(op.bias, True), "scale": unless(op.scale, True)}
                return layer("LayerNormalization", axis=axis, epsilon=op.epsilon, **settings)
            case g.Activation("relu" | "relu6"):
                return layer("ReLU", max_value=6.0 if op.function == "relu6" else None)
            case g.Activation("leaky_relu" | "elu"):
                return layer("ELU" if op.function == "elu" else "LeakyReLU", *op.arguments)
            case g.Activation(function):
                return layer("Activation", _RENAMED.get(function, function))
            case g.Softmax(axis):
                return layer("Softmax", axis=unless(axis, len(shape) - 1))
            case g.Dropout(rate, shared):
                mask = tuple(1 if axis in shared else None for axis in range(len(shape)))
                return layer("SharedDropout", rate, mask) if shared else layer("Dropout", rate)
            case g.Reduce(function, _, keep):
                kind = "Average" if function == "mean" else "Max"
                return layer(f"Global{kind}Pooling{rank}", keepdims=keep or None)
            case g.AdaptivePool():
                kind = "Max" if op.maximum else "Average"
                return layer(f"Adaptive{kind}Pooling{rank}", one_or_all(shape[1:-1]))
            case g.Upsample():
                how = "bilinear" if op.bilinear else None
                return layer(f"UpSampling{rank}", one_or_all(op.factors), interpolation=how)
            case g.Pad(amounts):
                return layer(f"ZeroPadding{rank}", _padding(amounts[1:-1]))
            case g.Reshape():
                return layer("Flatten") if len(shape) == 2 else layer("Reshape", shape[1:])
            case g.Permute(axes):
                return layer("Permute", axes[1:])
        assert isinstance(op, g.Parameter)
        start = {"mean": op.mean or None, "stddev": op.deviation or None}
        return layer("Parameter", shape[1:], **start, per_sample=op.per_sample or None)

    def _windowed(self, node: Node, op: g.Conv | g.Pool, x: Value, shape: Shape) -> str:
        code, padding = self._padded(node, op, x, shape)
        window, rank, channels = op.window, f"{len(shape) - 2}D", x.shape[-1]
        size, strides = one_or_all(window.size), one_or_all(window.stride)
        if isinstance(op, g.Pool):
            kind = f"{'Max' if op.maximum else 'Average'}Pooling{rank}"
            return call(
                self.layer(node, kind, size, strides=unless(strides, size), padding=padding), code
            )
        if max(window.stride) > 1 < max(window.dilation):
            raise Untranslatable("a convolution with both a stride and a dilation")
        settings = {
            "strides": unless(strides, 1),
            "padding": padding,
            "dilation_rate": unless(one_or_all(window.dilation), 1),
            "use_bias": unless(op.bias, True),
        }
        # TensorFlow's depthwise kernel takes only equal strides.
        if op.groups == channels > 1 and isinstance(strides, int) and len(shape) < 5:
            multiplier = unless(shape[-1] // channels, 1)
            layer = self.layer(
                node, f"DepthwiseConv{rank}", size, depth_multiplier=multiplier, **settings
            )
        else:
            layer = self.layer(
                node, f"Conv{rank}", shape[-1], size, groups=unless(op.groups, 1), **settings
            )
        return call(layer, code)

    def _transposed(self, node: Node, op: g.Transposed, x: Value, shape: Shape) -> str:
        window, rank = op.window, f"{len(shape) - 2}D"
        cuts = tuple(zip(window.before, window.after(shape[1:-1], x.shape[1:-1]), strict=True))
        spare = [size - stride for size, stride in zip(window.size, window.stride, strict=True)]
        if min(*spare, *map(min, cuts)) < 0:
            raise Untranslatable("a transposed convolution whose output has gaps")
        same = any(spare) and cuts == tuple((n // 2, n - n // 2) for n in spare)
        settings = {
            "strides": unless(one_or_all(window.stride), 1),
            "padding": "same" if same else None,
            "use_bias": unless(op.bias, True),
        }
        size = one_or_all(window.size)
        made = call(self.layer(node, f"Conv{rank}Transpose", shape[-1], size, **settings), x.code)
        if same or not any(map(any, cuts)):
            return made
        return call(call(f"layers.Cropping{rank}", _padding(cuts)), self.body.assign(made))

    def _padded(
        self, node: Node, op: g.Conv | g.Pool, x: Value, shape: Shape
    ) -> tuple[Code, str | None]:
        """The layer's input, and its `padding`."""
        window, inputs, outputs = op.window, x.shape[1:-1], shape[1:-1]
        after = (max(0, amount) for amount in window.after(inputs, outputs))
        amounts = tuple(zip(window.before, after, strict=True))
        if not any(map(any, amounts)):
            return x.code, None
        counts_zeros = isinstance(op, g.Pool) and op.counts_padding
        if window.same_padding(inputs) == (window.before, outputs) and not counts_zeros:
            return x.code, "same"
        if isinstance(op, g.Pool) and not (op.maximum or counts_zeros):
            raise Untranslatable("average pooling that ignores padding, unless that is Keras' own")
        # Padding that is never read does no harm, and equal sides are easier on the reader.
        each = zip(amounts, window.stride, window.after(inputs, outputs), strict=True)
        amounts = tuple((b, b if a <= b < exact + s else a) for (b, a), s, exact in each)
        if isinstance(op, g.Pool) and op.maximum and not g.never_negative(node.inputs[0]):
            padding = _function(g.Pad(((0, 0), *amounts, (0, 0)), float("-inf")), x)
        else:
            padding = call(call(f"layers.ZeroPadding{len(inputs)}D", _padding(amounts)), x.code)
        return self.body.assign(padding), None


def _function(op: g.Operation, x: Value) -> str:
    """From `keras.ops`, for what has no layer. Otherwise empty."""
    spatial = tuple(range(1, len(x.shape) - 1))
    match op:
        case g.Activation("gelu_tanh"):
            return call("ops.gelu", x.code, approximate=True)
        case g.Activation(function, arguments) if function in _FUNCTIONS:
            return call(f"ops.{_FUNCTIONS[function]}", x.code, *arguments)
        case g.Softmax(axis, log=True):
            return call("ops.log_softmax", x.code, axis=axis)
        case g.Reduce(function, axes, keep) if function == "sum" or axes != spatial or axes[3:]:
            return call(f"ops.{function}", x.code, axis=axes, keepdims=keep or None)
        case g.Pad(amounts, value, reflect) if value or reflect or any(amounts[-1]) or spatial[3:]:
            mode = "reflect" if reflect else None
            return call("ops.pad", x.code, amounts, mode=mode, constant_values=value or None)
    return ""


def _padding(amounts: tuple[tuple[int, int], ...]) -> Any:
    sides = {amount for pair in amounts for amount in pair}
    return sides.pop() if len(sides) == 1 else amounts[0] if len(amounts) == 1 else amounts
