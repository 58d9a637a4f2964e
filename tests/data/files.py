"""Writes data the ways that people have it, and reads it back through the one preparation."""

import struct
import zlib

import numpy as np
import pandas as pd
from PIL import Image

from suite.data.prepare import prepare
from suite.data.raw import Flags


def read(source, **flags):
    return prepare(source, Flags(**flags)).dataset


def rows(data, split="train"):
    pairs = zip(data.array(f"raw_{split}"), data.array(f"y_{split}"), strict=True)
    return sorted((data.classes[label], sample.tobytes()) for sample, label in pairs)


def expected(x, y):
    return sorted((str(label), sample.tobytes()) for sample, label in zip(x, y, strict=True))


def idx(array):
    return (
        struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
        + array.astype("u1").tobytes()
    )


def write_idx(folder, x, y, prefix="train", pack=lambda content: content, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(x)))
    (folder / f"{prefix}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(y)))
    return folder


def write_pictures(folder, x, y):
    for row, (image, label) in enumerate(zip(x, y, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{row}.png")
    return folder


def pixel_frame(x, y):
    pixels = pd.DataFrame(x.reshape(len(x), -1)).add_prefix("pixel")
    return pd.concat([pd.Series(y, name="label"), pixels], axis=1)


def png(width, height, depth, colour, lines):
    """For what Pillow cannot write: 16-bit colour, and headers that lie."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBB3x", width, height, depth, colour)
    body = zlib.compress(b"".join(b"\0" + line for line in lines))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    )


def shade(level, side=6):
    """A picture that can be told from the others by any of its pixels."""
    return np.full((side, side, 3), level, np.uint8)


def write_files(folder, contents):
    """From each path to a text, an array, or the level of a `shade`."""
    for name, content in contents.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            Image.fromarray(shade(content) if isinstance(content, int) else content).save(path)
    return folder


def levels(data, split="train"):
    """From the level of each `shade` to its class."""
    pairs = zip(data.array(f"raw_{split}"), data.array(f"y_{split}"), strict=True)
    return {int(sample.flat[0]): data.classes[label] for sample, label in pairs}


def said(data):
    return " ".join(data.notices)
