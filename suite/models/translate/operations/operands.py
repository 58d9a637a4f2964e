"""Operands that do not come from the batch: numbers, constants and parameters outside layers."""

import base64
import textwrap
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.frameworks.codegen import Code, call
from suite.models.translate.graph import Axes, Operation, Untranslatable
from suite.models.translate.port_files import TORCH_TYPES, PortFile, Step
from suite.models.translate.sizes import formula, varies
from suite.models.translate.torch_file import TorchFile

_MOST_LITERALS = 64
_KERAS_CONSTANT = '''

class Constant(layers.Layer):
    """A fixed tensor. It is given the batch only to be a part of the model."""

    def __init__(self, values: np.ndarray, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.array, kind = values, values.dtype.name
        self.kind = self.compute_dtype if kind == "float32" else kind
        self.values = ops.convert_to_tensor(values, self.kind)

    def get_config(self) -> dict:
        values = {"values": self.array.tolist(), "kind": self.array.dtype.name}
        return {"name": self.name, "dtype": self.dtype_policy, **values}

    @classmethod
    def from_config(cls, config: dict) -> layers.Layer:
        return cls(np.array(config.pop("values"), config.pop("kind")), **config)

    def compute_output_spec(self, batch: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(self.values.shape, self.kind)

    def call(self, batch: keras.KerasTensor) -> keras.KerasTensor:
        return self.values
'''
_KERAS_PARAMETER = '''

class Parameter(layers.Layer):
    """A trained tensor. It is given the batch only to be a part of the model."""

    def __init__(self, shape: tuple[int, ...], **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.value = self.add_weight(shape=shape, initializer="zeros", name="value")

    def compute_output_spec(self, batch: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(self.value.shape, self.compute_dtype)

    def call(self, batch: keras.KerasTensor) -> keras.KerasTensor:
        return ops.convert_to_tensor(self.value.value, self.compute_dtype)
'''
_KERAS_STATE = '''

class State(layers.Layer):
    """A tensor that training sets to the given values, and that inference keeps."""

    def __init__(self, shape: tuple[int, ...], **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.value = self.add_weight(shape, "zeros", trainable=False, name="value")

    def compute_output_spec(self, x: object, sets: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(self.value.shape, self.compute_dtype)

    def call(self, x: object, sets: bool = False, training: bool = False) -> object:
        if not (sets and training):
            return ops.copy(ops.convert_to_tensor(self.value, self.compute_dtype))
        self.value.assign(x)
        return x
'''
_KERAS_SIZED = '''

class Sized(layers.Layer):
    """Calls a function of `ops` with sizes that the batch decides. None keeps one."""

    def __init__(self, function: str, sizes: tuple, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.function, self.sizes = function, sizes

    def compute_output_spec(self, batch: object, x: object = None) -> keras.KerasTensor:
        shape = [n if isinstance(n, int) and n > 0 else None for n in self.sizes]
        return keras.KerasTensor(shape, "int32" if x is None else x.dtype)

    def call(self, batch: object, x: object = None) -> object:
        axes = ["height", "width"] if len(batch.shape) == 4 else ["steps"]
        known = dict(zip(["samples", *axes], ops.shape(batch), strict=False))

        def value(formula: object) -> object:
            terms = str(formula).replace("- ", "+ -").split(" + ")
            factors = (term.split(" * ") for term in terms)
            numbers = ([known[n] if n in known else int(n) for n in f] for f in factors)
            return sum(map(math.prod, numbers))

        sizes = [value(n) if n else ops.shape(x)[a] for a, n in enumerate(self.sizes)]
        if x is None:
            return ops.reshape(ops.arange(math.prod(sizes), dtype="int32"), sizes)
        return getattr(ops, self.function)(x, sizes)
'''
_UNPACK = """

def unpack(text: str, dtype: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).copy()
"""


@dataclass(frozen=True)
class Scalar(Operation):
    value: float
    takes_layer_name = False


@dataclass(frozen=True, eq=False)
class Constant(Operation):
    values: np.ndarray
    takes_layer_name = False

    def _code(self, step: Step) -> Code:
        return array_code(step.file, self.values.transpose(step.order).astype(step.node.dtype))

    def to_keras(self, step: Step) -> str:
        step.file.helpers["Constant"] = _KERAS_CONSTANT
        return step.layer("Constant", self._code(step))(step.file.batch)

    def to_torch(self, step: Step) -> str:
        dtype = TORCH_TYPES[step.node.dtype]
        tensor = call("torch.tensor", self._code(step), dtype=dtype)
        if self.values.size == 1:
            tensor = call("torch.full", step.shape, self.values.item(), dtype=dtype)
        return step.layer("Buffer", Code(tensor), persistent=False).text


