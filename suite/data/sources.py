"""Recognises what `--data` points at, by content, and chooses its reader."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from suite.data import built_in, next_token
from suite.data.raw import Reading
from suite.data.readers import archives, data_files, label_files, public
from suite.data.readers.array_files import holds_arrays, read_array_files
from suite.data.readers.folders import read_folder
from suite.data.readers.mask_pairs import IMAGE_WORDS
from suite.data.readers.tree import Folder, entries, scan
from suite.data.splits import split_named, words
from suite.data.table import Part, Table
from suite.errors import BadInput, WrongPart
from suite.storage import user_path

#: Fewer images than this in one folder, beside a table or arrays, are figures.
_FEW = 10


@dataclass(frozen=True)
class Source:
    """Data that has been recognised and is yet to be read."""

    #: The files that `read` depends on.
    files: Sequence[Path]
    read: Callable[[Reading], list[Part]]
    name: str = ""
    #: Further files, which are only named in a notice.
    skipped: Sequence[Path] = ()

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in (*self.files, *self.skipped):
            status = path.stat() if path.exists() else path.lstat()
            facts = str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
            digest.update(ascii(facts).encode())
        return digest.hexdigest()

    def beside(self, folder: Path, others: Sequence[Path], notices: Sequence[str] = ()) -> "Source":
        """With a notice that the `others` in the folder are left out."""

        def read(reading: Reading) -> list[Part]:
            reading.notices += notices
            reading.left_out([path.relative_to(folder) for path in others])
            return self.read(reading)

        return replace(self, read=read, skipped=[*self.skipped, *others])

    def changed(self, change: Callable[[Table], Table]) -> "Source":
        def read(part: Part) -> Table | None:
            return change(table) if (table := part.read()) else table

        return replace(
            self, read=lambda r: [replace(p, read=partial(read, p)) for p in self.read(r)]
        )


def names_function(source: object) -> bool:
    """Whether this is FILE.py:FUNCTION, which gives a loader."""
    if not isinstance(source, str):
        return False
    return source.rpartition(":")[0].endswith(".py") and not user_path(source).exists()


def locate(source: str, encoding: str | None = None) -> Source:
    if noise := built_in.synthetic(source):
        return Source((), partial(_read_synthetic, noise), noise.name)
    path = user_path(source)
    if not path.exists() and (known := built_in.find(source)):
        return _known(built_in.fetch(known), known)
    if not source or not path.exists():
        raise BadInput(
            f"{source or 'An empty path'} does not exist. Give --data a file, a folder or one of: "
            f"{', '.join(built_in.DATASETS)}, synthetic:HxWxC:CLASSES."
        )
    try:
        found = _folder(path, encoding) if path.is_dir() else _file(path, encoding)
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None
    return replace(found, name=found.name or path.resolve().name)


def _read_synthetic(noise: built_in.Synthetic, reading: Reading) -> list[Part]:
    table = Table.of(noise.name, *noise.draw(reading.flags), "", [*map(str, range(noise.classes))])
    inputs = "images" if len(noise.shape) == 3 else "table"
    inputs = "tokens" if reading.flags.task == "next_token" else inputs
    reading.note(
        "The data is synthetic: seeded noise with random labels. Only its times mean anything."
    )
    return [
        Part(
            "train",
            noise.name,
            lambda: replace(table, labelled_by="", task="classification", inputs=inputs),
        )
    ]


def _known(folder: Path, known: built_in.Named) -> Source:
    def named(table: Table) -> Table:
        names = {table.names[0]: known.classes or table.class_names.get(table.names[0], ())}
        return replace(table, class_names=names, labelled_by="")

    return replace(_folder(folder, None).changed(named), name=known.title)


def _upright(found: Source) -> Source:
    """EMNIST's authors store every image with its rows and columns swapped."""
    name = found.files[0].name
    if not public.is_emnist(name) or name.endswith((".npz", ".npy", ".h5", ".parquet")):
        return found
    return found.changed(lambda table: replace(table, transposed=True, task="classification"))


