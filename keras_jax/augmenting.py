"""Crops and flips a whole batch in one compiled call, on the device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from suite.contract import Workload


def batch_augmenter(workload: Workload) -> Callable[[Any, Any, Any], tuple[Any, Any]]:
    """A function of the samples, their targets and their moves."""
    data, augmentation = workload.data, workload.augmentation

    def moved(image: jax.Array, move: jax.Array, fill: Any) -> jax.Array:
        if rim := augmentation.padding:
            height, width, *channels = image.shape
            padded = jnp.full((height + 2 * rim, width + 2 * rim, *channels), fill, image.dtype)
            padded = padded.at[rim:-rim, rim:-rim].set(image)
            start = (move[0], move[1], *[0] * len(channels))
            image = jax.lax.dynamic_slice(padded, start, image.shape)
        return jnp.where(move[2], image[:, ::-1], image) if augmentation.flip else image

    def sample(x: jax.Array, y: jax.Array, move: jax.Array) -> tuple[jax.Array, jax.Array]:
        return moved(x, move, data.black), moved(y, move, 0) if data.task.places else y

    return jax.jit(jax.vmap(sample))
