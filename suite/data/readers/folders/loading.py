"""Turns image files into samples of one size and type, and mask files into their targets."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from suite.data.masks import nearest
from suite.data.pixels import ALPHA_NOTICE, fit, in_range_of
from suite.data.raw import Flags, Rows
from suite.data.readers.pictures import Header, decode, decode_mask, read_header
from suite.errors import BadInput


class _Files:
    def __init__(self, paths: Iterable[Path]) -> None:
        # Equal headers share one object, which keeps a million files small in memory.
        self.distinct: dict[Header, tuple[Header, Path]] = {}
        self.headers: dict[Path, Header] = {}
        for path in paths:
            if not (header := read_header(path)):
                raise BadInput(f"{path} is not an image. Replace or remove it.")
            self.headers[path] = self.distinct.setdefault(header, (header, path))[0]
        self.dtype = np.result_type(*{header.dtype for header in self.distinct})

    def size_of(self, path: Path) -> tuple[int, int]:
        return self.headers[path].height, self.headers[path].width


class Images(_Files):
    """Those of all splits, which must come out alike."""

    def __init__(self, paths: Iterable[Path], flags: Flags) -> None:
        super().__init__(paths)
        self._side = side = flags.image_size
        sizes = {self.size_of(path): path for _, path in self.distinct.values()}
        if len(sizes) > 1 and not side:
            examples = [f"{path} is {h}x{w}" for (h, w), path in list(sizes.items())[:2]]
            raise BadInput(f"The images differ in size: {', '.join(examples)}. Add --image-size N.")
        self.size = (side, side) if side else next(iter(sizes))
        self._channels = flags.channels or (1 if all(h.grey for h in self.distinct) else 3)

    def notices(self) -> list[str]:
        animated = [path for header, path in self.distinct.values() if header.frames]
        return [ALPHA_NOTICE] * any(header.alpha for header in self.distinct) + [
            f"Only the first frame or page is read of files such as {path.name}."
            for path in animated[:1]
        ]

    def rows(self, paths: Sequence[Path]) -> Rows:
        shape = (len(paths), *self.size, self._channels)
        return Rows(shape, self.dtype, lambda rows: np.stack([self._load(paths[r]) for r in rows]))

    def _load(self, path: Path) -> np.ndarray:
        image = fit(decode(path, self.headers[path]), self._channels, self._side)
        if image.shape[:2] != self.size:
            raise BadInput(f"{path} differs in size once it is rotated. Add --image-size N.")
        return in_range_of(self.dtype, image)


class Masks(_Files):
    """The values as stored: a palette's indices, levels of grey, or colours as one number."""

    def __init__(self, masks: dict[Path, Path], images: Images, flags: Flags) -> None:
        super().__init__(masks.values())
        self._size = images.size
        for image, mask in masks.items():
            ours, theirs = self.size_of(mask), images.size_of(image)
            if ours != theirs and not flags.image_size:
                raise BadInput(
                    f"{mask} is {ours[0]}x{ours[1]} and its image is {theirs[0]}x{theirs[1]}. Add "
                    "--image-size N to stretch both to one size."
                )

    @cached_property
    def _coloured(self) -> bool:
        stored = (decode_mask(path, h) for path, h in self.headers.items() if not h.grey)
        return any((values != values[..., :1]).any() for values in stored)

    def rows(self, paths: Sequence[Path]) -> Rows:
        dtype = np.dtype(np.int64) if self._coloured else self.dtype
        return Rows(
            (len(paths), *self._size),
            dtype,
            lambda rows: np.stack([self._load(paths[row]) for row in rows]).astype(dtype),
        )

    def _load(self, path: Path) -> np.ndarray:
        values = (decode if self._coloured else decode_mask)(path, self.headers[path])
        rows, columns = map(nearest, values.shape[:2], self._size)
        values = values[rows][:, columns]
        if not self._coloured:
            return values[..., 0]
        return fit(values, 3, None) @ (1 << 8 * self.dtype.itemsize) ** np.array([2, 1, 0])
