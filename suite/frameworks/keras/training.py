"""Keras' `fit`, as every backend runs it. Take-home scripts hold this code."""

import sys
from contextlib import nullcontext
from typing import Any

import keras


def train(model: keras.Model, batches: Any, epochs: int, clock: Any) -> None:
    """Only epochs have hooks. One for a batch would make Keras wait for the device every step."""

    def begin(epoch: int, logs: Any) -> None:
        clock.start()
        batches.begin_epoch(epoch)

    hooks = keras.callbacks.LambdaCallback(begin, lambda epoch, logs: clock.stop(logs["loss"]))
    model.fit(batches.dataset, epochs=epochs, shuffle=False, verbose=0, callbacks=[hooks])


def ways_to_predict(model: keras.Model) -> dict[str, Any]:
    """Each takes a batch from the host, and returns a NumPy array."""

    no_grad = sys.modules["torch"].no_grad if keras.backend.backend() == "torch" else nullcontext

    def direct(x: Any) -> Any:
        with no_grad():
            outputs = model(x, training=False)
        outputs = keras.ops.stack(outputs) if isinstance(outputs, list) else outputs
        return keras.ops.convert_to_numpy(outputs).astype("f4", copy=False)

    def predict(x: Any) -> Any:
        return model.predict(x, batch_size=len(keras.tree.flatten(x)[0]), verbose=0)

    return {"predict_on_batch": model.predict_on_batch, "direct": direct, "predict": predict}
