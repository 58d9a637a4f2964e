"""The `Source` of each format, once its files are known."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from suite.data.raw import Flags, Raw
from suite.data.readers import cifar, emnist, idx
from suite.data.readers.array_files import read_array_files
from suite.data.readers.folders.label_files import possible_label_files
from suite.data.readers.folders.reading import read_folder
from suite.data.readers.folders.tree import Folder, scan
from suite.data.readers.names import split_named
from suite.data.readers.source import Source


def of_pictures(tree: Folder, tables: list[Path], given: bool = False) -> Source:
    # What lies loose beside folders of images is no sample, such as an earlier --plot.
    loose = tree.pictures * (len(tree.filled) > 1 or tree.count > 2 * len(tree.pictures))
    others = [path for folder in tree.walk() for path in folder.others]
    return Source(
        "",
        tree.all_pictures() + others,
        partial(read_folder, tree, tables, given),
        skipped=[*loose, *set(others).difference(tables)],
    )


def of_label_file(path: Path) -> Source:
    """For a table that lists the image files beside or below it."""
    tree = scan(path.parent)
    held_out = [p for p in possible_label_files(tree) if split_named(p.name) in ("test", "val")]
    images = of_pictures(tree, [path, *held_out * (split_named(path.name) == "train")], given=True)
    images = images.noting([f"{path.name} labels images. To read it alone, add --inputs table."])

    def read(flags: Flags, scratch: Path) -> Raw:
        table = flags.inputs not in (None, "images")
        return (of_tables([path], []) if table else images).read(flags, scratch)

    return replace(images, read=read)


def of_cifar(batches: list[Path]) -> Source:
    return Source("", batches, lambda flags, scratch: cifar.read_cifar(batches, flags.label))


def of_idx(paths: list[Path], chosen: Path | None = None) -> Source:
    paths, notices = idx.one_set(paths, chosen)
    found = Source("", paths, lambda flags, scratch: idx.read_idx(paths, scratch))
    return _upright(found).noting(notices)


def of_arrays(paths: list[Path]) -> Source:
    found = Source("", paths, partial(read_array_files, paths))
    return _upright(found) if paths[0].suffix.lower() == ".mat" else found


def of_tables(train: list[Path], test: list[Path]) -> Source:
    def read(flags: Flags, scratch: Path) -> Raw:
        # pandas takes longer to import than most sources take to read.
        from suite.data.readers.table_files import read_table_files

        return read_table_files(train, test, flags, scratch)

    found = Source("", train + test, read)
    return _upright(found) if ".csv" in train[0].name.lower() else found


def _upright(found: Source) -> Source:
    """For the formats in which EMNIST is handed out as its authors stored it."""
    return found.changed(emnist.upright) if emnist.is_emnist(found.files[0].name) else found