def array_code(file: PortFile, values: np.ndarray) -> Code:
    """Returns the NumPy code for an array: as a formula or a list, or else compressed."""
    flat, dtype, matrix = values.ravel(), values.dtype.name, values.squeeze()
    if len(flat) == 1:
        return Code(call("np.full", values.shape, flat.item(), dtype))
    if dtype == "int32" and (np.diff(flat) == 1).all():
        text = call("np.arange", int(flat[0]), int(flat[-1]) + 1, dtype=dtype)
    elif dtype == "bool" and matrix.ndim == 2 and (matrix == np.tri(*matrix.shape)).all():
        text = call("np.tri", *matrix.shape, dtype=dtype)
    elif len(flat) <= _MOST_LITERALS:
        numbers = [float(str(value)) for value in flat] if dtype == "float32" else flat.tolist()
        text = call("np.array", numbers, dtype)
    else:
        packed = base64.b64encode(zlib.compress(flat.tobytes(), 9)).decode()
        lines = "\n".join(textwrap.wrap(packed, 88))
        name = file.data.setdefault(f'"""\n{lines}\n"""', f"CONSTANT_{len(file.data) + 1}")
        file.helpers["unpack"] = _UNPACK
        text = call("unpack", Code(name), dtype)
    return Code(text if values.ndim == 1 else text + call(".reshape", values.shape))


def sized(step: Step, function: str, sizes: Sequence[Any], *x: Code) -> str:
    """Returns the Keras code that calls this function with sizes of which some vary."""
    step.file.helpers["Sized"] = _KERAS_SIZED
    written = tuple(formula(n, step.file.free_axes) if varies(n) else n for n in sizes)
    return Code(call("Sized", function, written))(step.file.batch, *x)


@dataclass(frozen=True)
class Count(Operation):
    """A size that varies, as a number."""

    size: int
    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        # On a GPU, a number from the host would keep the step out of a CUDA graph.
        last = step.file.body.assign(call("ops.max", Code(sized(step, "arange", [self.size]))))
        count = call("ops.cast", Code(f"{last} + 1"), step.node.dtype)
        return call("ops.reshape", Code(count), step.shape)

    def to_torch(self, step: Step) -> str:
        assert isinstance(step.file, TorchFile)
        size, dtype = step.file.size(self.size), TORCH_TYPES[step.node.dtype]
        return call(f"{step.file.batch}.new_full", (), size, dtype=dtype)


class Positions(Operation):
    """0, 1, 2 and so on, along its only long axis, whose size varies."""

    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        return sized(step, "arange", step.shape)

    def to_torch(self, step: Step) -> str:
        assert isinstance(step.file, TorchFile)
        size, device = step.file.size(max(step.shape)), Code(f"{step.file.batch}.device")
        view = call(".view", *(-1 if varies(n) else 1 for n in step.shape))
        return call("torch.arange", size, device=device) + view * (len(step.shape) > 1)


class State(Operation):
    """A tensor that the model changes while it trains. With an input, it is set to that."""

    takes_layer_name = False

    def input_order(self, order: Axes, channels_last: bool) -> Axes:
        return tuple(sorted(order))

    def to_keras(self, step: Step) -> str:
        if step.order != tuple(sorted(step.order)):
            raise Untranslatable("a changing tensor whose axes are needed in another order")
        step.file.helpers["State"] = _KERAS_STATE
        layer = step.layer("State", step.shape, trainable=True)
        return layer(step.x, sets=True) if step.inputs else layer(step.file.batch)

    def to_torch(self, step: Step) -> str:
        raise Untranslatable("changing a weight in the forward pass")


class Parameter(Operation):
    """A trained tensor outside any layer. The port stores it in the order of its first use."""

    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        ((piece,),) = step.node.weights
        step.node.weights = ((piece.then(("transpose", step.order)),),)
        step.file.helpers["Parameter"] = _KERAS_PARAMETER
        return step.layer("Parameter", step.shape)(step.file.batch)

    def to_torch(self, step: Step) -> str:
        return step.layer("Parameter", Code(call("torch.zeros", step.shape))).text
