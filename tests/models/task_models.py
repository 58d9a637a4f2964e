"""Pairs of ports for other tasks and inputs than classes of images."""

from functools import partial

from tests.data.tasks import arrays
from tests.parity.inspecting import plan_here


def torch_unet(num_classes, outputs=None, sigmoid=False):
    import torch
    from torch import nn

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU())
            self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.ReLU())
            self.up = nn.ConvTranspose2d(8, 4, 2, 2)
            self.head = nn.Conv2d(8, outputs or num_classes, 1)

        def forward(self, x):
            skip = self.down(x)
            x = self.head(torch.cat([skip, self.up(self.middle(skip))], 1))
            return x.sigmoid() if sigmoid else x

    return UNet()


def keras_unet(input_shape, num_classes, outputs=None, activation=None):
    import keras
    from keras import layers

    inputs = keras.Input(input_shape)
    skip = layers.Conv2D(4, 3, padding="same", activation="relu")(inputs)
    x = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.MaxPooling2D()(skip))
    x = layers.Concatenate()([skip, layers.Conv2DTranspose(4, 2, 2)(x)])
    return keras.Model(inputs, layers.Conv2D(outputs or num_classes, 1, activation=activation)(x))


def torch_lstm(input_shape, num_classes):
    from torch import nn

    class Forecast(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(input_shape[-1], 8, batch_first=True)
            self.head = nn.Linear(8, num_classes)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1]).squeeze(1)

    return Forecast()


def keras_lstm(input_shape, num_classes):
    import keras
    from keras import layers

    return keras.Sequential([keras.Input(input_shape), layers.LSTM(8), layers.Dense(num_classes)])


def torch_embedding(num_classes, rows=32, pooled=True):
    from torch import nn

    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(rows, 6), nn.Linear(6, num_classes)

        def forward(self, x):
            x = self.table(x)
            return self.head(x.mean(1) if pooled else x)

    return Words()


def keras_embedding(num_classes, rows=32, pooled=True):
    import keras
    from keras import layers

    pooling = [layers.GlobalAveragePooling1D()] * pooled
    return keras.Sequential([layers.Embedding(rows, 6), *pooling, layers.Dense(num_classes)])


PAIRS = {
    "masks": (torch_unet, partial(keras_unet, activation="softmax")),
    "outlines": (
        partial(torch_unet, outputs=1, sigmoid=True),
        partial(keras_unet, outputs=1, activation="sigmoid"),
    ),
    "depths": (torch_unet, keras_unet),
    "series": (torch_lstm, keras_lstm),
    "tokens": (torch_embedding, keras_embedding),
    "tagged": (partial(torch_embedding, pooled=False), partial(keras_embedding, pooled=False)),
}
_FLAGS = {"binary": {"task": "binary"}, "tagged": {"task": "segmentation", "inputs": "tokens"}}
#: Kinds with ignored targets, and the kind whose models and flags each has.
_IGNORING = {"void": "masks", "void outlines": "outlines", "padded": "tagged"}


def plan_task(kind, images, *contenders, **flags):
    like = _IGNORING.get(kind, kind)
    torch, keras = PAIRS.get(like, (None, None))
    flags = {"data": arrays(kind, images), "samples": 60, "batch_size": 8} | flags
    flags = ({} if torch else {"model": "mlp"}) | _FLAGS.get(like, {}) | flags
    return plan_here(*contenders, **{"torch": torch, "keras": keras} | flags)
