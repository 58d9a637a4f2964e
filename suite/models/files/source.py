"""Writes a model file's network as ordinary code for torch or Keras, with a function `build`.

The implementations train this code, so it is also what a take-home script holds.
"""

from collections.abc import Iterator, Sequence
from textwrap import indent

from suite.contract import Layer, Network
from suite.contract.layers import ACTIVATIONS
from suite.contract.network import walk
from suite.frameworks.codegen import block

_RESIDUAL = """class Residual(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


"""


def source_of(network: Network, api: str, layout: str) -> str:
    return torch_source(network) if api == "torch" else keras_source(network, layout)


def torch_source(network: Network) -> str:
    residual = _RESIDUAL if any(layer.kind == "residual" for layer in walk(network.layers)) else ""
    body = indent(f"return {_sequential(network.layers)}", "    ")
    return f"from torch import nn\n\n\n{residual}def build():\n{body}\n"


def _sequential(layers: Sequence[Layer]) -> str:
    return _nested("nn.Sequential", [_module(layer) for layer in layers])


def _nested(name: str, arguments: Sequence[str]) -> str:
    lines = "".join(f"{indent(argument, '    ')},\n" for argument in arguments)
    return f"{name}(\n{lines})" if lines else f"{name}()"


def _module(layer: Layer) -> str:
    inputs, window = layer.input_shape[-1], f"{layer.size}, stride={layer.stride}"
    bias = "" if layer.bias else ", bias=False"
    match layer.kind:
        case "residual":
            return _nested("Residual", [_sequential(layer.body), _sequential(layer.shortcut)])
        case "conv":
            settings = f"padding={layer.padding}, groups={layer.groups}{bias}"
            return f"nn.Conv2d({inputs}, {layer.width}, {window}, {settings})"
        case "dense":
            return f"nn.Linear({inputs}, {layer.width}{bias})"
        case "batch_norm":
            rank = 2 if len(layer.input_shape) == 3 else 1
            return f"nn.BatchNorm{rank}d({inputs}, eps={layer.epsilon}, momentum={layer.momentum})"
    return {
        "max_pool": f"nn.MaxPool2d({window})",
        "avg_pool": f"nn.AvgPool2d({window})",
        "global_avg_pool": "nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())",
        "global_max_pool": "nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())",
        "dropout": f"nn.Dropout({layer.rate})",
        "flatten": "nn.Flatten()",
        "relu": "nn.ReLU()",
        "gelu": "nn.GELU()",
        "tanh": "nn.Tanh()",
        "sigmoid": "nn.Sigmoid()",
    }[layer.kind]


def keras_source(network: Network, data_format: str) -> str:
    lines = [f"x = inputs = keras.Input({network.input_shape})"]
    if data_format == "channels_first" and len(network.input_shape) == 3:
        lines.append("x = layers.Permute((3, 1, 2))(x)")
    lines += [*_statements(network.layers, data_format), "return keras.Model(inputs, x)"]
    body = block(lines, 4)
    return f"import keras\nfrom keras import layers\n\n\ndef build():\n{body}\n"


def _statements(chain: Sequence[Layer], data_format: str) -> Iterator[str]:
    pending = list(chain)
    while pending:
        layer, activation = pending.pop(0), ""
        if layer.kind == "residual":
            yield f"{layer.name}_in = x"
            yield from _statements(layer.body, data_format)
            yield f"{layer.name}_out, x = x, {layer.name}_in"
            yield from _statements(layer.shortcut, data_format)
            yield f'x = layers.Add(name="{layer.name}")([{layer.name}_out, x])'
            continue
        if layer.kind in ("conv", "dense") and pending and pending[0].kind in ACTIVATIONS:
            activation = f', activation="{pending.pop(0).kind}"'
        order = data_format if len(layer.input_shape) == 3 else "channels_last"
        if layer.padding and not _pads_like_keras(layer):
            yield f'x = layers.ZeroPadding2D({layer.padding}, data_format="{order}")(x)'
        yield f"x = layers.{_keras_layer(layer, activation, order)}(x)"


def _keras_layer(layer: Layer, activation: str, data_format: str) -> str:
    order, window = f'data_format="{data_format}"', f"{layer.size}, {layer.stride}"
    name = f'name="{layer.name}"'
    rest = f"{activation}{'' if layer.bias else ', use_bias=False'}, {name}"
    match layer.kind:
        case "conv":
            padding = "same" if layer.padding and _pads_like_keras(layer) else "valid"
            settings = f'"{padding}", {order}, groups={layer.groups}'
            return f"Conv2D({layer.width}, {window}, {settings}{rest})"
        case "dense":
            return f"Dense({layer.width}{rest})"
        case "batch_norm":
            axis = 1 if data_format == "channels_first" else -1
            # Keras' momentum is the weight of the old statistics.
            return f"BatchNormalization({axis}, {1 - layer.momentum}, {layer.epsilon}, {name})"
    return {
        "max_pool": f"MaxPooling2D({window}, {order}, {name})",
        "avg_pool": f"AveragePooling2D({window}, {order}, {name})",
        "global_avg_pool": f"GlobalAveragePooling2D({order}, {name})",
        "global_max_pool": f"GlobalMaxPooling2D({order}, {name})",
        "flatten": f"Flatten({order}, {name})",  # In HWC order for either format.
        # No seed: on torch, a seeded Dropout leaves the backend's fast path.
        "dropout": f"Dropout({layer.rate}, {name})",
    }.get(layer.kind, f'Activation("{layer.kind}", {name})')


def _pads_like_keras(layer: Layer) -> bool:
    """Whether padding="same" is equal. With a stride, it can pad one side more than the other."""
    return layer.stride == 1 and 2 * layer.padding + 1 == layer.size
