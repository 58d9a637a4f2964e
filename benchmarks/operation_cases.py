"""The operations that `operations.py` times, grouped by the real model whose step they make up."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    name: str
    #: How often the model's step has this much of it.
    count: float
    #: Of the input, with channels last.
    shape: tuple[int, ...]
    #: These build the layer from `torch.nn` and from `keras.layers`. A loss or an update has none.
    torch: Callable[[Any], Any] | None = None
    keras: Callable[[Any], Any] | None = None
    #: Inputs or targets are whole numbers below this.
    ids: int = 0
    #: torch's layer takes its channels first.
    maps: bool = False


def _attention(nn: Any, width: int) -> Any:
    class SelfAttention(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = nn.MultiheadAttention(width, width // 64, 0.1, batch_first=True)

        def forward(self, x: Any) -> Any:
            return self.inner(x, x, x, need_weights=False)[0]

    return SelfAttention()


def _keras_attention(layers: Any, width: int) -> Callable[[Any], Any]:
    layer = layers.MultiHeadAttention(width // 64, 64, dropout=0.1)
    return lambda x: layer(x, x)


def language_model(large: bool) -> Iterator[Case]:
    """Six blocks. The large one has the sizes of DistilGPT-2."""
    width, words, batch = (768, 50257, 4) if large else (128, 4000, 16)
    tokens = (batch, 128 if large else 64)
    narrow, wide = (*tokens, width), (*tokens, 4 * width)
    yield Case(
        "dense",
        12 + words / (4 * width),
        narrow,
        lambda nn: nn.Linear(width, 4 * width),
        lambda layers: layers.Dense(4 * width),
    )
    yield Case(
        "attention",
        6,
        narrow,
        lambda nn: _attention(nn, width),
        lambda layers: _keras_attention(layers, width),
    )
    yield Case(
        "embedding",
        1,
        tokens,
        lambda nn: nn.Embedding(words, width),
        lambda layers: layers.Embedding(words, width),
        ids=words,
    )
    yield Case("cross-entropy", 1, (*tokens, words), ids=words)
    yield Case(
        "layer norm",
        13,
        narrow,
        lambda nn: nn.LayerNorm(width),
        lambda layers: layers.LayerNormalization(),
    )
    yield Case("gelu", 6, wide, lambda nn: nn.GELU(), lambda layers: layers.Activation("gelu"))
    yield Case(
        "dropout", 13, narrow, lambda nn: nn.Dropout(0.1), lambda layers: layers.Dropout(0.1)
    )
    for name in ("adam", "adamw", "sgd", "rmsprop"):
        yield Case(name, (72 * width + words) / (16 * width), (4, width, 4 * width))


def image_model(large: bool) -> Iterator[Case]:
    """An encoder of separable convolutions, and a decoder that enlarges its maps again."""
    c, shape = (128, (8, 32, 32, 128)) if large else (32, (16, 16, 16, 32))
    cases: list[tuple[str, int, Any, Any]] = [
        (
            "convolution",
            4,
            lambda nn: nn.Conv2d(c, c, 3, 1, 1),
            lambda k: k.Conv2D(c, 3, 1, "same"),
        ),
        (
            "depthwise convolution",
            8,
            lambda nn: nn.Conv2d(c, c, 3, 1, 1, groups=c),
            lambda k: k.DepthwiseConv2D(3, 1, "same"),
        ),
        ("1x1 convolution", 16, lambda nn: nn.Conv2d(c, c, 1), lambda k: k.Conv2D(c, 1)),
        (
            "transposed convolution",
            2,
            lambda nn: nn.ConvTranspose2d(c, c // 2, 4, 2, 1),
            lambda k: k.Conv2DTranspose(c // 2, 4, 2, "same"),
        ),
        (
            "resizing",
            2,
            lambda nn: nn.Upsample(scale_factor=2, mode="bilinear"),
            lambda k: k.UpSampling2D(2, interpolation="bilinear"),
        ),
        ("batch norm", 16, lambda nn: nn.BatchNorm2d(c), lambda k: k.BatchNormalization()),
        ("group norm", 6, lambda nn: nn.GroupNorm(8, c), lambda k: k.GroupNormalization(8)),
        ("relu", 16, lambda nn: nn.ReLU(), lambda k: k.ReLU()),
        ("silu", 6, lambda nn: nn.SiLU(), lambda k: k.Activation("silu")),
    ]
    yield from (Case(name, count, shape, *pair, maps=True) for name, count, *pair in cases)


def speech_model(large: bool) -> Iterator[Case]:
    c, shape = (256, (16, 128, 256)) if large else (64, (16, 48, 64))
    yield Case(
        "1D convolution",
        4,
        shape,
        lambda nn: nn.Conv1d(c, c, 5, 1, 2),
        lambda layers: layers.Conv1D(c, 5, 1, "same"),
        maps=True,
    )
    yield Case(
        "GRU",
        2,
        shape,
        lambda nn: nn.GRU(c, c, batch_first=True),
        lambda layers: layers.GRU(c, return_sequences=True),
    )


def volume_model(large: bool) -> Iterator[Case]:
    c, shape = (32, (2, 24, 24, 24, 32)) if large else (16, (2, 12, 12, 12, 16))
    yield Case(
        "3D convolution",
        8,
        shape,
        lambda nn: nn.Conv3d(c, c, 3, 1, 1),
        lambda layers: layers.Conv3D(c, 3, 1, "same"),
        maps=True,
    )


MODELS = {
    "language": language_model,
    "image": image_model,
    "speech": speech_model,
    "volume": volume_model,
}