def _idx(paths: list[Path], chosen: Path | None = None) -> Source:
    paths, notices = public.one_set(paths, chosen)
    return _upright(Source(paths, partial(public.read_idx, paths))).beside(Path(), [], notices)


def _tables(splits: dict[Path, str]) -> Source:
    return _upright(Source(list(splits), partial(data_files.read_tables, splits)))


def _arrays(paths: list[Path]) -> Source:
    return _upright(Source(paths, partial(read_array_files, paths)))


def _pictures(tree: Folder, tables: list[Path], given: bool = False) -> Source:
    # What lies loose beside folders of images is no sample, such as an earlier --plot.
    loose = tree.pictures if len(tree.filled) > 1 or tree.count > 2 * len(tree.pictures) else []
    others = {path for folder in tree.walk() for path in folder.others} - {*tables}
    files = [*tree.without({*loose}).all_pictures(), *tables]
    return Source(
        files, partial(read_folder, tree, tables, given), skipped=[*loose, *sorted(others)]
    )


def _file(path: Path, encoding: str | None, packed: bool = False) -> Source:
    """`packed` says that it came out of an archive."""
    start = archives.head(path) if path.is_file() else b""
    archives.refuse_web_page(path, start)
    if not start:
        raise BadInput(f"{path} is empty or is no regular file. Download or export it again.")
    if public.is_idx(start) and path.suffix != ".bin":
        return _idx(public.idx_files(entries(path.parent)), path)
    if archives.is_zip(start) and path.suffix.lower() in (".xlsx", ".ods"):
        raise BadInput(f"{path} is a workbook. Save its sheet as CSV.")
    if path in (batches := public.cifar_files(path.parent)):
        return Source(batches, partial(public.read_cifar, batches))
    if start.startswith(public.PICKLE) or path.suffix.lower() in (".pt", ".pth"):
        raise BadInput(
            f"{path} is a pickle, which could run code. If you trust it, load it yourself and "
            "save its arrays with numpy.savez as x_train and y_train."
        )
    if holds_arrays(path, start):
        return _arrays(data_files.companions(path))
    if archives.is_zip(start) or archives.is_tar(start):
        if packed:
            raise BadInput(f"{path} is an archive inside an archive. Unpack the outer one first.")
        return Source([path], partial(_read_archive, path, start))
    return _label_file(path, encoding) or _table_or_text(path)


def _table_or_text(path: Path) -> Source:
    table = _tables({path: "train"})

    def read(reading: Reading) -> list[Part]:
        is_text = next_token.is_running_text(path, reading.flags)
        return next_token.read_text_file(path, reading) if is_text else table.read(reading)

    return replace(table, read=read)


def _read_archive(path: Path, start: bytes, reading: Reading) -> list[Part]:
    folder = archives.unpack(path, start, reading)
    try:
        return _folder(folder, reading.flags.encoding, packed=True).read(reading)
    except BadInput as error:
        unpack = f" To give a part of {path.name}, unpack it first." * isinstance(error, WrongPart)
        raise BadInput(" ".join([f"{error}{unpack}", *reading.notices])) from None


def _label_file(path: Path, encoding: str | None) -> Source | None:
    """If its rows hold the names, with their suffixes, of image files beside or below it."""
    rows = label_files.first_rows(path, encoding)
    if 2 * sum(any(map(label_files.has_suffix, row)) for row in rows) <= len(rows):
        return None
    tree = scan(path.parent)
    if not label_files.Index(tree.all_pictures(), encoding).is_listed_in(path):
        return None
    others = label_files.possible_label_files(tree) if split_named(path.name) == "train" else []
    images = _pictures(
        tree, [path, *(p for p in others if split_named(p.name) in ("test", "val"))], True
    )

    def read(reading: Reading) -> list[Part]:
        if reading.flags.inputs not in (None, "images"):
            return data_files.read_tables({path: "train"}, reading)
        reading.note(f"{path.name} labels images. To read it alone, add --inputs table.")
        return images.read(reading)

    return replace(images, read=read)


