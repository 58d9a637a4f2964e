"""A model in both APIs with a layer of its own, an LSTM and attention, and jobs that profile."""

from dataclasses import dataclass

from suite.workers.bootstrap import start
from suite.workers.events import Stopwatch


def in_torch(breaks_graph=False):
    import torch
    from torch import nn

    class Wave(nn.Module):
        def forward(self, x):
            if breaks_graph:
                torch._dynamo.graph_break()
            return torch.sin(x)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.wave = nn.Linear(28, 8), Wave()
            self.memory = nn.LSTM(8, 8, batch_first=True)
            self.mix = nn.MultiheadAttention(8, 2, batch_first=True)
            self.head = nn.Linear(8, 10)

        def forward(self, x):
            x = self.memory(self.wave(self.embed(x[:, 0, 12:16])))[0]
            return self.head(self.mix(x, x, x, need_weights=False)[0].mean(1))

    return Net()


def with_a_graph_break():
    return in_torch(breaks_graph=True)


def in_keras():
    import keras
    from keras import layers

    x = inputs = keras.Input((28, 28, 1))
    x = layers.Dense(8, name="embed")(x[:, 12:16, :, 0])
    x = layers.Lambda(lambda x: keras.ops.sin(x), name="wave")(x)
    x = layers.LSTM(8, return_sequences=True, name="memory")(x)
    x = layers.MultiHeadAttention(2, 4, name="mix")(x, x)
    return keras.Model(inputs, layers.Dense(10, name="head")(keras.ops.mean(x, axis=1)))


def fusable():
    """TensorFlow fuses each convolution and dense layer here with what follows it."""
    import keras
    from keras import layers

    inputs = keras.Input((28, 28, 1))
    x = layers.ReLU(name="relu1")(layers.Conv2D(4, 3, 2, name="conv1")(inputs))
    x = keras.ops.relu(layers.Add()([layers.Conv2D(4, 1, name="conv2")(x), x]))
    x = layers.Lambda(lambda x: keras.ops.sin(keras.ops.cos(x)), name="wave")(x)
    x = layers.Reshape((2, -1))(layers.Activation("tanh", name="tanh")(x))
    x = layers.TimeDistributed(layers.Dense(64), name="each")(x)
    x = layers.ReLU(name="relu2")(layers.Dense(64, name="dense")(layers.Flatten()(x)))
    return keras.Model(inputs, layers.Dense(10, name="head")(x))


@dataclass
class Retrace:
    """Profiles a Keras trainer that is made to trace its step anew in each epoch."""

    work: object

    def run(self, emit):
        work = self.work
        _, build = start(work.implementation, work.workload, work.device, work.options)
        trainer = build(work.workload, work.device, work.options)
        profiler = trainer.profiler()
        trainer.fit(1, Stopwatch(emit))

        def run(epochs, clock):
            trainer.model.make_train_function(force=True)
            trainer.fit(epochs, clock)

        return profiler.profile(run, 1)[0]
