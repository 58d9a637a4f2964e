"""Models as users write them, with a switch for each slip that porting invites."""

from functools import partial


def torch_resnet18():
    import torchvision

    return torchvision.models.resnet18(num_classes=10)


def torch_resnet50():
    import torchvision

    return torchvision.models.resnet50(num_classes=10)


def keras_resnet18(slip=None):
    import keras
    from keras import layers

    def conv_bn(x, filters, size, stride, name):
        def slipped(kind, wrong, right):
            return wrong if slip == kind and name == "3.0.a" else right

        padding = slipped("same", "same", slipped("valid", "valid", None))
        if padding is None:
            x = layers.ZeroPadding2D(size // 2)(x)
        bias = slipped("bias", True, False)
        x = layers.Conv2D(filters, size, stride, padding or "valid", use_bias=bias)(x)
        epsilon, momentum = slipped("epsilon", 1e-3, 1e-5), slipped("momentum", 0.1, 0.9)
        return layers.BatchNormalization(momentum=momentum, epsilon=epsilon)(x)

    inputs = keras.Input((32, 32, 3))
    x = layers.ReLU()(conv_bn(inputs, 64, 7, 2, "stem"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, filters in enumerate((64, 128, 256, 512), 1):
        for block in range(2):
            stride = 2 if stage > 1 and block == 0 else 1
            y = layers.ReLU()(conv_bn(x, filters, 3, stride, f"{stage}.{block}.a"))
            y = conv_bn(y, filters, 3, 1, f"{stage}.{block}.b")
            x = layers.ReLU()(y + (conv_bn(x, filters, 1, 2, "shortcut") if stride == 2 else x))
    x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(inputs, layers.Dense(10, "softmax")(x))


def torch_small(permute=False, norm=False, classes=10):
    import torch
    from torch import nn
    from torch.nn import functional as F

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = nn.Conv2d(1, 4, 3), nn.Conv2d(1, 4, 3)
            self.depthwise = nn.Conv2d(8, 8, 3, groups=8)
            self.norm = nn.LayerNorm(16) if norm else nn.Identity()
            self.hidden, self.out = nn.Linear(8 * 6 * 6, 16), nn.Linear(16, classes)

        def forward(self, x):
            x = x.float() if norm else x
            right = torch.tanh(self.right(x))
            x = torch.cat([F.relu(self.left(x)), right], 1)
            x = F.max_pool2d(self.depthwise(x), 4)
            x = x.permute(0, 2, 3, 1).flatten(1) if permute else x.view(len(x), -1)
            x = F.dropout(self.norm(F.relu(self.hidden(x), inplace=True)), 0.25, self.training)
            return F.log_softmax(self.out(x), 1)

    return Net()


def keras_small(rate=0.25, bias=True, activation="relu", norm=False, frozen=False):
    import keras
    from keras import layers

    inputs = keras.Input((28, 28, 1))
    x = layers.Concatenate()([layers.Conv2D(4, 3, activation=a)(inputs) for a in ("relu", "tanh")])
    x = layers.MaxPooling2D(4)(layers.DepthwiseConv2D(3, trainable=not frozen)(x))
    x = layers.Dense(16, activation, use_bias=bias)(layers.Flatten()(x))
    x = layers.LayerNormalization(name="norm")(x) if norm else x
    return keras.Model(inputs, layers.Dense(10)(layers.Dropout(rate)(x)))


def broken():
    return 1 / 0


def nothing():
    pass


resnet_same, resnet_valid, resnet_bias, resnet_epsilon, resnet_momentum = (
    partial(keras_resnet18, slip) for slip in ("same", "valid", "bias", "epsilon", "momentum")
)
torch_permuting = partial(torch_small, permute=True)
torch_normed, keras_normed = partial(torch_small, norm=True), partial(keras_small, norm=True)
torch_three_classes = partial(torch_small, classes=3)
keras_dropout, keras_no_bias = partial(keras_small, rate=0.5), partial(keras_small, bias=False)
keras_gelu, keras_frozen = (
    partial(keras_small, activation="gelu"),
    partial(keras_small, frozen=True),
)
