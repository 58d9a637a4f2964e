"""Families of Keras' layers, by their public classes."""

from typing import Any

from keras import layers


def _of_each_rank(*names: str, ranks: tuple[int, ...] = (1, 2, 3)) -> tuple[Any, ...]:
    return tuple(getattr(layers, name.format(rank)) for name in names for rank in ranks)


CONV, TRANSPOSED = _of_each_rank("Conv{}D"), _of_each_rank("Conv{}DTranspose")
DEPTHWISE = _of_each_rank("DepthwiseConv{}D", ranks=(1, 2))
SEPARABLE = _of_each_rank("SeparableConv{}D", ranks=(1, 2))
CONVOLUTIONS = (*CONV, *TRANSPOSED, *DEPTHWISE, *SEPARABLE)
#: The layers that take an `activation` argument and apply it last.
FUSING = (layers.Dense, *CONVOLUTIONS)
POOLING = _of_each_rank("MaxPooling{}D", "AveragePooling{}D")
SPATIAL_DROPOUT = _of_each_rank("SpatialDropout{}D")
