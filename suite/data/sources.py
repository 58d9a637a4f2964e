"""Recognises what `--data` points at, by content."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from suite.data import named
from suite.data.raw import Flags, Raw, entries
from suite.data.readers import archives, cifar, data_files, emnist, idx
from suite.data.readers.archived import archived
from suite.data.readers.array_files import holds_arrays, read_array_files
from suite.data.readers.folders import presence
from suite.data.readers.folders.label_files import possible_label_files
from suite.data.readers.folders.mentions import Index
from suite.data.readers.folders.reading import read_folder
from suite.data.readers.folders.tree import Folder, scan
from suite.data.readers.names import left_out, split_named
from suite.data.readers.source import Source
from suite.data.readers.streams import head, refuse_web_page
from suite.data.synthetic import synthetic
from suite.errors import BadInput
from suite.storage import user_path


def locate(source: str) -> Source:
    if noise := synthetic(source):
        return Source(noise.name, (), noise.read)
    path = user_path(source)
    if not path.exists() and (known := named.find(source)):
        found = _folder(named.fetch(known))
        return replace(found, name=known.title, class_names=known.classes)
    if not source or not path.exists():
        raise BadInput(
            f"{source or 'An empty path'} does not exist. Give --data a file, a folder or one of: "
            f"{', '.join(named.DATASETS)}, synthetic:HxWxC:CLASSES."
        )
    try:
        found = _folder(path) if path.is_dir() else _file(path)
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None
    return replace(found, name=found.name or path.resolve().name)


def _file(path: Path, packed: bool = False) -> Source:
    """`packed` says that it came out of an archive."""
    start = head(path) if path.is_file() else b""
    refuse_web_page(path, start)
    if not start:
        raise BadInput(f"{path} is empty or is no regular file. Download or export it again.")
    if idx.is_idx(start):
        return _idx(idx.idx_files(entries(path.parent)), path)
    if archives.is_zip(start) and path.suffix.lower() in (".xlsx", ".ods"):
        raise BadInput(f"{path} is a workbook. Save its sheet as CSV.")
    if path in (batches := cifar.batch_files(path.parent)):
        return _cifar(batches)
    if start.startswith(cifar.PICKLE) or path.suffix.lower() in (".pt", ".pth"):
        raise BadInput(
            f"{path} is a pickle, which could run code. If you trust it, load it yourself and "
            "save its arrays with numpy.savez as x_train and y_train."
        )
    if holds_arrays(path, start):
        return _arrays(data_files.companions(path))
    if archives.is_zip(start) or archives.is_tar(start):
        if packed:
            raise BadInput(f"{path} is an archive inside an archive. Unpack the outer one first.")
        return archived(path, start, partial(_folder, packed=True))
    return _label_file(path) or _tables([path], [])


def _folder(folder: Path, packed: bool = False) -> Source:
    if root := _torchvision_root(folder):
        return root
    if batches := cifar.batch_files(folder):
        return _cifar(batches)
    found = entries(folder)
    subfolders = [path for path in found if path.is_dir()]
    # Some archivers unpack each file into a folder of the same name.
    nested = [p for sub in subfolders if idx.named_like_idx(sub) for p in entries(sub)]
    if idx_files := idx.idx_files(found + nested):
        return _idx(idx_files)
    files = data_files.data_files(folder)
    # An archive beside a folder has most likely been unpacked into it.
    unpacked = subfolders and all(path.name.lower().endswith(archives.SUFFIXES) for path in files)
    if files and not unpacked and not presence.pictures_are_the_data(folder, files):
        return _data_files(folder, files, packed)
    if len(subfolders) == len(found) == 1 and not subfolders[0].is_symlink():
        return _folder(subfolders[0], packed)  # The folder that an archive was wrapped in.
    tree = scan(folder)
    wraps_files = len(subfolders) == 1 and _holds_data_files(subfolders[0])
    if tree.count and not wraps_files:
        return _pictures(tree, possible_label_files(tree))
    if len(tree.folders) == 1:
        others = [path for path in found if path not in subfolders]
        return _folder(subfolders[0], packed).noting(left_out([p.name for p in others]), others)
    if files:
        return _data_files(folder, files, packed)
    choice = "one of its folders" if subfolders else "the file itself"
    raise BadInput(
        f"{folder} holds no images, IDX files, arrays or tables. Arrange images as CLASS/FILE, or "
        f"give --data {choice}."
    )


def _holds_data_files(folder: Path) -> bool:
    files = data_files.data_files(folder)
    return bool(files) and not presence.pictures_are_the_data(folder, files)


def _torchvision_root(folder: Path) -> Source | None:
    known = (*named.DATASETS.values(), *named.ROOTS_ONLY)
    roots = {k: folder / k.folder for k in known if k.folder and (folder / k.folder).is_dir()}
    choices = [each for each in roots if each.torchvision] or list(roots)
    if len(choices) > 1:
        paths = " or ".join(map(str, roots.values()))
        raise BadInput(f"{folder} holds several datasets. Give --data one of them: {paths}")
    for each in choices:
        others = [path for path in roots.values() if path != roots[each]]
        others += folder.glob("train_32x32.mat")
        notices = left_out([path.relative_to(folder) for path in others])
        found = _folder(roots[each]).noting(notices, others)
        return replace(found, name=each.title, class_names=each.classes)
    return None


def _data_files(folder: Path, files: list[Path], packed: bool) -> Source:
    chosen = data_files.choose(folder, files)
    if len(chosen.files + chosen.test) == 1:
        found = _file(chosen.files[0], packed)
    elif data_files.is_table(chosen.files[0]):
        found = _tables(chosen.files, chosen.test)
    else:
        found = _arrays(chosen.files)
    figures = [*presence.loose_pictures(folder), *presence.nearby_pictures(folder)]
    notices = chosen.notices + left_out([path.relative_to(folder) for path in figures])
    return found.noting(notices, files + figures)


def _pictures(tree: Folder, tables: list[Path]) -> Source:
    # What lies loose beside folders of images is no sample, such as an earlier --plot.
    loose = tree.pictures if tree.count > 2 * len(tree.pictures) else []
    others = [path for folder in tree.walk() for path in folder.others]
    return Source(
        "",
        tree.all_pictures() + others,
        partial(read_folder, tree, tables),
        skipped=[*loose, *set(others).difference(tables)],
    )


def _label_file(path: Path) -> Source | None:
    """For a table that lists the image files beside or below it."""
    if not presence.names_image_files(path):
        return None
    tree = scan(path.parent)
    if not presence.lists(path, Index(tree.all_pictures())):
        return None
    held_out = [p for p in possible_label_files(tree) if split_named(p.name) in ("test", "val")]
    images = _pictures(tree, [path, *held_out * (split_named(path.name) == "train")])
    images = images.noting([f"{path.name} labels images. To read it alone, add --inputs table."])

    def read(flags: Flags, scratch: Path) -> Raw:
        table = flags.inputs not in (None, "images")
        return (_tables([path], []) if table else images).read(flags, scratch)

    return replace(images, read=read)


def _cifar(batches: list[Path]) -> Source:
    return Source("", batches, lambda flags, scratch: cifar.read_cifar(batches, flags.label))


def _idx(paths: list[Path], chosen: Path | None = None) -> Source:
    paths, notices = idx.one_set(paths, chosen)
    found = Source("", paths, lambda flags, scratch: idx.read_idx(paths, scratch))
    return _upright(found).noting(notices)


def _arrays(paths: list[Path]) -> Source:
    found = Source("", paths, partial(read_array_files, paths))
    return _upright(found) if paths[0].suffix.lower() == ".mat" else found


def _tables(train: list[Path], test: list[Path]) -> Source:
    def read(flags: Flags, scratch: Path) -> Raw:
        # pandas takes longer to import than most sources take to read.
        from suite.data.readers.table_files import read_table_files

        return read_table_files(train, test, flags, scratch)

    found = Source("", train + test, read)
    return _upright(found) if ".csv" in train[0].name.lower() else found


def _upright(found: Source) -> Source:
    """For the formats in which EMNIST is handed out as its authors stored it."""
    return found.changed(emnist.upright) if emnist.is_emnist(found.files[0].name) else found
