"""Recognises what `--data` points at, by content."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from suite.data import named
from suite.data.raw import entries, is_clutter
from suite.data.readers import archives, cifar, data_files, formats, idx
from suite.data.readers.archived import archived
from suite.data.readers.array_files import holds_arrays
from suite.data.readers.folders import presence
from suite.data.readers.folders.label_files import possible_label_files
from suite.data.readers.folders.tree import Folder, scan, subfolders
from suite.data.readers.names import left_out
from suite.data.readers.source import Source
from suite.data.readers.streams import head, refuse_web_page
from suite.data.synthetic import synthetic
from suite.errors import BadInput
from suite.storage import user_path


def names_built_in_data(text: str) -> bool:
    return text.lower().startswith("synthetic:") or named.find(text) is not None


def is_public(source: object) -> bool:
    """Whether `--data` gives built-in data. A file of the user's with such a name comes first."""
    built_in = isinstance(source, str) and names_built_in_data(source)
    return source is None or (built_in and not user_path(str(source)).exists())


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
        return formats.of_idx(idx.idx_files(entries(path.parent)), path)
    if archives.is_zip(start) and path.suffix.lower() in (".xlsx", ".ods"):
        raise BadInput(f"{path} is a workbook. Save its sheet as CSV.")
    if path in (batches := cifar.batch_files(path.parent)):
        return formats.of_cifar(batches)
    if start.startswith(cifar.PICKLE) or path.suffix.lower() in (".pt", ".pth"):
        raise BadInput(
            f"{path} is a pickle, which could run code. If you trust it, load it yourself and "
            "save its arrays with numpy.savez as x_train and y_train."
        )
    if holds_arrays(path, start):
        return formats.of_arrays(data_files.companions(path))
    if archives.is_zip(start) or archives.is_tar(start):
        if packed:
            raise BadInput(f"{path} is an archive inside an archive. Unpack the outer one first.")
        return archived(path, start, partial(_folder, packed=True))
    if presence.labels_pictures(path):
        return formats.of_label_file(path)
    return formats.of_tables([path], [])


def _folder(folder: Path, packed: bool = False) -> Source:
    if root := _torchvision_root(folder):
        return root
    if batches := cifar.batch_files(folder):
        return formats.of_cifar(batches)
    found = [path for path in folder.iterdir() if not is_clutter(path)]
    inside = subfolders(folder)
    # Some archivers unpack each file into a folder of the same name.
    nested = [p for sub in inside if idx.named_like_idx(sub) for p in entries(sub)]
    if idx_files := idx.idx_files(found + nested):
        return formats.of_idx(idx_files)
    files = data_files.data_files(folder)
    if _holds_data_files(folder) and not (inside and data_files.are_incidental(files)):
        return _data_files(folder, files, packed)
    if len(inside) == len(found) == 1 and not inside[0].is_symlink():
        return _folder(inside[0], packed)  # The folder that an archive was wrapped in.
    tree = scan(folder)
    tables = possible_label_files(tree)
    if inner := _inner_folder(tree, tables):
        others = sorted(path for path in found if path != inner)
        try:
            return _folder(inner, packed).noting(left_out([p.name for p in others]), others)
        except BadInput:
            if not tree.count and not files:
                raise  # Otherwise the data lie beside it.
    if tree.filled or (tree.count and not _holds_data_files(folder)):
        return formats.of_pictures(tree, tables)
    if files:
        return _data_files(folder, files, packed)
    choice = "one of its folders" if inside else "the file itself"
    raise BadInput(
        f"{folder} holds no images, IDX files, arrays or tables. Arrange images as CLASS/FILE, or "
        f"give --data {choice}."
    )


def _inner_folder(tree: Folder, tables: list[Path]) -> Path | None:
    """The one that may hold the data, unless the data are the images in the tree."""
    inner = [each for each in tree.folders if len(tree.folders) == 1 or each.name == "data"]
    if not inner or tree.count > len(tree.pictures) + inner[0].count:
        return None
    if inner[0].count and not _holds_data_files(inner[0].path):
        return None
    return None if presence.are_listed(tree.pictures, tables) else inner[0].path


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
        found = formats.of_tables(chosen.files, chosen.test)
    else:
        found = formats.of_arrays(chosen.files)
    figures = presence.pictures_around(folder)
    notices = chosen.notices + left_out([path.relative_to(folder) for path in figures])
    return found.noting(notices, files + figures)
