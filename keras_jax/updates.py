"""A training step with several updates, on JAX."""

from typing import Any

import jax
import keras

from suite.frameworks.keras.updates import Stages, logs_of


def step_with_updates(model: keras.Model, names: dict[str, str]) -> Any:
    stages, groups = Stages(model, names), model.optimizer

    def train_step(state: Any, data: Any) -> Any:
        kinds = [model.trainable_variables, model.non_trainable_variables]
        kinds += [groups.variables, model.metrics_variables]
        (x, y), losses, variables = data, [], [each for kind in kinds for each in kind]
        values = dict(zip(map(id, variables), (v for own in state for v in own), strict=True))
        # The values with which each stage began.
        history: list[dict[int, Any]] = []

        def within(values: dict[int, Any], function: Any, *given: Any) -> Any:
            """Returns the function's result, and the values after it."""
            with keras.StatelessScope([(each, values[id(each)]) for each in variables]) as scope:
                result = function(*given)
            return result, {id(each): scope.get_current_value(each) for each in variables}

        def latest_loss(own: dict[int, Any]) -> Any:
            """Earlier stages run again for their gradients. XLA computes each of them once."""
            known = stages.start(x)
            return [within(then | own, stages.loss, n, known) for n, then in enumerate(history)][-1]

        for update in range(len(groups.by_update)):
            history.append(values)
            own = {id(weight): values[id(weight)] for weight in groups.weights_of(update)}
            (loss, values), gradients = jax.value_and_grad(latest_loss, has_aux=True)(own)
            _, values = within(values, groups.descend, update, [gradients[key] for key in own])
            losses.append(loss)
        logs, values = within(values, logs_of, model, x, y, losses)
        return logs, tuple([values[id(each)] for each in kind] for kind in kinds)

    return train_step
