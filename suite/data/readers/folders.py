"""Image folders: `class/file`, with or without split folders above."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from suite.data.pixels import ALPHA_NOTICE, fit
from suite.data.raw import Flags, Raw, Rows, Split, entries, is_clutter
from suite.data.readers.pictures import Header, decode, read_header
from suite.data.readers.streams import split_named
from suite.errors import BadInput

_RANGES = {"uint8": 255, "uint16": 65535, "float32": 1}
Labelled = list[tuple[Path, str]]


@dataclass
class Listing:
    folder: Path
    train: Labelled
    test: Labelled = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)


def list_images(folder: Path) -> Listing:
    listing = Listing(folder, [])
    splits = {split_named(path.name): path for path in entries(folder) if path.is_dir()}
    # Without a training folder, "test" or "valid" is the name of a class. So is "train" among
    # vehicles, where it holds files and no folders.
    if "train" in splits and any(path.is_dir() for path in entries(splits["train"])):
        listing.train = _classes(splits["train"], listing)
        for name in ("test", "val"):
            if name in splits and not listing.test:
                listing.test = _classes(splits[name], listing, loose_files_skipped=False)
                if not listing.test:
                    listing.notices.append(
                        f"{splits[name].name}/ has no class folders, so it is not used."
                    )
    else:
        listing.train = _classes(folder, listing)
    return listing


def _classes(folder: Path, listing: Listing, loose_files_skipped: bool = True) -> Labelled:
    found: Labelled = []
    for entry in entries(folder):
        if not entry.is_dir():
            listing.skipped += [entry] * loose_files_skipped
            continue
        before = len(found)
        for parent, folders, names in os.walk(entry):
            folders[:] = sorted(name for name in folders if not is_clutter(Path(name)))
            paths = (Path(parent, name) for name in sorted(names))
            found += [(path, entry.name) for path in paths if not is_clutter(path)]
        listing.skipped += [entry] * (len(found) == before)
    return found


def read_folders(listing: Listing, flags: Flags) -> Raw:
    # Equal headers share one object, which keeps a million files small in memory.
    distinct: dict[Header, tuple[Header, Path]] = {}
    headers: dict[Path, Header] = {}
    for path, _ in listing.train + listing.test:
        if path.is_file() and (header := read_header(path)):
            headers[path] = distinct.setdefault(header, (header, path))[0]
        else:
            listing.skipped.append(path)
    if not any(path in headers for path, _ in listing.train):
        raise BadInput(
            f"{listing.folder} holds no images in class folders, IDX files, arrays or tables. "
            "Arrange images as CLASS/FILE, or give --data the file itself."
        )
    sizes = {(header.height, header.width): path for header, path in distinct.values()}
    if len(sizes) > 1 and not flags.image_size:
        examples = [f"{path} is {h}x{w}" for (h, w), path in list(sizes.items())[:2]]
        raise BadInput(f"The images differ in size: {', '.join(examples)}. Add --image-size N.")
    size = (flags.image_size, flags.image_size) if flags.image_size else next(iter(sizes))
    channels = flags.channels or (1 if all(header.grey for header in distinct) else 3)
    dtype = np.result_type(*(header.dtype for header in distinct))
    as_they_are = set(sizes) == {size} and all(
        header.plain and header.grey == (channels == 1) for header in distinct
    )

    def load(path: Path) -> np.ndarray:
        image = fit(decode(path, headers[path]), channels, flags.image_size)
        if image.shape[:2] != size:
            raise BadInput(f"{path} differs in size once it is rotated. Add --image-size N.")
        if image.dtype == dtype:
            return image
        return (image * (_RANGES[dtype.name] / _RANGES[image.dtype.name])).astype(dtype)

    def split(labelled: Labelled) -> Split | None:
        paths = [path for path, _ in labelled if path in headers]
        if not paths:
            return None
        x = Rows(
            (len(paths), *size, channels),
            dtype,
            lambda rows: np.stack([load(paths[r]) for r in rows]),
        )
        y = np.array([label for path, label in labelled if path in headers])
        return Split(str(listing.folder), x, y, paths if as_they_are else None)

    notices = listing.notices + [ALPHA_NOTICE] * any(header.alpha for header in distinct)
    if listing.skipped:
        names = [str(path.relative_to(listing.folder)) for path in listing.skipped]
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        notices.append(f"Skipped, as no image of a class: {', '.join(names[:3])}{more}.")
    train = split(listing.train)
    assert train is not None
    return Raw(train, split(listing.test), notices, fitted=True)
