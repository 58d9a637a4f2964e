"""The least that each framework needs to train `convnet`, with none of epochbench's code.

`python standalone.py IMPLEMENTATION PREPARED_FOLDER [recipe]` prints each epoch's time. Before each
epoch it suspends its process group, so that `overhead.py` can let it take turns with a worker.
"""

import os
import signal
import sys
import time
from collections.abc import Callable

import numpy as np

EPOCHS, CLASS_WEIGHTS = 5, [2.0] + [1.0] * 9
WITH_RECIPE = "recipe" in sys.argv


class Timer:
    def start(self, *_: object) -> None:
        os.killpg(0, signal.SIGSTOP)
        self.began = time.perf_counter()

    def stop(self, *_: object) -> None:
        print(time.perf_counter() - self.began, flush=True)


def torch_convnet() -> Callable:
    from torch import nn

    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.5), nn.Linear(1600, 10)),
    )


def keras_convnet() -> Callable:
    import keras
    from keras import layers

    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            *(layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D()),
            *(layers.Conv2D(64, 3, activation="relu"), layers.MaxPooling2D()),
            *(layers.Flatten(), layers.Dropout(0.5), layers.Dense(10)),
        ]
    )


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
    model = wrap(torch_convnet())
    optimizer, criterion = torch.optim.Adam(model.parameters()), nn.CrossEntropyLoss()
    if WITH_RECIPE:
        groups = [
            {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.05},
            {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0},
        ]
        optimizer, schedules = torch.optim.AdamW(groups), torch.optim.lr_scheduler
        parts = (
            schedules.LinearLR(optimizer, 1e-9, 1, 10),
            schedules.CosineAnnealingLR(optimizer, 100),
        )
        schedule = schedules.SequentialLR(optimizer, list(parts), [10])
        criterion = nn.CrossEntropyLoss(torch.tensor(CLASS_WEIGHTS), label_smoothing=0.1)
    for _ in range(EPOCHS):
        if timer:
            timer.start()
        for step, rows in enumerate(torch.randperm(len(x)).split(batch)):
            loss = criterion(model(x[rows]), y[rows])
            (loss / 2 if WITH_RECIPE else loss).backward()
            if not WITH_RECIPE:
                optimizer.step()
                optimizer.zero_grad()
            elif step % 2:
                nn.utils.clip_grad_norm_(model.parameters(), 1)
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        if timer:
            timer.stop()


def with_keras(
    images: np.ndarray, labels: np.ndarray, timer: Timer | None, batch: int = 128
) -> None:
    import keras

    model = keras_convnet()
    optimizer, loss = "adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    weights = None
    if WITH_RECIPE:
        rate = keras.optimizers.schedules.CosineDecay(0.0, 200, warmup_target=1e-3, warmup_steps=20)
        optimizer = keras.optimizers.AdamW(
            rate, 0.05, global_clipnorm=1, gradient_accumulation_steps=2
        )
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
        weights, labels = np.float32(CLASS_WEIGHTS)[labels], np.eye(10, dtype="float32")[labels]
    model.compile(optimizer, loss)
    hooks = {"on_epoch_begin": timer.start, "on_epoch_end": timer.stop} if timer else {}
    callbacks = [keras.callbacks.LambdaCallback(**hooks)]
    model.fit(images, labels, batch, EPOCHS, verbose=0, callbacks=callbacks, sample_weight=weights)


if __name__ == "__main__":
    name, folder = sys.argv[1:3]
    os.environ["KERAS_BACKEND"] = {"keras_tf": "tensorflow", "keras_jax": "jax"}.get(name, "torch")
    train = with_torch if name == "pure_torch" else with_keras
    train(np.load(f"{folder}/x_train.npy"), np.load(f"{folder}/y_train.npy"), Timer())
