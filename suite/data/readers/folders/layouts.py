"""Decides what labels a folder's images: masks, class folders, a label file or the files' names."""

from pathlib import Path

from suite.data.raw import Flags
from suite.data.readers.folders import classes
from suite.data.readers.folders.file_names import by_file_names, split_of_file
from suite.data.readers.folders.label_files import LabelFiles
from suite.data.readers.folders.listing import Labelled, Listing
from suite.data.readers.folders.mask_pairs import Pairs, find_pairs
from suite.data.readers.folders.splits import find_splits
from suite.data.readers.folders.tree import Folder
from suite.data.readers.names import HELD_OUT, listed
from suite.errors import BadInput


def list_images(
    tree: Folder, tables: list[Path], tables_first: bool, flags: Flags, scratch: Path
) -> Listing:
    """`tables` are the files that may hold labels. They come first if the user pointed to them."""
    listing, top = Listing(), tree.unwrapped()
    if pairs := find_pairs(top, flags.task == "segmentation"):
        by_default = not pairs.in_classes and not tables_first
        if flags.task == "segmentation" or (by_default and flags.task in (None, "regression")):
            return _with_masks(top, pairs)
        top = top.without(pairs.masks).unwrapped()
        listing.notices.append("The masks are left out. Add --task segmentation to train on them.")
    elif flags.task == "segmentation":
        raise BadInput(
            f"{tree.path} holds no masks that pair up with its images. Put them in images/ and "
            "masks/ under the same names, or leave out --task."
        )
    splits = find_splits(top)
    train = splits["train"].unwrapped()
    in_classes = len(train.filled) > 1
    if in_classes and not tables_first:
        # A table inside one class's folder, such as its boxes, cannot label the others.
        own = {child.path for child in train.filled}
        tables = [path for path in tables if own.isdisjoint(path.parents)]
    files = LabelFiles(tree.path, tables, splits, flags, scratch)
    if not in_classes or tables_first or classes.are_portions(train):
        listing.train = files.label("train", (), listing)
    if not listing.train and in_classes:
        listing.train, listing.task = classes.by_class_folders(train), "classification"
        listing.notices += classes.check_classes(train)
        if not tables_first and (path := next(files.naming("train"), None)):
            listing.notices.append(
                f"The folders are taken as classes. To use {path.name} instead, add --label COLUMN."
            )
    if not listing.train:
        _by_names(train, tables, listing, alone=len(splits) == 1)
    for split in HELD_OUT:
        if not listing.test:
            listing.test = _held_out(split, splits.get(split), files, listing)
    return listing


def _with_masks(top: Folder, pairs: Pairs) -> Listing:
    if "train" not in pairs.splits:
        raise BadInput(f"{top.path} has masks for no training image. Add them, as train_masks/.")
    test = next((pairs.splits[split] for split in HELD_OUT if split in pairs.splits), {})
    image, mask = (p.relative_to(top.path) for p in next(iter(pairs.splits["train"].items())))
    notice = f"Images are paired with masks by their names, as {image} is with {mask}."
    return Listing({**pairs.splits["train"]}, {**test}, "segmentation", notices=[notice])


def _by_names(folder: Folder, tables: list[Path], listing: Listing, alone: bool) -> None:
    """`alone` says that the other splits have no folders, so the names may give them."""
    labelled = by_file_names(folder.pictures)
    splits: dict[str, Labelled] = {}
    for path, label in labelled.items():
        splits.setdefault((alone and split_of_file(path)) or "train", {})[path] = label
    beside = [path.name for path in tables if path.suffix.lower() != ".txt"]
    if "train" not in splits and beside:
        raise BadInput(
            f"Nothing labels the images in {folder.path}: no row of {listed(beside)} has both the "
            f"name of one, such as {folder.all_pictures()[0].name}, and a label. Give the table a "
            "column for each."
        )
    if "train" not in splits:
        raise BadInput(
            f"Nothing labels the images in {folder.path}, so they are a single class. Sort them "
            "into a folder for each class, name them like cat.1.jpg, or add a CSV file of their "
            "names and labels or masks of the same names. If those lie further up, give --data "
            "the folder that holds both."
        )
    listing.train, listing.task = splits["train"], "classification"
    listing.test = splits.get("test") or splits.get("val") or {}
    path, label = next(iter(labelled.items()))
    listing.notices.append(f"The classes are taken from the files' names: {path.name} is {label}.")


def _held_out(split: str, folder: Folder | None, files: LabelFiles, listing: Listing) -> Labelled:
    known = {label for label in listing.train.values() if isinstance(label, str)}
    in_folders = classes.held_out_classes(folder, known) if folder and known else {}
    if in_folders and not listing.label_files:
        return in_folders
    try:
        if (folder or listing.label_files) and (found := files.label(split, known, listing)):
            return found
    except BadInput as error:
        if listing.label_files:
            raise
        listing.notices.append(str(error))  # Training has its classes without any table.
    if not folder:
        return {}
    found = in_folders or (by_file_names(folder.all_pictures(), known) if known else {})
    if not found:
        listing.unlabelled.append(folder.path)
    elif not in_folders:
        listing.notices.append(f"The classes in {folder.name}/ are taken from the files' names.")
    return found
