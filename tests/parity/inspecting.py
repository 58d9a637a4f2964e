"""Examines small models in this process."""

import functools

from suite.models.code.serialization import pack
from suite.models.inspect.inspection import inspect_models
from tests.data.files import read
from tests.running import examining_here, plan

COLOUR = {"image_size": 32, "channels": 3}


def inspect(torch=None, keras=None, **flags):
    given = {"torch": torch, "keras": keras}
    sources = {api: pack(f"{api}_model", build) for api, build in given.items() if build}
    return inspect_models(sources, read("sample", samples=200, **flags))


def plan_here(*contenders, torch=None, keras=None, **flags):
    given = {"torch_model": torch, "keras_model": keras}
    sources = {key: pack(key, build) for key, build in given.items() if build}
    with examining_here():
        return plan(*contenders, **sources, **flags)


def verdict(torch, keras, **flags):
    """The slip in words, or else the outcome."""
    model = inspect(torch, keras, **flags)
    if found := model.code["keras"].mismatch:
        return found.explanation
    return f"comparable: {model.unpaired}" if model.unpaired else "same"


def with_(build, **settings):
    return functools.partial(build, **settings)


def in_torch(middle, head=None):
    """`middle` makes layers for 6 maps of 12x12. It is given `torch.nn`."""

    def build():
        from torch import nn

        last = head(nn) if head else []
        return nn.Sequential(
            nn.Conv2d(1, 6, 5, 2), *middle(nn), nn.Flatten(), nn.LazyLinear(10), *last
        )

    return build


def in_keras(middle, head=None):
    """The same, with `keras.layers`."""

    def build():
        import keras
        from keras import layers

        first = [keras.Input((28, 28, 1)), layers.Conv2D(6, 5, 2, name="first")]
        last = [layers.Flatten(), layers.Dense(10, name="last"), *(head(layers) if head else [])]
        return keras.Sequential([*first, *middle(layers), *last])

    return build


def function(call, *shapes, name="Custom"):
    """A torch layer that gives `call(layer, x, *parameters)`."""
    import torch

    def forward(self, x):
        return call(self, x, *self.parameters())

    layer = type(name, (torch.nn.Module,), {"forward": forward})()
    for number, shape in enumerate(shapes):
        layer.register_parameter(f"w{number}", torch.nn.Parameter(torch.randn(shape) / 4))
    return layer


def keras_function(call, *shapes, name="custom"):
    """A Keras layer that gives `call(keras, layer, x, training, *weights)`."""
    import keras

    class Custom(keras.layers.Layer):
        def build(self, shape):
            self.own = [self.add_weight(each, "random_normal") for each in shapes]
            self.seeds = keras.random.SeedGenerator()

        def call(self, x, training=False):
            return call(keras, self, x, training, *self.own)

    return Custom(name=name)


def nothing(layers):
    return []


def small(ours, theirs):
    return in_torch(ours), in_keras(theirs)


def noise(deviation):
    import torch

    return function(lambda m, x: x + deviation * torch.randn_like(x) if m.training else x)
