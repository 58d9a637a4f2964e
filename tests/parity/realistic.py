"""Models as people have them, each written in both frameworks."""


def torch_vit(dropout=0.1, positions=True):
    import torch
    from torch import nn

    class Vit(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2d(1, 16, 7, 7)
            self.token = nn.Parameter(torch.zeros(1, 1, 16))
            self.positions = nn.Parameter(0.02 * torch.randn(1, 17, 16))
            block = nn.TransformerEncoderLayer(
                16, 4, 32, dropout, "gelu", batch_first=True, norm_first=True
            )
            self.blocks = nn.TransformerEncoder(block, 2, nn.LayerNorm(16), False)
            self.head = nn.Linear(16, 10)

        def forward(self, x):
            x = self.patches(x).flatten(2).transpose(1, 2)
            x = torch.cat([self.token.expand(len(x), -1, -1), x], 1)
            return self.head(self.blocks(x + self.positions if positions else x)[:, 0])

    return Vit()


def keras_vit(dropout=0.1, attention_dropout=0.1, heads=4, key_dim=None, causal=False):
    import keras
    from keras import layers, ops

    class Tokens(layers.Layer):
        def build(self, shape):
            self.token = self.add_weight((1, 1, 16), "zeros", name="token")
            self.positions = layers.Embedding(17, 16)

        def call(self, x):
            x = ops.concatenate([ops.tile(self.token, (ops.shape(x)[0], 1, 1)), x], 1)
            return x + self.positions(ops.arange(17))

    inputs = keras.Input((28, 28, 1))
    x = Tokens(name="tokens")(layers.Reshape((16, 16))(layers.Conv2D(16, 7, 7)(inputs)))
    for block in range(2):
        y = layers.LayerNormalization(epsilon=1e-5)(x)
        y = layers.MultiHeadAttention(
            heads, key_dim or 16 // heads, dropout=attention_dropout, name=f"attention{block}"
        )(y, y, use_causal_mask=causal)
        x = x + layers.Dropout(dropout)(y)
        y = layers.Dense(32, "gelu")(layers.LayerNormalization(epsilon=1e-5)(x))
        x = x + layers.Dropout(dropout)(layers.Dense(16)(layers.Dropout(dropout)(y)))
    x = layers.LayerNormalization(epsilon=1e-5)(x)[:, 0]
    return keras.Model(inputs, layers.Dense(10, "softmax")(x))


def torch_unet():
    import torch
    from torch import nn

    def block(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.GroupNorm(2, outputs),
            nn.PReLU(outputs),
        )

    class Unet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.middle, self.bottom = block(1, 4), block(4, 8), block(8, 8)
            self.grow = nn.ConvTranspose2d(8, 4, 2, 2)
            self.up, self.top = block(16, 8), block(8, 8)
            self.head = nn.Linear(8, 10)

        def forward(self, x):
            first = self.down(x)
            second = self.middle(nn.functional.max_pool2d(first, 2))
            x = self.bottom(nn.functional.max_pool2d(second, 2))
            x = self.up(torch.cat([nn.functional.interpolate(x, scale_factor=2), second], 1))
            return self.head(self.top(torch.cat([self.grow(x), first], 1)).mean((2, 3)))

    return Unet()


def keras_unet(swapped=False, shared_axes=(1, 2), groups=2):
    import keras
    from keras import layers

    def block(x, outputs):
        x = layers.Conv2D(outputs, 3, padding="same", use_bias=False)(x)
        return layers.PReLU(shared_axes=shared_axes)(
            layers.GroupNormalization(groups, epsilon=1e-5)(x)
        )

    inputs = keras.Input((28, 28, 1))
    first = block(inputs, 4)
    second = block(layers.MaxPooling2D()(first), 8)
    x = block(layers.MaxPooling2D()(second), 8)
    joined = [layers.UpSampling2D()(x), second]
    x = block(layers.Concatenate(name="join")(joined[:: -1 if swapped else 1]), 8)
    x = block(layers.Concatenate()([layers.Conv2DTranspose(4, 2, 2)(x), first]), 8)
    return keras.Model(inputs, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def torch_lstm(kind="LSTM", both_ways=False, step=-1, **settings):
    from torch import nn

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            given = {"dropout": 0.2, "batch_first": True, "bidirectional": both_ways} | settings
            self.reader = getattr(nn, kind)(28, 12, 2, **given)
            self.drop, self.head = nn.Dropout(0.1), nn.Linear(12 * (1 + both_ways), 10)

        def forward(self, x):
            sequence, final = self.reader(x[:, 0])
            if both_ways:
                final = final[0] if kind == "LSTM" else final
                return self.head(self.drop(final[-2:].transpose(0, 1).flatten(1)))
            return self.head(self.drop(sequence[:, step]))

    return Reader()


def keras_lstm(kind="LSTM", both_ways=False, between=0.2, **settings):
    import keras
    from keras import layers

    def reader(name, **more):
        layer = getattr(layers, kind)(12, name=name, **more)
        return layers.Bidirectional(layer) if both_ways else layer

    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Reshape((28, 28)),
            reader("lower", return_sequences=True),
            layers.Dropout(between),
            reader("upper", **settings),
            layers.Dropout(0.1),
            layers.Dense(10),
        ]
    )


