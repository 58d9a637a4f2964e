"""Reads a folder of images, and names every file in it that is not used."""

from pathlib import Path

import numpy as np

from suite.data.raw import Flags, Raw, Split
from suite.data.readers.folders.layouts import list_images
from suite.data.readers.folders.listing import Labelled, Listing
from suite.data.readers.folders.loading import Images, Masks
from suite.data.readers.folders.tree import Folder, unused
from suite.data.readers.names import left_out, listed


def read_folder(tree: Folder, tables: list[Path], given: bool, flags: Flags, scratch: Path) -> Raw:
    """`tables` are the files that may hold labels. `given` says that --data named one."""
    listing = list_images(tree, tables, given or bool(flags.label), flags, scratch)
    labels = listing.train | listing.test
    images = Images(labels, flags)
    pairs = {image: mask for image, mask in labels.items() if isinstance(mask, Path)}
    masks = Masks(pairs, images, flags) if pairs else None

    def split(labelled: Labelled) -> Split:
        paths, values = list(labelled), list(labelled.values())
        y = (
            masks.rows([pairs[path] for path in paths])
            if masks
            else np.array(values, float if listing.column_names else object)
        )
        files = [(path, images.headers[path].plain) for path in paths]
        return Split(str(tree.path), images.rows(paths), y, files)

    used = {*labels, *pairs.values(), *listing.label_files}
    return Raw(
        split(listing.train),
        split(listing.test) if listing.test else None,
        listing.notices + images.notices() + _unused(tree, used, listing),
        listing.column_names,
        fitted=True,
        task=listing.task,
        inputs="images",
    )


def _unused(tree: Folder, used: set[Path], listing: Listing) -> list[str]:
    folders, files, _ = unused(tree, used)
    notices = [f"{path.name}/ has no labels, so it is not used." for path in listing.unlabelled]
    paths = [folder.path for folder in folders if folder.path not in listing.unlabelled]
    notices += left_out([f"{path.relative_to(tree.path)}/" for path in paths])
    if files:
        kind = "with a mask" if listing.task == "segmentation" else "of a class"
        names = listed(path.relative_to(tree.path) for path in files)
        notices.append(f"Skipped, as no image {kind if listing.task else 'with a label'}: {names}.")
    return notices
