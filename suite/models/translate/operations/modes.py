"""The choice between a layer's result in training and its input, which inference keeps."""

from dataclasses import dataclass

from suite.models.translate.builder import Builder
from suite.models.translate.graph import Node, Operation
from suite.models.translate.operations.randomness import Dropout
from suite.models.translate.port_files import Step

_KERAS_BY_MODE = '''

class ByMode(layers.Layer):
    """Gives its first input in training, and its second in inference."""

    def call(self, both: list, training: bool = False) -> keras.KerasTensor:
        return both[0] if training else both[1]
'''


@dataclass(frozen=True)
class ByMode(Operation):
    def to_keras(self, step: Step) -> str:
        step.file.helpers["ByMode"] = _KERAS_BY_MODE
        return step.layer("ByMode")(step.inputs)

    def to_torch(self, step: Step) -> str:
        return f"{step.inputs[0]} if self.training else {step.inputs[1]}"


def by_mode(g: Builder, result: Node, x: Node) -> Node:
    if result is x or (isinstance(result.op, Dropout) and result.inputs == (x,)):
        return result
    return g.add(ByMode(), result, x)
