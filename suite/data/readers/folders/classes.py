"""Classes that are the names of folders."""

import re
from collections.abc import Collection

from suite.data.readers.folders.listing import Labelled
from suite.data.readers.folders.mask_pairs import IMAGE_WORDS, names_masks
from suite.data.readers.folders.tree import Folder
from suite.data.readers.names import listed, other_words, split_named, words
from suite.errors import BadInput

_PORTIONS = {"part", "batch", "shard", "chunk", "fold", "folder", *IMAGE_WORDS}


def class_folders(folder: Folder) -> list[Folder]:
    """Without a second copy of them all, which some archives hold beside the first."""
    names = {child.name for child in folder.filled}

    def is_copy(child: Folder) -> bool:
        inner = child.unwrapped().filled
        return len(inner) == len(names) - 1 > 1 and {child.name, *(c.name for c in inner)} == names

    return [child for child in folder.filled if not is_copy(child)]


def by_class_folders(folder: Folder) -> Labelled:
    return {path: child.name for child in class_folders(folder) for path in child.all_pictures()}


def held_out_classes(folder: Folder, classes: Collection[str]) -> Labelled:
    """Unlike training, a test split can do with one class."""
    numbers = {name.lstrip("0") for name in classes if name.isdigit()}
    alike = [f.name for f in folder.walk() if f.name.isdigit() and f.name.lstrip("0") in numbers]
    classes = {*classes, *alike}
    folder = folder.unwrapped(classes)
    names = [child.name for child in folder.filled]
    found = any(name in classes for name in names) or (len(names) > 1 and not are_portions(folder))
    return by_class_folders(folder) if found else {}


def are_portions(folder: Folder) -> bool:
    """Whether its folders only divide the images, as images_part_1 and images_part_2 do."""
    stems = {re.sub(r"\d+", "", child.name) for child in folder.filled}
    return len(stems) == 1 and bool(_PORTIONS.intersection(words(stems.pop())))


def check_classes(folder: Folder) -> list[str]:
    """Notices about class folders that may be something else."""
    children = class_folders(folder)
    names = [child.name for child in children]
    _refuse_unpaired(folder)
    _refuse_unpaired(children[0])
    inner = {frozenset(each.name for each in child.unwrapped().filled) for child in children}
    if len(inner) == 1 and len(shared := inner.pop()) > 1:
        return [
            f"{listed(names)} are taken as classes, though each holds the folders "
            f"{listed(sorted(shared))}. If they are splits, rename them to train and test."
        ]
    if are_portions(folder):
        return [
            f"{listed(names)} are taken as classes. If they only divide the images, add a CSV "
            "file of names and labels."
        ]
    return [
        f"{name}/ is taken as a class, not as a split."
        for name in names
        if split_named(name) and not other_words(name)
    ]


def _refuse_unpaired(folder: Folder) -> None:
    """Folders of images and masks, as opposed to classes such as mask and normal_images."""
    names = [child.name for child in folder.filled]
    masks = [name for name in names if names_masks(name)]
    images = [name for name in names if not names_masks(name) and IMAGE_WORDS & {*words(name)}]
    if not masks or not images or len(masks) + len(images) < len(names):
        return
    plain = any(IMAGE_WORDS.issuperset(words(name)) for name in images)
    if plain or not any("mask" in words(name) for name in masks):
        raise BadInput(
            f"The files in {folder.path / masks[0]} do not pair up with those in {images[0]}/. "
            "Give each image one mask of the same name, or rename the folders if they are classes."
        )
