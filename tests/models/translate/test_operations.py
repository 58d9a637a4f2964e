"""Each family of operations, in models that use many of them at once."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from suite.contract.registry import BUILT_IN
from suite.engine.engine import Engine
from tests.data.files import read
from tests.models.translate.translating import assert_ruff_passes, checked_port, saved
from tests.running import plan


class Branches(nn.Module):
    """Applies each function to maps of 4x6x6, and gives all results to one dense layer."""

    def __init__(self, functions, **parts):
        super().__init__()
        self.functions, self.stem, self.head = functions, nn.Conv2d(3, 4, 2, 2), nn.LazyLinear(10)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        x = self.stem(x)
        results = [function(self, x) for function in self.functions]
        return self.head(torch.cat([y.reshape(len(x), -1) for y in results], 1))


def in_place(m, x):
    x = x * 1
    x[:, :2].clamp_(0, 0.1)
    x[:, 3, ::2] = x[:, 2, 1::2] * 2
    x[x > 1] = 0.5
    return x


def without_gradient(m, x):
    with torch.no_grad():
        scale = x.abs().amax(1, keepdim=True)
    return x / scale + x.detach()


def windows(m, x):
    rows = x.roll((1, -2), (2, 3)).permute(0, 2, 3, 1).reshape(-1, 6, 4)
    mask = torch.ones(6, 6, 6).tril().bool().repeat(len(x), 1, 1)
    biased = F.scaled_dot_product_attention(rows, rows, rows, m.table[m.offsets], scale=0.3)
    return biased + F.scaled_dot_product_attention(rows, rows, rows, mask, dropout_p=0.2)


def standardised(m, x):
    kernel = m.kernel.reshape(1, 4, -1)
    kernel = F.batch_norm(kernel, None, None, m.gain, training=True).view_as(m.kernel)
    return F.conv2d(x, kernel, m.gain, 2, 1, groups=2)


def indexing():
    functions = [
        in_place,
        lambda m, x: x[:, [2, 0, -1]] + x[:, :3].flip(1, 3),
        lambda m, x: x[:, :, torch.tensor([[0], [3]]), torch.tensor([1, 4, 2])],
        lambda m, x: x[torch.arange(len(x)), x.mean((2, 3)).argmax(1)],
        lambda m, x: x.gather(3, x.argmin(3, keepdim=True)) + x.max(3, keepdim=True).values,
        lambda m, x: x.unfold(2, 3, 2).sum(-1) + x.index_select(2, torch.tensor([5, 1])),
        lambda m, x: F.pad(x, (1, -1, 2, 0)) + F.pad(x, (0, 0, 1, 1), "replicate"),
        lambda m, x: F.pad(x, (1, 2, 0, 1), "circular") + F.pad(x, (2, 1, 1, 0), "reflect"),
        lambda m, x: F.pixel_shuffle(x, 2).repeat(1, 2, 1, 1),
        lambda m, x: torch.stack(x.unbind(1)[::2], -1).cumsum(2),
    ]
    return Branches(functions)


def arithmetic():
    functions = [
        without_gradient,
        lambda m, x: torch.where((x > 0) & ~(x >= 1), x.erf(), 2 - x**3) + (x != 0).float(),
        lambda m, x: F.normalize(x) * x.std(1, keepdim=True) - x.mean(0) / 2 ** x.sigmoid(),
        lambda m, x: (
            torch.maximum(x, -x / 2).clamp(min=0.1).log() + F.softplus(x, 2) + F.celu(x, 2)
        ),
        lambda m, x: (
            torch.einsum("bchw,bdhw->bcd", x, x) @ m.matrix + x[:, :, 0] @ m.vector[:, None]
        ),
        lambda m, x: F.linear(x[..., :4], m.matrix.exp()) + F.rms_norm(x, (6, 6))[..., :4],
        lambda m, x: x + torch.randn_like(x) * F.softplus(x) + torch.rand(len(x), 4, 1, 1),
    ]
    matrix, vector = nn.Parameter(torch.randn(4, 4)), nn.Parameter(torch.randn(6))
    return Branches(functions, matrix=matrix, vector=vector)


def layers():
    functions = [
        windows,
        standardised,
        lambda m, x: m.upscale(x),
        lambda m, x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda m, x: F.interpolate(x, (5, 9), mode="bicubic", align_corners=True),
        lambda m, x: F.interpolate(x, scale_factor=1.5),
        lambda m, x: torch.cat([m.token.expand(len(x), 1, -1), x[:, 0]], 1),
    ]
    upscale = nn.Sequential(nn.InstanceNorm2d(4, affine=True), nn.PReLU(4), nn.RMSNorm(6))
    shapes = {"table": 11, "kernel": (4, 2, 3, 3), "gain": 4, "token": (1, 1, 6)}
    parameters = {name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()}
    offsets = torch.arange(6)[:, None] - torch.arange(6) + 5
    return Branches(functions, upscale=upscale, offsets=offsets, **parameters)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return -gradient * context.saved_tensors[0].sigmoid()


def scattering():
    places = torch.tensor([3, 0, 3, 1])
    functions = [
        lambda m, x: torch.zeros_like(x).index_add(2, places, x[:, :, :4]),
        lambda m, x: x.scatter_reduce(1, x.argsort(1) // 2, x.cos(), "amax"),
        lambda m, x: x.topk(2, 3).values + x.sort(3, descending=True).values[..., 1:3],
        lambda m, x: (
            F.fold(F.unfold(x, 3, stride=2), 6, 3, stride=2) + x.diagonal(0, 2, 3)[..., None]
        ),
        lambda m, x: torch.cdist(x[:, 0], x[:, 1]) + Reversed.apply(x[:, 2] * 3),
        lambda m, x: m.normed(x).flatten(1) * (x.flatten(1) @ x.flatten(1).T).diagonal()[:, None],
        lambda m, x: m.rnn(x[:, 0], x[None, :, 1, 0].contiguous())[0],
        lambda m, x: m.spectral(x) + m.levels[torch.randint(5, (len(x), 1, 1, 1))] * 0,
    ]
    return Branches(
        functions,
        normed=nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 2, 2, dilation=2)),
        spectral=nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3)),
        rnn=nn.GRU(6, 6, batch_first=True),
        levels=torch.linspace(0, 1, 5),
    )


@pytest.mark.parametrize("build", [indexing, arithmetic, layers, scattering])
def test_a_family_of_operations_gives_the_same_values_and_gradients(build, tmp_path):
    saved(checked_port("torch", build), tmp_path / "port.py")
    assert_ruff_passes(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", ["indexing", "arithmetic", "layers", "scattering", "frozen_in_every_way"]
)
def test_a_family_of_operations_trains_on_every_backend(build):
    flags = {"data": "synthetic:12x12x3:10", "samples": 40, "batch_size": 8, "port": True}
    results = Engine().check(plan(*BUILT_IN, torch_model=f"{__file__}:{build}", **flags))
    assert [(c.status, c.reason) for c in results.contenders] == [("ok", None)] * len(BUILT_IN)


def frozen_in_every_way():
    class Net(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[1].eval()
            self[2].eval()
            return self

    norms = [nn.BatchNorm2d(4) for _ in range(3)]
    net = Net(nn.Conv2d(3, 4, 3), *norms, nn.Flatten(), nn.Linear(400, 10))
    for part in (net[0], net[1], net[3], net[5].bias):
        part.requires_grad_(False)
    return net


def test_frozen_weights_and_fixed_statistics_stay_so():
    text = checked_port("torch", frozen_in_every_way)
    assert text.count("trainable=False") == 2 and text.count(".trainable = False") == 3
    assert text.count("= FixedBatchNorm(") == 1


def keras_text_model(dropout):
    import keras
    from keras import layers

    ids, features = keras.Input((6,), dtype="int32"), keras.Input((3,))
    embedding = layers.ReversibleEmbedding(20, 8, mask_zero=True)
    x = layers.MultiHeadAttention(2, 4, dropout=dropout)(
        x := embedding(ids), x, use_causal_mask=True
    )
    steps = layers.GRU(8, return_sequences=True, trainable=False)(x)
    pooled = layers.GlobalAveragePooling1D()(steps) + layers.LSTM(8)(x)
    fixed = layers.BatchNormalization(trainable=False)(layers.Dense(8)(features))
    logits = embedding(layers.GaussianNoise(0.1)(pooled + fixed), reverse=True)
    return keras.Model({"input_ids": ids, "features": features}, {"x": pooled, "logits": logits})


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_keras_masks_frozen_layers_and_two_inputs_reach_torch(dropout, tmp_path):
    random = np.random.default_rng(0)
    ids = random.integers(1, 20, (20, 6)) * (random.random((20, 6)) > 0.3)
    inputs = {"ids": ids, "features": random.random((20, 3))}
    data = read(
        (inputs, np.arange(20)), inputs="tokens", task="classification", extra_inputs="features"
    )
    text = checked_port("keras", lambda: keras_text_model(dropout), data)
    assert "def forward(self, input_ids: torch.Tensor, features: torch.Tensor)" in text
    assert "requires_grad_(False)" in text and "FixedBatchNorm1d(" in text
    saved(text, tmp_path / "port.py")
    assert_ruff_passes(tmp_path)


@pytest.mark.parametrize("task", ["next_token", "classification"])
def test_the_built_in_transformer_keeps_its_layers_there_and_back(task, tmp_path):
    data = read("synthetic:9:12", samples=12, task=task, inputs="tokens")
    there = checked_port("torch", "transformer", data)
    assert "MultiHeadAttention(" in there and "Permute" not in there
    assert ("use_causal_mask=True" in there) == ("reverse=True" in there) == (task == "next_token")
    saved(checked_port("keras", saved(there, tmp_path / "a.py"), data), tmp_path / "b.py")
    assert_ruff_passes(tmp_path)


def test_what_keras_models_usually_hold_reaches_torch():
    def build():
        import keras
        from keras import layers

        class Sparse(layers.Layer):
            def call(self, x):
                self.add_loss(0.1 * keras.ops.mean(keras.ops.abs(x)))
                return x

        changes = [layers.Rescaling(0.5), layers.RandomFlip(), layers.RandomRotation(0.1)]
        changes += [layers.RandomContrast(0.2), layers.Normalization(mean=0.1, variance=2.0)]
        held = {"kernel_constraint": keras.constraints.MaxNorm(0.3), "bias_regularizer": "l1"}
        each = layers.TimeDistributed(layers.Conv1D(2, 3, activity_regularizer="l2", **held))
        rest = [each, Sparse(), layers.Flatten(), layers.Dense(10, kernel_regularizer="l2")]
        return keras.Sequential([keras.Input((12, 12, 3)), *changes, *rest])

    text = checked_port("keras", build)
    assert "self.added_loss = " in text and "def constrain" in text and "grid_sample" in text
