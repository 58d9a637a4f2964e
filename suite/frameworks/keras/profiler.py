"""Marks a Keras model's layers, its loss and its update for a profiler, on any backend."""

import contextlib
from collections.abc import Iterator
from functools import partialmethod
from typing import Any
from unittest import mock

import keras

from suite.contract import Network, Workload
from suite.contract.profile import LOSS, UPDATE, MissedPath
from suite.frameworks.keras.weights import all_layers
from suite.frameworks.patching import Patches
from suite.profiling.kinds import BETWEEN
from suite.profiling.profiler import Profiler
from suite.profiling.scopes import Scopes


@contextlib.contextmanager
def marking_layers(model: keras.Model, workload: Workload, scopes: Scopes) -> Iterator[None]:
    by_name = isinstance(workload.model, Network)
    layers = all_layers(model, workload.model)
    # A rewrite's variant of a layer shares its attributes.
    ids = {id(vars(layer)): layer.name if by_name else n for n, layer in enumerate(layers)}
    for layer in layers:
        if isinstance(layer, keras.layers.TimeDistributed):  # It bypasses its layer's `__call__`.
            scopes.wrap(ids[id(vars(layer))], ids[id(vars(layer.layer))])

    def call(op: Any, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(op, keras.Layer) and plain is operation_call:  # It is marked already.
            return plain(op, *args, **kwargs)
        with scopes.layer(op, op.name, ids.get(id(vars(op)))):
            return plain(op, *args, **kwargs)

    operation_call = keras.Operation.__call__
    parts = [(model, "compute_loss", LOSS)]
    parts += [(model.optimizer, name, UPDATE) for name in ("apply", "stateless_apply")]
    parts += [(model.optimizer, "descend", UPDATE)] * hasattr(model.optimizer, "descend")
    with Patches() as patches:
        for kind in (keras.Layer, keras.Operation):
            patches.enter_context(
                mock.patch.object(kind, "__call__", partialmethod(call, kind.__call__))
            )
        patches.set(model, "call", scopes.model(model)(model.call))  # JAX bypasses `__call__`.
        for owner, name, part in parts:
            patches.set(owner, name, scopes.around(part, getattr(owner, name)))
        yield


class GraphProfiler(Profiler):
    """For a backend that traces the step. The marks are only names there, so they stay on."""

    def __init__(
        self, model: keras.Model, workload: Workload, scopes: Scopes, traced: bool
    ) -> None:
        self.scopes, self.traced, self.passes = scopes, traced, 0
        self.marks = contextlib.ExitStack()
        if traced:
            self.marks.enter_context(marking_layers(model, workload, scopes))

    @contextlib.contextmanager
    def counting_passes(self) -> Iterator[None]:
        before = self.scopes.passes
        yield
        self.passes = self.scopes.passes - before

    def missed(self) -> list[MissedPath]:
        if not self.traced:
            return [MissedPath("", "runs its model without compiling it")]
        return [MissedPath(BETWEEN, "still traces its step again and again")] if self.passes else []
