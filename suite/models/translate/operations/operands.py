"""Operands that do not come from the batch: numbers, constants and parameters outside layers."""

import base64
import textwrap
import zlib
from dataclasses import dataclass

import numpy as np

from suite.frameworks.codegen import Code, call
from suite.models.translate.graph import Operation, Untranslatable
from suite.models.translate.port_files import TORCH_TYPES, PortFile, Step, TorchFile

_MOST_LITERALS = 64
_KERAS_CONSTANT = '''

class Constant(layers.Layer):
    """A fixed tensor. It is given the batch only to be a part of the model."""

    def __init__(self, values: np.ndarray, **kwargs: object) -> None:
        super().__init__(**kwargs)
        kind = values.dtype.name
        self.kind = self.compute_dtype if kind == "float32" else kind
        self.values = ops.convert_to_tensor(values, self.kind)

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
        return ops.convert_to_tensor(self.value, self.compute_dtype)
'''
_KERAS_COUNT = '''

class SampleCount(layers.Layer):
    """The number of samples in a batch, in a tensor with so many axes."""

    def __init__(self, rank: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.shape = (1,) * rank

    def compute_output_spec(self, batch: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(self.shape, "float32")

    def call(self, batch: keras.KerasTensor) -> keras.KerasTensor:
        # On a GPU, a number from the host would keep the step out of a CUDA graph.
        return ops.reshape(ops.sum(ops.ones((ops.shape(batch)[0],), "float32")), self.shape)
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
        assert isinstance(step.file, TorchFile)
        tensor = call("torch.tensor", self._code(step), dtype=TORCH_TYPES[step.node.dtype])
        return step.file.buffer(step.node, Code(tensor))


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


class SampleCount(Operation):
    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        step.file.helpers["SampleCount"] = _KERAS_COUNT
        return step.layer("SampleCount", len(step.shape))(step.file.batch)

    def to_torch(self, step: Step) -> str:
        return f"len({step.file.batch})"


class SampleNumbers(Operation):
    """0, 1, 2 and so on along the batch. Only indexing has a use for it."""

    takes_layer_name = False

    def to_keras(self, step: Step) -> str:
        raise Untranslatable("a constant that differs from sample to sample")

    to_torch = to_keras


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
