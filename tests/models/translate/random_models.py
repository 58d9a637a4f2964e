"""Random graphs, as plain descriptions that each framework builds in its own way."""

from hypothesis import strategies as st

ACTIVATIONS = {
    **{name: name for name in ("relu", "relu6", "silu", "gelu", "tanh", "sigmoid", "elu")},
    **{"hardswish": "hard_silu", "hardsigmoid": "hard_sigmoid", "leaky_relu": "leaky_relu"},
}
#: With fewer channels, torch 2.14 corrupts its heap in a strided 1x1 convolution on channels_last.
WIDTH = 8


def step(kind, *settings):
    return st.tuples(st.just(kind), *settings)


small, switch = st.integers(1, 3), st.booleans()
activation = step("activation", st.sampled_from(sorted(ACTIVATIONS)))
same_shape_step = st.one_of(
    activation,
    step("same_conv", small, st.integers(1, 2), st.sampled_from([1, 2, 0])),
    step("norm", st.sampled_from(["batch", "layer", "group"])),
    step("dropout", st.sampled_from(["values", "channels", "samples"])),
    step("dense"),
    step("excite"),
    step("scale", st.sampled_from([-1.5, 0.25])),
    step("shuffle"),
)
branch = st.lists(same_shape_step, min_size=1, max_size=3)
any_step = st.one_of(
    same_shape_step,
    step("conv", st.integers(1, 4), st.integers(1, 2), st.integers(0, 2), switch),
    step("pool", switch, st.integers(2, 3), small, switch, switch),
    step(
        "join",
        st.sampled_from(["add", "multiply", "concatenate"]),
        branch,
        st.lists(same_shape_step, max_size=1),
    ),
    step("transpose"),
    step("crop"),
)
models = st.tuples(
    st.lists(any_step, min_size=1, max_size=5),
    st.sampled_from(["flatten", "average", "maximum", "tokens"]),
)


def in_torch(description, side=12):
    import torch
    from torch import nn
    from torch.nn import functional
    from torchvision.ops import StochasticDepth

    class Net(nn.Module):
        """Creates each layer during the first forward pass, when its input's shape is known."""

        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleList()
            self(torch.zeros(2, 3, side, side))

        def layer(self, kind, *arguments, **keywords):
            self.place += 1
            if self.place == len(self.parts):
                self.parts.append(kind(*arguments, **keywords))
            return self.parts[self.place]

        def forward(self, x):
            self.place = -1
            x = self.chain(description[0], self.layer(nn.Conv2d, 3, WIDTH, 1)(x))
            if description[1] == "tokens":
                x = x.flatten(2).permute(2, 0, 1)
                x = self.layer(nn.MultiheadAttention, x.shape[2], 2)(x, x, x)[0][0]
            elif description[1] != "flatten":
                x = x.mean((2, 3)) if description[1] == "average" else x.amax((2, 3))
            return self.layer(nn.Linear, x.shape[1:].numel(), 10)(x.flatten(1))

        def chain(self, steps, x):
            for each in steps:
                x = self.apply_step(x, *each)
            return x

        def apply_step(self, x, kind, *arguments):
            width, size = x.shape[1], min(x.shape[2:])
            match kind, *arguments:
                case "activation", name:
                    return getattr(functional, name)(x)
                case "same_conv", kernel, dilation, groups:
                    settings = {"dilation": dilation, "groups": groups or width}
                    return self.layer(nn.Conv2d, width, width, kernel, 1, "same", **settings)(x)
                case "conv", kernel, stride, padding, bias if kernel <= size:
                    conv = self.layer(nn.Conv2d, width, WIDTH, kernel, stride, padding, bias=bias)
                    return conv(x)
                case "norm", "batch":
                    return self.layer(nn.BatchNorm2d, width, momentum=0.2)(x)
                case "norm", "group":
                    return self.layer(nn.GroupNorm, 1, width)(x)
                case "norm", "layer":
                    return self.layer(nn.LayerNorm, width)(x.movedim(1, 3)).permute(0, 3, 1, 2)
                case "dropout", "samples":
                    return self.layer(StochasticDepth, 0.25, "row")(x)
                case "dropout", what:
                    return self.layer(nn.Dropout if what == "values" else nn.Dropout2d, 0.25)(x)
                case ("dense",):
                    return self.layer(nn.Linear, width, width)(x.transpose(1, 3)).transpose(3, 1)
                case ("excite",):
                    gate = self.layer(nn.Linear, width, width)(x.mean((2, 3)))
                    return x * gate.sigmoid()[:, :, None, None]
                case "scale", factor:
                    return 1 - x * factor
                case ("shuffle",):
                    return x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
                case "pool", True, kernel, stride, padded, ceil if kernel <= size:
                    return functional.max_pool2d(x, kernel, stride, int(padded), ceil_mode=ceil)
                case "pool", False, kernel, stride, padded, _ if kernel <= size:
                    return self.layer(nn.AvgPool2d, kernel, stride, int(padded))(x)
                case "join", how, first, second:
                    a, b = self.chain(first, x), self.chain(second, x)
                    if how == "concatenate":
                        return torch.cat([a, b], 1)
                    return a + b if how == "add" else a * b
                case ("transpose",):
                    return x.transpose(2, 3)
                case ("crop",) if size > 2:
                    return x[:, :, 1:, ::2]
            return x

    return Net()


