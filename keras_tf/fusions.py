"""Finds the traced operations inside a kernel that TensorFlow fused and named after the last."""

import re
from collections.abc import Iterable

import tensorflow as tf

from suite.profiling import kinds

_HEAVY = (kinds.CONVOLUTIONS, kinds.PRODUCTS, kinds.NORMALISATION)
#: These often have no event although they were not fused, because they compute nothing.
_FREE = re.compile(r"Const|Placeholder|Identity|ReadVariableOp|Reshape|Squeeze|ExpandDims|Shape")


class Fusions:
    """`paths` are the names of all operations that the profiler saw."""

    def __init__(self, graphs: Iterable[tf.Graph], paths: Iterable[str]) -> None:
        self.traced = {op.name: op for graph in graphs for op in graph.get_operations()}
        self.seen = {op.name for op in map(self._traced, paths) if op}

    def _traced(self, path: str) -> tf.Operation | None:
        """At run time, a name begins with the calls that lead to its graph."""
        parts = path.removesuffix("/unary_ops_composition").split("/")
        tails = ("/".join(parts[first:]) for first in range(len(parts)))
        return next((self.traced[tail] for tail in tails if tail in self.traced), None)

    def sources(self, path: str, kernel: str) -> list[str]:
        """Return the names of the operations that matter in this kernel."""
        last = self._traced(path)
        # The kernels that only TensorFlow's optimizer makes begin with an underscore.
        if not (last and kernel.startswith("_")) or kernel.endswith(last.type):
            return [path]
        fused, names = [last], {last.name}
        for op in fused:  # It grows by the producers that did not run under their own names.
            for producer in (tensor.op for tensor in op.inputs):
                if not (producer.name in self.seen or producer.name in names):
                    fused.append(producer)
                    names.add(producer.name)
        if (kind := kinds.of_kernel(kernel)) in _HEAVY:
            return [next((op.name for op in fused if kinds.of_kernel(op.type) == kind), path)]
        return [op.name for op in fused if not _FREE.match(op.type)]
