"""Crops and flips a whole batch in one compiled call, on the device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from suite.contract import Batch
from suite.contract.sampler import Sampler


def batch_augmenter(sampler: Sampler) -> Callable[[Batch[Any], Any], Batch[Any]]:
    """Returns a function of a batch and its moves."""
    augmentation = sampler.augmentation

    def moved(image: jax.Array, move: jax.Array, fill: Any) -> jax.Array:
        if pad := augmentation.padding:
            height, width, *channels = image.shape
            padded = jnp.full((height + 2 * pad, width + 2 * pad, *channels), fill, image.dtype)
            padded = padded.at[pad:-pad, pad:-pad].set(image)
            start = (move[0], move[1], *[0] * len(channels))
            image = jax.lax.dynamic_slice(padded, start, image.shape)
        return jnp.where(move[2], image[:, ::-1], image) if augmentation.flip else image

    @jax.jit
    @jax.vmap
    def augment(sample: dict[str, jax.Array], move: jax.Array) -> dict[str, jax.Array]:
        fills = sampler.fills.items()
        return sample | {name: moved(sample[name], move, fill) for name, fill in fills}

    return lambda batch, moves: batch.updated(augment(batch.arrays, moves))