def in_keras(description, side=12):
    import keras
    from keras import layers, ops

    def chain(steps, x):
        for each in steps:
            x = apply_step(x, *each)
        return x

    def apply_step(x, kind, *arguments):
        width, size = x.shape[3], min(x.shape[1:3])
        match kind, *arguments:
            case "activation", name:
                return layers.Activation(ACTIVATIONS[name])(x)
            case "same_conv", kernel, dilation, 0:
                return layers.DepthwiseConv2D(kernel, padding="same", dilation_rate=dilation)(x)
            case "same_conv", kernel, 2, 2:
                return layers.SeparableConv2D(width, kernel, padding="same", depth_multiplier=2)(x)
            case "same_conv", kernel, dilation, groups:
                settings = {"dilation_rate": dilation, "groups": groups, "activation": "tanh"}
                return layers.Conv2D(width, kernel, padding="same", **settings)(x)
            case "conv", kernel, stride, padding, bias if kernel <= size:
                x = layers.ZeroPadding2D(((0, 1), (2, 1)))(x) if padding == 2 else x
                mode = "same" if padding == 1 else "valid"
                return layers.Conv2D(WIDTH, kernel, stride, mode, use_bias=bias)(x)
            case "norm", "group":
                return layers.GroupNormalization(1)(x)
            case "norm", "batch":
                return layers.BatchNormalization()(x)
            case "norm", "layer":
                return layers.LayerNormalization()(x)
            case "dropout", "channels":
                return layers.SpatialDropout2D(0.25)(x)
            case "dropout", what:
                return layers.Dropout(0.25, None if what == "values" else (None, 1, 1, 1))(x)
            case ("dense",):
                return layers.Dense(width)(x)
            case ("excite",):
                gate = layers.Reshape((1, 1, width))(layers.GlobalAveragePooling2D()(x))
                return layers.Multiply()([x, layers.Conv2D(width, 1, activation="sigmoid")(gate)])
            case "scale", factor:
                return layers.Rescaling([factor + channel for channel in range(width)], 1)(x)
            case ("shuffle",):
                halves = layers.Reshape((*x.shape[1:3], 2, width // 2))(x)
                return layers.Reshape(x.shape[1:])(ops.swapaxes(halves, 3, 4))
            case "pool", True, kernel, stride, padded, same if kernel <= size:
                x = layers.ZeroPadding2D(1)(layers.ReLU()(x)) if padded else x
                return layers.MaxPooling2D(kernel, stride, "same" if same else "valid")(x)
            case "pool", False, kernel, stride, padded, _ if kernel <= size:
                return layers.AveragePooling2D(kernel, stride)(layers.ZeroPadding2D(int(padded))(x))
            case "join", how, first, second:
                return getattr(layers, how)([chain(first, x), chain(second, x)])
            case ("transpose",):
                return layers.Permute((2, 1, 3))(x)
            case ("crop",) if size > 2:
                return layers.Cropping2D(((1, 0), (0, 1)))(x)
        return x

    inputs = keras.Input((side, side, 3))
    x = chain(description[0], layers.Conv2D(WIDTH, 1)(inputs))
    if description[1] == "tokens":
        x = layers.Reshape((-1, x.shape[3]))(x)
        x = layers.MultiHeadAttention(2, x.shape[2] // 2)(x, x)[:, 0]
    elif description[1] == "flatten":
        x = layers.Flatten()(x)
    else:
        average = description[1] == "average"
        x = (layers.GlobalAveragePooling2D() if average else layers.GlobalMaxPooling2D())(x)
    return keras.Model(inputs, layers.Dense(10)(x))