def torch_attention_by_hand(fused=False, activation="relu", hidden=28):
    from torch import nn

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.ModuleList(
                [nn.Linear(28, 84)] if fused else [nn.Linear(28, 28) for _ in "qkv"]
            )
            self.out, self.hidden = nn.Linear(28, 28), nn.Linear(28, hidden)
            self.head = nn.Linear(hidden, 10)

        def forward(self, x):
            parts = [layer(x[:, 0]) for layer in self.qkv]
            q, k, v = parts[0].chunk(3, -1) if fused else parts
            x = self.out((q @ k.mT / 28**0.5).softmax(-1) @ v)
            return self.head(getattr(nn.functional, activation)(self.hidden(x)).mean(1))

    return Attention()


def keras_attention(by_hand=False):
    import keras
    from keras import layers, ops

    inputs = keras.Input((28, 28, 1))
    x = layers.Reshape((28, 28))(inputs)
    if by_hand:
        v, q, k = (layers.Dense(28)(x) for _ in "vqk")
        scores = ops.softmax(ops.einsum("bkd,bqd->bqk", k, q) / 28**0.5)
        x = layers.Dense(28)(ops.matmul(scores, v))
    else:
        x = layers.MultiHeadAttention(1, 28, name="attention")(x, x)
    x = layers.GlobalAveragePooling1D()(layers.Dense(28, "relu", name="hidden")(x))
    return keras.Model(inputs, layers.Dense(10)(x))


def efficientnet_b0():
    import torchvision

    return torchvision.models.efficientnet_b0()


def convnext_tiny():
    import torchvision

    return torchvision.models.convnext_tiny(num_classes=10)


def vision_transformer():
    import torchvision

    return torchvision.models.VisionTransformer(32, 8, 2, 2, 32, 64, 0.1, 0.1, num_classes=10)


def mobilenet_v2():
    import keras

    return keras.applications.MobileNetV2((32, 32, 3), weights=None, classes=10)


def keras_efficientnet_b0():
    import keras

    return keras.applications.EfficientNetB0(weights=None, input_shape=(32, 32, 3), classes=10)


def keras_subclass():
    """Its `call` takes no `training`, so its dropout is never on in `fit`."""
    import keras
    from keras import layers

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.flat, self.drop, self.head = (
                layers.Flatten(),
                layers.Dropout(0.3),
                layers.Dense(10),
            )

        def call(self, x):
            return self.head(self.drop(self.flat(x)))

    return Net()


def torchvision_vit():
    from torchvision.models import VisionTransformer

    return VisionTransformer(32, 8, 2, 2, 16, 32, dropout=0.1, num_classes=10)
