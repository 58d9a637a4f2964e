"""Steps that Keras' own cannot take: without targets, or with several optimizers or updates."""

from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from suite.frameworks.keras.graph import variants_in
from suite.frameworks.keras.internals import NODES

#: Tensors by the id of what they stand for: a variable, or a tensor of the model's graph.
ById = dict[int, Any]


def train_on_outputs(model: keras.Model) -> None:
    """For a compiled model that returns its losses. Their mean stands for targets and outputs."""
    compute_loss = model.compute_loss

    def of_outputs(x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool = True) -> Any:
        losses = [ops.mean(ops.cast(each, "float32")) for each in keras.tree.flatten(y_pred)]
        mean = sum(losses[1:], losses[0]) / len(losses) if losses[1:] else losses[0]
        return compute_loss(x, mean, mean, sample_weight, training)

    model.compute_loss = of_outputs
    model.compute_metrics = lambda *given, **named: model.get_metrics_result()


class Groups(keras.optimizers.MultiOptimizer):
    """For each update, its optimizers with their weights, and the norm that it clips to."""

    def __init__(self, updates: list[list[tuple[Any, Any]]], clip_norms: list[float]) -> None:
        super().__init__(dict(enumerate(each for groups in updates for each, _ in groups)))
        # As attributes, the model's weights would count as the optimizer's own.
        self.__dict__.update(by_update=updates, clip_norms=clip_norms)

    def build(self, variables: Any) -> None:
        for optimizer, weights in (pair for groups in self.by_update for pair in groups):
            optimizer.build(weights)
        self.__dict__["all_weights"] = [*variables]
        keras.Optimizer.build(self, variables)

    def weights_of(self, update: int) -> list[Any]:
        return [weight for _, weights in self.by_update[update] for weight in weights]

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        by_weight = dict(zip(map(id, trainable_variables or self.all_weights), grads, strict=True))
        self.descend(0, [by_weight[id(weight)] for weight in self.weights_of(0)])

    def descend(self, update: int, gradients: Any) -> None:
        """Takes a gradient, or None, for each of the update's weights."""
        pairs = zip(self.weights_of(update), gradients, strict=True)
        own = {id(w): ops.convert_to_tensor(g, sparse=False) for w, g in pairs if g is not None}
        if most := self.clip_norms[update]:
            norm = ops.sqrt(sum(ops.sum(ops.square(each)) for each in own.values()))
            own = {key: each * (most / ops.maximum(norm, most)) for key, each in own.items()}
        for optimizer, weights in self.by_update[update]:
            if reached := [weight for weight in weights if id(weight) in own]:
                optimizer.apply([own[id(weight)] for weight in reached], reached)

    def finalize_variable_values(self, variables: Any) -> None:
        """None of these optimizers keeps an average of the weights."""


class Stages:
    """Runs a functional model for one output after another, so that weights can change between.

    A stage is what its output needs, and no earlier one did.
    """

    def __init__(self, model: keras.Model, names: dict[str, str]) -> None:
        """`names` has the model's name for each of a batch's inputs."""
        self.model, self.names, self.nodes = model, names, list[list[Any]]()
        levels = NODES.of(model)
        waiting = [node for depth in sorted(levels) for node in levels[depth] if not node.is_input]
        for output in model.outputs:
            needed, stage = {id(output)}, []
            for node in waiting:
                if not needed.isdisjoint(map(id, node.outputs)):
                    needed.update(map(id, node.input_tensors))
                    stage.append(node)
            self.nodes.append(stage[::-1])
            waiting = [node for node in waiting if node not in stage]

    def start(self, x: Any) -> ById:
        pairs = [(self.model.inputs[0], x)]
        if isinstance(x, dict):
            pairs = [(self.model.input[self.names[key]], value) for key, value in x.items()]
        return {id(place): ops.cast(value, place.dtype) for place, value in pairs}

    def loss(self, stage: int, known: ById) -> Any:
        """Also adds all that the stage computes to what is `known`."""
        variants = variants_in(self.model)
        for node in self.nodes[stage]:
            operation = variants.get(id(node.operation), node.operation)
            args, kwargs = node.arguments.fill_in(known)
            mode = {"training": True} if isinstance(operation, keras.Layer) else {}
            results = keras.tree.flatten(operation(*args, **kwargs | mode))
            known.update(zip(map(id, node.outputs), results, strict=True))
        return ops.mean(ops.cast(known[id(self.model.outputs[stage])], "float32"))

    def losses(self, x: Any) -> Iterator[Any]:
        known = self.start(x)
        return (self.loss(stage, known) for stage in range(len(self.nodes)))


def logs_of(model: keras.Model, x: Any, y: Any, losses: list[Any]) -> Any:
    """Ends a step as Keras' own does."""
    loss = model.compute_loss(x, y, losses, None)
    samples = ops.shape(keras.tree.flatten(x)[0])[0]
    model.metrics[0].update_state(ops.stop_gradient(loss), sample_weight=samples)
    return model.get_metrics_result()
