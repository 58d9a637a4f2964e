"""Dense layers, embeddings, and products of tensors."""

import math
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from suite.frameworks.codegen import Code, call, unless
from suite.models.translate.builder import Builder, converts
from suite.models.translate.graph import Axes, Node, Operation, Untranslatable
from suite.models.translate.operations.elementwise import arithmetic
from suite.models.translate.operations.indexing import take
from suite.models.translate.operations.shapes import Permute, Reshape, permute, reshape, unexpanded
from suite.models.translate.port_files import Step


@dataclass(frozen=True)
class Dense(Operation):
    bias: bool
    fixed_last_axes = 1

    def to_keras(self, step: Step) -> str:
        return step.apply("Dense", step.shape[-1], use_bias=unless(self.bias, True))

    def to_torch(self, step: Step) -> str:
        return step.apply("Linear", step.x.shape[-1], step.shape[-1], bias=unless(self.bias, True))


@dataclass(frozen=True)
class Embedding(Operation):
    rows: int

    def output_order(self, order: Axes) -> Axes:
        return (*order, len(order))

    def to_keras(self, step: Step) -> str:
        nodes, own = step.file.graph.nodes, step.node.weights
        tied = any(isinstance(node.op, TiedOutput) and node.weights == own for node in nodes)
        return step.apply("ReversibleEmbedding" if tied else "Embedding", self.rows, step.shape[-1])

    def to_torch(self, step: Step) -> str:
        return step.apply("Embedding", self.rows, step.shape[-1])


class TiedOutput(Operation):
    """A dense layer whose kernel is the table of an embedding that comes before it."""

    fixed_last_axes = 1

    def to_keras(self, step: Step) -> str:
        return step.file.shared[step.node.weights](step.x, reverse=True)

    def to_torch(self, step: Step) -> str:
        table = step.file.shared[step.node.weights]
        return call("nn.functional.linear", step.x, Code(f"{table}.weight"))


@converts("embedding")
def _embedding(
    g: Builder, table: Node, x: Node, padding_idx: int = -1, by_frequency: bool = False, *_: Any
) -> Node:
    if by_frequency:
        raise Untranslatable("an embedding with scale_grad_by_freq")
    if weights := g.weights(table):
        x = unexpanded(x)
        shape = (*x.shape, table.shape[1])
        return g.add(Embedding(table.shape[0]), x, shape=shape, dtype="float32", weights=weights)
    return take(g, table, 0, x)


@converts("linear")
def _linear(g: Builder, x: Node, weight: Node, bias: Node | None = None) -> Node:
    shape = (*x.shape[:-1], weight.shape[0])
    table = g.weights(weight)
    if table and any(isinstance(n.op, Embedding) and n.weights == table for n in g.nodes):
        y = g.add(TiedOutput(), x, shape=shape, weights=table)
    elif x.rank > 1 and (weights := g.weights(weight, bias, moves=[("transpose", (1, 0))])):
        return g.add(Dense(bias is not None), x, shape=shape, weights=weights)
    else:
        y = einsum(g, "...i,oi->...o", [x, weight])
    return arithmetic(g, y, "+", bias) if bias else y


@converts("addmm")
def _addmm(
    g: Builder, bias: Node, x: Node, kernel: Node, beta: float = 1, alpha: float = 1
) -> Node:
    """Its callers merge the leading axes of `x`, which a dense layer does not need."""
    if bias.shape != kernel.shape[1:] or not alpha == beta == 1:
        product = arithmetic(g, _matmul(g, x, kernel), "*", alpha)
        return arithmetic(g, product, "+", arithmetic(g, bias, "*", beta))
    if isinstance(x.op, Reshape):
        leads = (x.inputs[0].shape[:count] for count in range(1, x.inputs[0].rank))
        lead = next((each for each in leads if math.prod(each) == x.shape[0]), x.shape[:1])
        x = reshape(g, x, (*lead, x.shape[1]))
    return reshape(g, _linear(g, x, _transposed(g, kernel), bias), g.shape)


def _transposed(g: Builder, matrix: Node) -> Node:
    return matrix.inputs[0] if matrix.op == Permute((1, 0)) else permute(g, matrix, (1, 0))


@converts("matmul", "mm", "bmm")
def _matmul(g: Builder, a: Node, b: Node) -> Node:
    if b.rank == 2:
        node: Node = _linear(g, a, _transposed(g, b))
        return node
    rows, columns = "i" * (a.rank > 1), "k" * (b.rank > 1)
    return einsum(g, f"...{rows}j,...j{columns}->...{rows}{columns}", [a, b])


@dataclass(frozen=True)
class Einsum(Operation):
    """Takes its inputs in any order, so that it needs no transposes around it."""

    terms: tuple[str, ...]
    result: str

    def orders(
        self, node: Node, main: Axes, present: list[Axes], channels_last: bool
    ) -> tuple[list[Axes], Axes]:
        return present, node.batch_first

    def _code(self, step: Step, library: str) -> str:
        orders = [*(value.order for value in step.inputs), step.order]
        texts = zip([*self.terms, self.result], orders, strict=True)
        *terms, result = ("".join(text[axis] for axis in order) for text, order in texts)
        lead, a, b = result[:-2], terms[0], terms[-1]
        if len(terms) == 2 and [a, b] == [result[:-1] + a[-1:], lead + a[-1:] + result[-1:]]:
            return call(f"{library}.matmul", *step.inputs)
        return call(f"{library}.einsum", f"{','.join(terms)}->{result}", *step.inputs)

    def to_keras(self, step: Step) -> str:
        return self._code(step, "ops")

    def to_torch(self, step: Step) -> str:
        return self._code(step, "torch")


@converts("einsum")
def einsum(g: Builder, equation: str, operands: Sequence[Node], path: Any = None) -> Node:
    """Spells out any ellipsis, and drops the axes that only broadcast."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    terms = dict(enumerate(left.split(",")))
    counts = [x.rank - len(terms[n].replace("...", "")) for n, x in enumerate(operands)]
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(counts)]
    result, sizes, nodes = result.replace("...", spare), dict[str, int](), []
    for number, (x, count) in enumerate(zip(operands, counts, strict=True)):
        letters = terms[number].replace("...", spare[len(spare) - count :])
        own = [(letter, size) for letter, size in zip(letters, x.shape, strict=True) if size > 1]
        terms[number], sizes = "".join(letter for letter, _ in own), sizes | dict(own)
        nodes.append(reshape(g, x, [size for _, size in own]))
    kept = "".join(letter for letter in result if letter in sizes)
    node = g.add(Einsum(tuple(terms.values()), kept), *nodes, shape=[sizes[c] for c in kept])
    return reshape(g, node, [sizes.get(letter, 1) for letter in result])
