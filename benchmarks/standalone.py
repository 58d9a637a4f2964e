"""The least that each framework needs to train `convnet`, with none of epochbench's code.

`python standalone.py IMPLEMENTATION PREPARED_FOLDER` prints the median of three epochs after a
first one. `overhead.py` holds the implementations against it.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np


def with_torch(
    images: np.ndarray, labels: np.ndarray, batch: int = 128, wrap: Callable = lambda model: model
) -> list[float]:
    import torch
    from torch import nn

    x, y = torch.tensor(images).reshape(-1, 1, 28, 28), torch.tensor(labels)
    model = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.5), nn.Linear(1600, 10)),
    )
    model = wrap(model)
    optimizer, ends = torch.optim.Adam(model.parameters()), []
    for _ in range(4):
        for rows in torch.randperm(len(x)).split(batch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        ends.append(time.perf_counter())
    return ends


def with_keras(images: np.ndarray, labels: np.ndarray, batch: int = 128) -> list[float]:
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
    ends = []
    timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(images, labels, batch_size=batch, epochs=4, verbose=0, callbacks=[timer])
    return ends


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    os.environ["KERAS_BACKEND"] = {"keras_tf": "tensorflow", "keras_jax": "jax"}.get(name, "torch")
    train = with_torch if name == "pure_torch" else with_keras
    ends = train(np.load(f"{folder}/x_train.npy"), np.load(f"{folder}/y_train.npy"))
    print(statistics.median(end - start for start, end in pairwise(ends)))
