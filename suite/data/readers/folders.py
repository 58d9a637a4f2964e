"""Reads a folder of images, which masks, class folders, a label file or the files' names label."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from suite.data.cells import distinct
from suite.data.images import holds_files
from suite.data.raw import Reading, Rows
from suite.data.readers.label_files import LabelFiles, is_submission
from suite.data.readers.mask_pairs import IMAGE_WORDS, Pairs, find_pairs, names_masks
from suite.data.readers.tree import Folder, unused
from suite.data.splits import HELD_OUT, other_words, split_named, words
from suite.data.table import Part, Table
from suite.errors import BadInput, WrongPart
from suite.text import abridged

_PORTIONS = {"part", "batch", "shard", "chunk", "fold", "folder", *IMAGE_WORDS}
_GAP = r"[ ._-]"
_FORMS = (
    re.compile(rf"(\D*[^\W\d_]){_GAP}*\(?\d[\d ._-]*\)?"),  # cat.12, great_dane_3, cat (4)
    re.compile(rf"\d+{_GAP}+([^\W\d_]\D*)"),  # 12_cat
    re.compile(rf"(\d{{1,3}}){_GAP}\d+"),  # 7_12
    re.compile(rf"([^\W_]+){_GAP}.+"),  # n01440764_18, cat_9f3a
)
#: What cameras and scripts put before a number.
_NO_CLASSES = {"dsc", "dscn", "dscf", "pxl", "screenshot", "scan", "copy", "sample", *IMAGE_WORDS}


def read_folder(tree: Folder, label_files: list[Path], given: bool, reading: Reading) -> list[Part]:
    """`given` says that the user has pointed to a label file, which then comes first."""
    top, task = tree.unwrapped(), reading.flags.task
    given, pairs = given or bool(reading.flags.label), find_pairs(top, task == "segmentation")
    if task == "segmentation" and not pairs:
        raise BadInput(
            f"{tree.path} holds no masks that pair up with its images. Put them in images/ and "
            "masks/ under the same names, or leave out --task."
        )
    by_default = task in (None, "regression") and not given
    if pairs and (task == "segmentation" or (by_default and not pairs.in_classes)):
        tables, folders, used = _with_masks(top, pairs), {}, set[Path]()
    else:
        if pairs:
            top = top.without(pairs.masks).unwrapped()
            reading.note("The masks are left out. Add --task segmentation to train on them.")
        folders = _split_folders(top)
        tables, used = _with_labels(tree.path, folders, label_files, given, reading)
    for table in tables.values():
        used.update(path for files in (table.x, table.y) if files for path in files.whole())
    others, files, _ = unused(tree, used)
    own = {folder.path for folder in folders.values()}
    reading.left_out([f"{f.path.relative_to(tree.path)}/" for f in others if f.path not in own])
    if files:
        names = abridged(path.relative_to(tree.path) for path in files)
        reading.note(f"Skipped, as no image with a {'label' if folders else 'mask'}: {names}.")
    shown = {split: f"the {split} split" for split in tables}
    shown |= {split: f"{folder.name}/" for split, folder in folders.items()}
    return [Part(split, name, partial(tables.get, split)) for split, name in shown.items()]


def _table(folder: Path, labels: dict[Path, str] | dict[Path, Path], by: str) -> Table:
    """From each image to its class or its mask."""
    x, y = (Rows.of(np.array(list(own), object)) for own in (labels, labels.values()))
    if holds_files(y):
        cells = pa.table({"mask": pa.nulls(len(x))})
        return Table(str(folder), cells, x, y, [0], by, task="segmentation")
    return replace(Table.of(str(folder), x, y, "class"), labelled_by=by, task="classification")


def _with_masks(top: Folder, pairs: Pairs) -> dict[str, Table]:
    if "train" not in pairs.splits:
        raise BadInput(f"{top.path} has masks for no training image. Add them, as train_masks/.")
    by = f"masks such as {next(iter(pairs.splits['train'].values())).relative_to(top.path)}"
    return {split: _table(top.path, own, by) for split, own in pairs.splits.items()}


def _with_labels(
    root: Path, folders: dict[str, Folder], paths: list[Path], given: bool, reading: Reading
) -> tuple[dict[str, Table], set[Path]]:
    """Each split that has labels, and the label files that gave them."""
    train = folders["train"].unwrapped()
    if (in_classes := len(train.filled) > 1) and not given:
        # A table inside one class's folder, such as its boxes, cannot label the others.
        inner = {child.path for child in train.filled}
        paths = [path for path in paths if inner.isdisjoint(path.parents)]
    files, tables = LabelFiles(root, paths, folders, reading), dict[str, Table | None]()
    if (given or not in_classes or _are_portions(train)) and (table := files.table("train")):
        tables["train"], labels = table, table.cells[0]
        plain = len(table.names) == 1 and not pa.types.is_nested(labels.type)
        known = {*distinct(labels)[0].to_pylist()} if plain else set()
    elif in_classes:
        _check_classes(train, reading)
        classes = _by_folders(train)
        tables["train"], known = _table(root, classes, "its folders"), {*classes.values()}
        for path in [] if given else filter(files.index.is_listed_in, files.naming("train")):
            reading.note(f"To use {path.name} instead of the class folders, add --label COLUMN.")
    else:
        classes = _by_names(train.pictures)
        splits = {p: (len(folders) == 1 and _split_of_file(p)) or "train" for p in classes}
        if "train" not in splits.values():
            raise _nothing_labels(train, paths)
        known, by = {*classes.values()}, "its files' names"
        reading.note(f"Classes are taken from the files' names, as in {next(iter(classes)).name}.")
        for split in sorted({*splits.values()}):
            own = {path: name for path, name in classes.items() if splits[path] == split}
            tables[split] = _table(root, own, by)
    by_file = bool(files.used)
    for split in (split for split in HELD_OUT if split not in tables):
        folder = folders.get(split)
        classes = _held_out_classes(folder, known) if folder and known else {}
        if by_file or (folder and not classes):
            tables[split] = files.table(split, known)
        if not tables.get(split) and folder and known:
            classes = classes or _by_names(folder.all_pictures(), known)
            tables[split] = _table(folder.path, classes, "") if classes else None
    return {split: table for split, table in tables.items() if table}, files.used


def _nothing_labels(folder: Folder, label_files: list[Path]) -> BadInput:
    if beside := [
        path.name for path in label_files if path.suffix != ".txt" and not is_submission(path)
    ]:
        return BadInput(
            f"Nothing labels the images in {folder.path}: no row of {abridged(beside)} has both "
            f"the name of one, such as {folder.all_pictures()[0].name}, and a label. Give the "
            "table a column for each."
        )
    return WrongPart(
        f"Nothing labels the images in {folder.path}, so they are a single class. Sort them into "
        "a folder for each class, name them like cat.1.jpg, or add a CSV file of their names and "
        "labels or masks of the same names. If those lie further up, give --data the folder that "
        "holds both."
    )


def _class_folders(folder: Folder) -> list[Folder]:
    """Without a second copy of them all, which some archives hold beside the first."""
    names = {child.name for child in folder.filled}

    def is_copy(child: Folder) -> bool:
        inner = child.unwrapped().filled
        return len(inner) == len(names) - 1 > 1 and {child.name, *(c.name for c in inner)} == names

    return [child for child in folder.filled if not is_copy(child)]


def _by_folders(folder: Folder) -> dict[Path, str]:
    return {path: child.name for child in _class_folders(folder) for path in child.all_pictures()}


def _held_out_classes(folder: Folder, classes: Collection[str]) -> dict[Path, str]:
    """Unlike training, a test split can do with one class."""
    numbers = {name.lstrip("0") for name in classes if name.isdigit()}
    classes = {*classes, *(f.name for f in folder.walk() if f.name.lstrip("0") in numbers)}
    folder = folder.unwrapped(classes)
    names = [child.name for child in folder.filled]
    found = any(name in classes for name in names) or (len(names) > 1 and not _are_portions(folder))
    return _by_folders(folder) if found else {}


def _are_portions(folder: Folder) -> bool:
    """Whether its folders only divide the images, as images_part_1 and images_part_2 do."""
    stems = {re.sub(r"\d+", "", child.name) for child in folder.filled}
    return len(stems) == 1 and bool(_PORTIONS.intersection(words(stems.pop())))


def _refuse_unpaired(folder: Folder) -> None:
    """Folders of images and masks, as opposed to classes such as mask and normal_images."""
    names = [child.name for child in folder.filled]
    masks = [name for name in names if names_masks(name)]
    images = [name for name in names if name not in masks and IMAGE_WORDS & {*words(name)}]
    sure = any({*words(name)} <= IMAGE_WORDS for name in images) or "mask" not in words(str(masks))
    if masks and images and len(masks + images) == len(names) and sure:
        raise BadInput(
            f"The files in {folder.path / masks[0]} do not pair up with those in {images[0]}/. "
            "Give each image one mask of the same name, or rename the folders if they are classes."
        )


def _check_classes(folder: Folder, reading: Reading) -> None:
    """Asks about class folders that may be something else."""
    children = _class_folders(folder)
    _refuse_unpaired(folder)
    _refuse_unpaired(children[0])
    inner = [{each.name for each in child.unwrapped().filled} for child in children]
    deep = [own for own, child in zip(inner, children, strict=True) if own and not child.pictures]
    alike = any(len(one & other) > 1 for one, other in itertools.combinations(deep[:4], 2))
    like_splits = len(children) < 5 and (
        alike or (not all(inner) and any(len(d) > 1 for d in deep))
    )
    if (like_splits or _are_portions(folder)) and not reading.flags.task:
        raise BadInput(
            f"{folder.path} has the folders {abridged((child.name for child in children), 4)}, "
            "which may be no classes. If they are splits, rename them to train and test. If they "
            "only divide the images, add a CSV file of names and labels. If they are classes, add "
            "--task classification."
        )
    for child in children:
        if split_named(child.name) and not other_words(child.name):
            reading.note(f"{child.name}/ is taken as a class, not as a split.")


def _by_names(paths: Sequence[Path], known: Collection[str] = ()) -> dict[Path, str]:
    """Empty unless nearly all names have one form. `known` are the training split's classes."""
    for form in _FORMS:
        matches = ((path, form.fullmatch(_without_split(path.stem))) for path in paths)
        found = {path: match[1] for path, match in matches if match}
        names = {name for name in set(found.values()) if _is_class(name)}
        labelled = {path: name for path, name in found.items() if name in names}
        if len(labelled) < 0.9 * len(paths):
            continue
        if names.intersection(known) if known else 2 <= len(names) <= len(labelled) / 2:
            return labelled
    return {}


def _split_of_file(path: Path) -> str | None:
    """For train_cat_1.jpg. A name like train_1.jpg gives a class, if anything."""
    return split_named(path.stem.split("_")[0]) if _without_split(path.stem) != path.stem else None


def _without_split(stem: str) -> str:
    return re.sub(r"(?i)^(train|test|val|valid)_(?=[^_]+_\d)", "", stem)


def _is_class(name: str) -> bool:
    if name.isdigit():
        return len(name) <= 3  # A longer number is a date or an id.
    # "train" is a class beside "bus". Beside "test" it is the only one, which is too few.
    held_out = split_named(name) not in (None, "train")
    own = other_words(name) if held_out else words(name)
    return not _NO_CLASSES.issuperset(word for word in own if not word.isdigit())


def _split_folders(folder: Folder) -> dict[str, Folder]:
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
            f"({abridged(each.name for each in (best, *rivals))}). Put the training images in one "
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
