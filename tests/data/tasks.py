"""Real images, turned into the samples and targets of each task."""

import numpy as np


def arrays(kind, images):
    x, y = images
    small = x[:, 2:26:2, ::2]  # 12x14, so that a swap of height and width shows.
    colour = np.stack([small, small[:, ::-1], small[:, :, ::-1]], -1)
    series = x[:, :, 10:16:2].astype(float)
    tokens = x[:, 8:20, 14].astype(np.int64) // 8
    void = (small % 3 == 1) | (y == 4)[:, None, None]  # Some samples have no target that counts.
    return {
        "binary": (x, y % 2),
        "multilabel": (x, np.stack([y % 2, y % 3 == 0, y > 4], 1).astype(int)),
        "regression": (x, x.mean((1, 2)) + 1000),
        "two targets": (x, np.stack([x.mean((1, 2)), x.std((1, 2))], 1)),
        "masks": (colour, small // 100),
        "outlines": (colour, small > 20),
        "void": (colour, np.where(void, 255, small // 100)),
        "void outlines": (colour, np.where(void, 255, small > 20)),
        "padded": (tokens, np.where(void[:, :, 7], -100, tokens % 3)),
        "depths": (colour, small / 255),
        "series": (series, x.mean((1, 2))),
        "tokens": (tokens, y),
        "tagged": (tokens, tokens % 3),
    }[kind]
