"""Pairs images with their masks, by the names of folders and files."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from suite.data.images import decode, read_header
from suite.data.readers.tree import Folder
from suite.data.splits import other_words, split_named, split_of_path, words

IMAGE_WORDS = {
    *("image", "images", "img", "imgs", "picture", "pictures", "photo", "photos", "pic", "pics"),
    *("frame", "frames", "input", "inputs", "original", "originals", "rgb", "sat"),
    *("jpeg", "jpg", "png"),
}
_SURE_WORDS = {
    *("masks", "labels", "annotation", "annotations", "annot", "segmentation", "segmentations"),
    *("groundtruth", "trimap", "trimaps"),
}
#: The further ones can be part of a class's name too.
_MASK_WORDS = {*_SURE_WORDS, "mask", "label", "ann", "gt", "truth"}
_NO_MEANING = {"class", "ground", *IMAGE_WORDS, *_MASK_WORDS}
_MOST_VALUES = 64


def _at_an_end(names: set[str]) -> re.Pattern[str]:
    choice = "|".join(sorted(names, key=len, reverse=True))
    return re.compile(rf"^({choice})(?![a-z])|(?<![a-z])({choice})$")


_MASK_MARK, _MARKS = _at_an_end(_MASK_WORDS | {"seg"}), _at_an_end(_NO_MEANING | {"seg"})


@dataclass(frozen=True, slots=True)
class _File:
    path: Path
    split: str | None
    #: What its folders' names say besides the split and whether they hold images or masks.
    place: tuple[str, ...]
    stem: str
    #: One of its folders is named for images, or for masks.
    among_images: bool
    among_masks: bool
    #: That of the masks has a name which no class would have.
    sure: bool

    @property
    def is_mask(self) -> bool:
        marked = not self.among_images and _MASK_MARK.search(self.path.stem.lower())
        return self.among_masks or bool(marked)


@dataclass(frozen=True)
class Pairs:
    #: For each split, each image's mask.
    splits: dict[str, dict[Path, Path]]
    #: With those that have no image.
    masks: set[Path]
    #: The images lie in folders that may well be classes.
    in_classes: bool


def names_masks(name: str) -> bool:
    return bool(_MASK_WORDS.intersection(words(name)))


def find_pairs(folder: Folder, wanted: bool) -> Pairs | None:
    """`wanted` says that the user asked for segmentation, so that no class is called mask."""
    files = _files(folder)
    masks = [file for file in files if file.is_mask]
    images = [file for file in files if not file.is_mask]
    in_place = _paired(images, masks, by_place=True)
    pairs = in_place or _paired(images, masks, by_place=False)
    if not pairs or not (wanted or _are_masks(pairs, bool(in_place), images)):
        return None
    splits: dict[str, dict[Path, Path]] = {}
    for image, mask in pairs:
        splits.setdefault(image.split or mask.split or "train", {})[image.path] = mask.path
    places = {image.place for image, _ in pairs if not image.among_images}
    return Pairs(splits, {mask.path for mask in masks}, len(places) > 1)


def _are_masks(pairs: list[tuple[_File, _File]], in_place: bool, images: list[_File]) -> bool:
    """As opposed to a class such as mask, whose files are numbered like those of another."""
    image, mask = pairs[0]
    if in_place and (mask.sure or image.among_images or not mask.among_masks):
        return True
    alone = {each.place for each in images} == {each.place for each, _ in pairs}
    named = mask.sure or not mask.among_masks or (in_place and alone)
    return named and all(_is_flat(each.path) for _, each in pairs[:3])


def _files(top: Folder) -> list[_File]:
    files = []
    for folder in top.walk():
        names = folder.path.relative_to(top.path).parts
        split, place = split_of_path(names), tuple(filter(None, map(_meaning, names)))
        masks = any(map(names_masks, names))
        images = any(IMAGE_WORDS.intersection(words(name)) for name in names)
        sure = any(
            _SURE_WORDS.intersection(words(name)) or split_named(name)
            for name in filter(names_masks, names)
        )
        for path in folder.pictures:
            stem = re.sub(r"[\W_]+", " ", _MARKS.sub("", path.stem.lower())).strip()
            files.append(_File(path, split, place, stem, images, masks, sure))
    return files


def _meaning(name: str) -> str:
    if not split_named(name) and not _NO_MEANING.intersection(words(name)):
        return name
    return " ".join(w for w in other_words(name) if w not in _NO_MEANING and not w.isdigit())


def _paired(images: list[_File], masks: list[_File], by_place: bool) -> list[tuple[_File, _File]]:
    """Empty unless half of the masks, or of the images, have exactly one partner."""
    by_split = any(file.split for file in images) and any(file.split for file in masks)

    def single(files: list[_File]) -> dict[object, _File]:
        # A last word that all share, as in 12_L, is a mark like "mask".
        last = {file.stem.rpartition(" ")[2] for file in files}
        mark = f" {last.pop()}" if len(last) == 1 < len(files) else ""
        keys = [
            (by_split and f.split, by_place and f.place, f.stem.removesuffix(mark)) for f in files
        ]
        counts = Counter(keys)
        return {key: file for key, file in zip(keys, files, strict=True) if counts[key] == 1}

    partners = single(masks)
    if not partners:
        return []
    pairs = [(image, partners[key]) for key, image in single(images).items() if key in partners]
    return pairs if 2 * len(pairs) >= min(len(masks), len(images)) else []


def _is_flat(path: Path) -> bool:
    """Whether it has few values, as a mask has and a photo of a masked face has not."""
    return len(np.unique(decode(path, read_header(path), indices=True))) <= _MOST_VALUES
