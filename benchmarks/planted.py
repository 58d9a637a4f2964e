"""A small CNN in both APIs, whose layers `slow` and `slower` do needless work if PLANTED is set.

`slower` does three times as much as `slow`, on a tensor of the same size.
"""

import os

WORK = int(os.environ.get("PLANTED", 0))


def wasteful(x, sin, times):
    y = x
    for _ in range(times * WORK):
        y = sin(y)
    return x + 1e-20 * y


def in_torch():
    from collections import OrderedDict

    import torch
    from torch import nn

    class Wasteful(nn.Module):
        def __init__(self, times):
            super().__init__()
            self.times = times

        def forward(self, x):
            return wasteful(x, torch.sin, self.times)

    layers = {"conv1": nn.Conv2d(1, 8, 3, padding=1), "slow": Wasteful(1)}
    layers |= {"conv2": nn.Conv2d(8, 8, 3, padding=1), "slower": Wasteful(3)}
    layers |= {"pool": nn.AvgPool2d(4), "flatten": nn.Flatten(), "head": nn.Linear(392, 10)}
    return nn.Sequential(OrderedDict(layers))


def in_keras():
    import keras
    from keras import layers

    class Wasteful(keras.Layer):
        def __init__(self, times, name):
            super().__init__(name=name)
            self.times = times

        def call(self, x):
            return wasteful(x, keras.ops.sin, self.times)

    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            *(layers.Conv2D(8, 3, padding="same", name="conv1"), Wasteful(1, "slow")),
            *(layers.Conv2D(8, 3, padding="same", name="conv2"), Wasteful(3, "slower")),
            *(layers.AveragePooling2D(4, name="pool"), layers.Flatten()),
            layers.Dense(10, name="head"),
        ]
    )
