"""Plans a convolution on a small map as one matrix product for each position of its kernel.

On maps of 4x4 or less, a CPU's convolution kernels multiply mostly padding, and some compute the
input's gradient a hundred times more slowly than a matrix product does.
"""

from collections.abc import Sequence
from itertools import product

#: For each position of the kernel that meets the map: the pairs of an output and an input position.
Taps = dict[int, list[tuple[int, int]]]
Pair = Sequence[int]
FEWEST_CHANNELS = 32


def is_small(size: Pair, output: Pair, kernel: Pair, channels: int, groups: int) -> bool:
    if tuple(kernel) == (1, 1) and tuple(size) == tuple(output):  # It is a matrix product already.
        return False
    most = 16 if groups == 1 else 4  # A depthwise kernel has less to gain.
    return channels >= FEWEST_CHANNELS and size[0] * size[1] <= 64 and output[0] * output[1] <= most


def plan_taps(
    size: Pair, output: Pair, kernel: Pair, stride: Pair, dilation: Pair, padding: Pair
) -> Taps | None:
    """`padding` is that above and to the left. Positions are counted row by row.

    Returns None if some output sees only padding, since no product would then give its value.
    """
    taps: Taps = {}
    for tap, offset in enumerate(product(*map(range, kernel))):
        for place, at in enumerate(product(*map(range, output))):
            row, column = (at[i] * stride[i] + offset[i] * dilation[i] - padding[i] for i in (0, 1))
            if 0 <= row < size[0] and 0 <= column < size[1]:
                taps.setdefault(tap, []).append((place, row * size[1] + column))
    reached = {place for pairs in taps.values() for place, _ in pairs}
    return taps if len(reached) == output[0] * output[1] else None
