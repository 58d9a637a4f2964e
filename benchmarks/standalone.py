"""The least that each framework needs to train `convnet`, with none of epochbench's code.

`python standalone.py IMPLEMENTATION PREPARED_FOLDER` prints each epoch's time. Before each epoch it
suspends its process group, so that `overhead.py` can let it take turns with an implementation.
"""

import os
import signal
import sys
import time
from collections.abc import Callable

import numpy as np

EPOCHS = 5


class Timer:
    def start(self, *_: object) -> None:
        os.killpg(0, signal.SIGSTOP)
        self.began = time.perf_counter()

    def stop(self, *_: object) -> None:
        print(time.perf_counter() - self.began, flush=True)


def with_torch(
    images: np.ndarray,
    labels: np.ndarray,
    timer: Timer | None,
    batch: int = 128,
    wrap: Callable = lambda model: model,
) -> None:
    import torch
    from torch import nn

    x, y = torch.tensor(images).reshape(-1, 1, 28, 28), torch.tensor(labels)
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.5), nn.Linear(1600, 10)),
    )
    model = wrap(model)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(EPOCHS):
        if timer:
            timer.start()
        for rows in torch.randperm(len(x)).split(batch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        if timer:
            timer.stop()


def with_keras(
    images: np.ndarray, labels: np.ndarray, timer: Timer | None, batch: int = 128
) -> None:
    import keras
    from keras import layers

    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            *(layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D()),
            *(layers.Conv2D(64, 3, activation="relu"), layers.MaxPooling2D()),
            *(layers.Flatten(), layers.Dropout(0.5), layers.Dense(10)),
        ]
    )
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    hooks = {"on_epoch_begin": timer.start, "on_epoch_end": timer.stop} if timer else {}
    callbacks = [keras.callbacks.LambdaCallback(**hooks)]
    model.fit(images, labels, batch_size=batch, epochs=EPOCHS, verbose=0, callbacks=callbacks)


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    os.environ["KERAS_BACKEND"] = {"keras_tf": "tensorflow", "keras_jax": "jax"}.get(name, "torch")
    train = with_torch if name == "pure_torch" else with_keras
    train(np.load(f"{folder}/x_train.npy"), np.load(f"{folder}/y_train.npy"), Timer())
