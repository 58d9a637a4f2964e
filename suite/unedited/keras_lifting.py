"""Takes the model and the batches that a script hands to Keras' `fit`."""

import inspect
import math
import time
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from suite.errors import BadInput, describe_error
from suite.frameworks.keras.internals import DATA_ADAPTER
from suite.loaders.batches import at, find_places, structure_of
from suite.models.code import keras_model
from suite.models.code.keras_loss_model import LossOf
from suite.models.code.own_step import OwnLoop, check_own_step
from suite.models.code.serialization import pack
from suite.unedited.keras_steps import adapter_arguments, first_batches
from suite.unedited.lifted import RECORDED_STEPS, Lifted

_ONLY_REPORTING = ("ModelCheckpoint", "EarlyStopping", "TensorBoard", "CSVLogger", "TerminateOnNaN")
#: The first steps compile.
_WARM_UP, _PATIENCE_S = 3, 10


def note_arguments() -> None:
    """Gives each subclassed model without a `get_config` one, which has its arguments."""
    create = keras.Model.__new__

    def noting(kind: Any, *args: Any, **kwargs: Any) -> Any:
        model = create(kind, *args, **kwargs)
        if type(model).get_config is keras.Model.get_config:
            names = [*inspect.signature(kind.__init__).parameters][1:]
            vars(model)["get_config"] = (dict(zip(names, args, strict=False)) | kwargs).copy
        return model

    keras.Model.__new__ = staticmethod(noting)


class KerasLifting:
    def __init__(self, name: str, model: keras.Model, given: dict[str, Any]) -> None:
        self.name, self.model, self.given = name, model, given
        self.batches = first_batches(given, RECORDED_STEPS)
        arrays, settings = adapter_arguments(given)
        count = DATA_ADAPTER.get()(*arrays, **settings).num_batches
        self.epoch_steps: int = given.get("steps_per_epoch") or count or 0
        self.times: dict[int, float] = {}

    def on_step(self, done: int) -> Lifted | None:
        """Returns the outcome once enough steps have been timed."""
        getattr(self.model, "jax_state_sync", list)()
        self.model.trainable_weights[0].numpy() if self.model.trainable_weights else None
        self.times[done] = time.perf_counter()
        steps = [*self.times][_WARM_UP - 1 :]
        spent_s = self.times[done] - self.times[steps[0]] if steps else 0
        if len(steps) < (2 if spent_s > _PATIENCE_S else RECORDED_STEPS):
            return None
        self.step_s = spent_s / (done - steps[0])
        parameters = sum(int(np.prod(each.shape)) for each in self.model.trainable_weights)
        size = len(keras.tree.flatten(self.batches)[0])
        found = Lifted(size, parameters, self.model.compute_dtype)
        try:
            self._lift(found)
        except OwnLoop as methods:
            found.why_not = f"the model trains with its own {methods}"
        except BadInput as error:
            found.why_not = str(error).splitlines()[0].rstrip(". ")
        except Exception as error:
            found.why_not = f"lifting it fails with {describe_error(error)}"
        return found

    def _lift(self, found: Lifted) -> None:
        source = replace(pack("keras_model", self.model), function=self.name, loss="model")
        check_own_step(self.model, "keras", source)
        first = self.batches[0] if isinstance(self.batches[0], tuple) else (self.batches[0],)
        places = find_places(first, None, as_it_is=True)
        found.structure = repr(structure := structure_of(first, places))
        shapes = [[np.shape(each) for each in keras.tree.flatten(b)] for b in self.batches]
        alike = [b for b, own in zip(self.batches, shapes, strict=True) if own == shapes[0]]
        if len(alike) < len(shapes) - 1:
            found.left_out.append("the differences between its batches' shapes")
        alike = [batch if isinstance(batch, tuple) else (batch,) for batch in alike]
        for name, place in places.items():
            joined = np.concatenate([at(batch, place) for batch in alike])
            found.arrays[name] = joined.astype("float32") if joined.ndim > 3 else joined
        batch = {name: each[: found.batch_size] for name, each in found.arrays.items()}
        copy = keras_model.build(replace(source, batch=found.structure, task="own_loss"))
        copy(batch)
        copy.model.set_weights(self.model.get_weights())
        losses = [float(each(batch)) for each in (copy, LossOf(self.model, structure))]
        if not math.isclose(
            *losses, abs_tol=1e-7, rel_tol=1e-3 if found.precision == "float32" else 0.05
        ):
            raise BadInput("a copy of the model, made from its config, gives another loss")
        callbacks = {
            type(c).__name__ for c in keras.tree.flatten(self.given.get("callbacks") or [])
        }
        found.left_out += [
            f"the callback {name}" for name in sorted(callbacks - {*_ONLY_REPORTING})
        ]
        found.source = source
