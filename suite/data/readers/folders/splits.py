"""Tells the folders of splits from those of classes, which can also be called train or test."""

from dataclasses import replace

from suite.data.readers.folders.mask_pairs import IMAGE_WORDS, names_masks
from suite.data.readers.folders.tree import Folder
from suite.data.readers.names import HELD_OUT, listed, other_words, split_named, words
from suite.errors import BadInput


def find_splits(folder: Folder) -> dict[str, Folder]:
    """The folder of each of train, test and val that there is. Without any, all is training."""
    named = _by_split(folder)
    if "train" not in named:
        _refuse_without_training(folder, named)
    if "train" not in named or not _are_splits(folder, named):
        return _inside_classes(folder) or {"train": folder}
    best, *others = named["train"]
    if rivals := [each for each in others if _oddness(each) == _oddness(best)]:
        raise BadInput(
            f"{folder.path} holds several training folders "
            f"({listed(each.name for each in (best, *rivals))}). Put the training images in one "
            "folder called train, with a folder for each class in it."
        )
    return {split: named[split][0] for split in ("train", *HELD_OUT) if split in named}


def _by_split(folder: Folder) -> dict[str, list[Folder]]:
    """With the plainest name first. A split's masks are no split."""
    named: dict[str, list[Folder]] = {}
    for child in sorted(folder.filled, key=_oddness):
        if split := split_named(child.name):
            named.setdefault("other" if names_masks(child.name) else split, []).append(child)
    both = [child for child in named.get("val", ()) if "train" in words(child.name)]
    if both and "train" not in named:
        named["train"], named["val"] = both, [c for c in named["val"] if c not in both]
    return {split: own for split, own in named.items() if own}


def _rest(folder: Folder) -> tuple[str, ...]:
    return tuple(w for w in other_words(folder.name) if w not in IMAGE_WORDS and not w.isdigit())


def _oddness(folder: Folder) -> tuple[int, int]:
    return len(_rest(folder)), len(words(folder.name))


def _are_splits(folder: Folder, named: dict[str, list[Folder]]) -> bool:
    """As opposed to classes such as train, bus and test_tube."""
    train = named["train"][0]
    if len(train.unwrapped().filled) > 1:
        return True
    partners = [each for split, own in named.items() if split != "train" for each in own]
    plain = [each for each in partners if _rest(each) == _rest(train) or names_masks(each.name)]
    # Among many folders, one called extra or unlabelled is a class.
    if any(split_named(each.name) != "other" or len(folder.filled) <= 3 for each in plain):
        return True
    return bool(partners) and len(partners) + len(named["train"]) == len(folder.filled)


def _refuse_without_training(folder: Folder, named: dict[str, list[Folder]]) -> None:
    """A single folder of images that is called valid or test can be a class."""
    held_out = [each for split in HELD_OUT for each in named.get(split, ()) if not _rest(each)]
    classes = [{each.name for each in child.unwrapped().filled} for child in folder.filled]
    alike = len(classes) > 1 and len(set.intersection(*classes)) > 1
    if (len(named) > 1 and len(held_out) > 1) or (held_out and alike):
        raise BadInput(
            f"{folder.path} has {held_out[0].name}/ but no folder for training. Rename the one "
            "to train on to train."
        )


def _inside_classes(folder: Folder) -> dict[str, Folder]:
    """For CLASS/train/FILE. Each split is put together as if it were train/CLASS/FILE."""
    classes = [(child, _by_split(child)) for child in folder.filled]
    if not classes or not all("train" in own and _are_splits(c, own) for c, own in classes):
        return {}
    splits = {}
    for split in ("train", *HELD_OUT):
        if found := [replace(own[split][0], name=c.name) for c, own in classes if split in own]:
            splits[split] = Folder(folder.path, split, [], [], found)
    return splits