def _folder(
    folder: Path, encoding: str | None, packed: bool = False, tree: Folder | None = None
) -> Source:
    if root := _torchvision_root(folder):
        return root
    if batches := public.cifar_files(folder):
        return Source(batches, partial(public.read_cifar, batches))
    tree = tree or scan(folder)
    # Some archivers unpack each file into a folder of the same name.
    nested = [
        p for child in tree.folders if public.named_like_idx(child.path) for p in child.others
    ]
    if idx_files := public.idx_files(tree.others + nested):
        return _idx(idx_files)
    files, tables = data_files.data_files(tree), label_files.possible_label_files(tree)
    in_files = bool(files) and not _pictures_are_the_data(tree, files, encoding)
    if in_files and not (tree.folders and data_files.are_incidental(files)):
        return _data_files(tree, files, encoding, packed)
    if inner := _inner_folder(tree, tables, encoding):
        try:
            others = [path for path in entries(folder) if path != inner.path]
            return _folder(inner.path, encoding, packed, inner).beside(folder, others)
        except BadInput:
            if tree.count == inner.count and not files:
                raise  # Otherwise the data lie beside it.
    if tree.filled or (tree.count and not in_files):
        return _pictures(tree, tables)
    if files:
        return _data_files(tree, files, encoding, packed)
    raise WrongPart(
        f"{folder} holds no images, IDX files, arrays or tables. Arrange images as CLASS/FILE, or "
        f"give --data {'one of its folders' if tree.folders else 'the file itself'}."
    )


def _pictures_are_the_data(tree: Folder, files: list[Path], encoding: str | None) -> bool:
    """Only folders of images, or with splits in them, count to any depth."""
    nearby = []
    for child in tree.folders:
        splits = any(split_named(own.name) == "train" for own in child.walk())
        deep = splits or split_named(child.name) or IMAGE_WORDS & {*words(child.name)}
        nearby += [
            own for own in (child.walk() if deep else [child, *child.folders]) if own.pictures
        ]
    if len(nearby) > 1 or sum(len(folder.pictures) for folder in nearby) >= _FEW:
        return True
    return _are_listed([path for own in (tree, *nearby) for path in own.pictures], files, encoding)


def _are_listed(pictures: list[Path], files: list[Path], encoding: str | None) -> bool:
    tables = [path for path in files if data_files.is_table(path) or path.suffix == ".txt"]
    index = label_files.Index(pictures if tables else (), encoding)
    return bool(pictures) and any(map(index.is_listed_in, tables))


def _inner_folder(tree: Folder, tables: list[Path], encoding: str | None) -> Folder | None:
    """The one that may hold the data, unless the data are the images in the tree."""
    inner = [each for each in tree.folders if len(tree.folders) == 1 or each.name == "data"]
    if not inner or tree.count > len(tree.pictures) + inner[0].count:
        return None
    if len(tree.folders) == 1 and not tree.pictures and not tree.others:
        return inner[0]  # The folder that an archive was wrapped in.
    files = data_files.data_files(inner[0])
    if inner[0].count and (not files or _pictures_are_the_data(inner[0], files, encoding)):
        return None
    return None if _are_listed(tree.pictures, tables, encoding) else inner[0]


def _torchvision_root(folder: Path) -> Source | None:
    known = (*built_in.DATASETS.values(), *built_in.ROOTS_ONLY)
    roots = {k: folder / k.folder for k in known if k.folder and (folder / k.folder).is_dir()}
    choices = [each for each in roots if each.torchvision] or list(roots)
    if len(choices) > 1:
        paths = " or ".join(map(str, roots.values()))
        raise WrongPart(f"{folder} holds several datasets. Give --data one of them: {paths}")
    if not choices:
        return None
    found = _known(roots.pop(choices[0]), choices[0])
    return found.beside(folder, [*roots.values(), *folder.glob("train_32x32.mat")])


def _data_files(tree: Folder, files: list[Path], encoding: str | None, packed: bool) -> Source:
    first, *others = chosen = data_files.choose(tree.path, files)
    if not others:
        found = _file(first, encoding, packed)
    else:
        found = _tables(chosen) if data_files.is_table(first) else _arrays(list(chosen))
    return found.beside(tree.path, sorted({*files, *tree.all_pictures()} - {*chosen, *found.files}))
