"""Keras' penalties and constraints on weights, for the torch layers that hold those weights."""

from dataclasses import dataclass

from suite.frameworks.codegen import Code, call
from suite.models.translate.graph import Node, Operation, Untranslatable
from suite.models.translate.operations.convolution import Conv
from suite.models.translate.operations.linear import Dense, Embedding
from suite.models.translate.operations.operands import Parameter
from suite.models.translate.operations.recurrent import Recurrent
from suite.models.translate.port_files import PortFile, Step
from suite.models.translate.torch_file import TorchFile

CONSTRAINTS = ("NonNeg", "MaxNorm", "UnitNorm", "MinMaxNorm")
_RECURRENT = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0")


def _find(file: PortFile, origin: str) -> tuple[Code, Node, int]:
    """Returns the port's tensor for a weight, the node that holds it and its number there."""
    for node in file.graph.nodes:
        for number in (n for n, (piece, *_) in enumerate(node.weights) if piece.origin == origin):
            names: tuple[str, ...] = (".weight", ".bias")
            if isinstance(node.op, Recurrent):
                own = _RECURRENT[: 2 + node.op.bias]
                names = (*(f".{n}" for n in own), *(f".{n}_reverse" for n in own))
            elif isinstance(node.op, Parameter):
                names = ("",)
            is_plain = len(node.weights) <= 4 or isinstance(node.op, Recurrent)
            if is_plain and node.weights in file.shared and number < len(names):
                assert isinstance(file, TorchFile)
                return Code(f"{file.from_the_top(node)}{names[number]}"), node, number
    raise Untranslatable(f"a regulariser or a constraint on {origin}")


@dataclass(frozen=True)
class Penalty(Operation):
    """It is written where it is first used, which is after the layer that holds the weight."""

    origin: str
    l1: float
    l2: float
    takes_layer_name = False

    def to_torch(self, step: Step) -> str:
        weight, terms = _find(step.file, self.origin)[0], {"abs": self.l1, "square": self.l2}
        return " + ".join(f"{n:.6g} * {weight}.{name}().sum()" for name, n in terms.items() if n)


def write_constraints(file: TorchFile) -> None:
    lines = []
    for origin, config in file.graph.constraints.items():
        weight, node, number = _find(file, origin)
        if config["kind"] == "NonNeg":
            lines.append(f"{weight}.clamp_(min=0)")
            continue
        # For each of the weight's axes in Keras, its place in torch.
        places = {Dense: (1, 0), Embedding: (0, 1), Conv: (*range(2, node.rank), 1, 0)}
        if number == 0 and type(node.op) not in places:
            raise Untranslatable(f"a constraint on the norms of {origin}")
        given = config["axis"] if isinstance(config["axis"], list | tuple) else [config["axis"]]
        axes = tuple(places[type(node.op)][axis] for axis in given) if number == 0 else (0,)
        lines.append(f"norms = {call(f'{weight}.square().sum', axes, keepdim=True)}.sqrt()")
        wanted = call("norms.clamp", config.get("min_value", 0), config.get("max_value"))
        if (rate := config.get("rate", 1)) != 1:
            wanted = call("norms.lerp", Code(wanted), rate)
        lines.append(
            f"{weight}.mul_({1 if config['kind'] == 'UnitNorm' else wanted} / (norms + 1e-7))"
        )
    if lines:
        head = ["@torch.no_grad()", "def constrain(self) -> None:"]
        file.methods += [*head, *(f"    {line}" for line in lines)]
