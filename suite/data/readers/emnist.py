"""EMNIST, whose authors store every image with its rows and columns swapped."""

from dataclasses import replace

from suite.data.raw import Raw, Split

#: The one of its six sets that is read from a folder of several.
USUAL_SET = "emnist-balanced"


def is_emnist(name: str) -> bool:
    sets = ("balanced", "byclass", "bymerge", "digits", "letters", "mnist")
    return name.lower().replace("_", "-").startswith(tuple(f"emnist-{each}" for each in sets))


def upright(raw: Raw) -> Raw:
    if raw.train.x.shape[1:] not in ((784,), (28, 28), (28, 28, 1)):
        return raw

    def turned(split: Split) -> Split:
        x = split.x.mapped(lambda c: c.reshape(-1, 28, 28).swapaxes(1, 2).reshape(c.shape))
        return replace(split, x=x)

    notice = "EMNIST stores its images on their side. They are turned upright."
    test = raw.test and turned(raw.test)
    return replace(raw, train=turned(raw.train), test=test, notices=[*raw.notices, notice])
