"""Labels images from the tables that lie beside them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from suite.data.cells import GAPS, among, as_text, distinct
from suite.data.images import SUFFIXES
from suite.data.labels import columns_called, find_label, label_question, says_label
from suite.data.raw import Reading, Rows
from suite.data.readers.archives import head
from suite.data.readers.layout import Hints
from suite.data.readers.tables import header_names, read_table
from suite.data.readers.tree import Folder
from suite.data.splits import split_column, split_of_path, words
from suite.data.table import Table
from suite.errors import BadInput
from suite.text import abridged, encoding_of

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".csv.gz", ".tsv.gz", ".parquet", ".jsonl")
_NAME_WORDS = {"id", "image", "img", "file", "filename", "name", "path"}
_HEADER = {"id", "image", "image_id", "image_name", "file", "filename", "file_name", "path"}


def is_submission(path: Path) -> bool:
    """A sample submission has the form of labels, but they are made up."""
    return bool(re.search("submi(ssion|t)", path.name.lower()))


def possible_label_files(tree: Folder) -> list[Path]:
    """Without those that describe a single image, such as its boxes."""
    stems = {"readme", "license", "licence", *(path.stem.lower() for path in tree.all_pictures())}
    paths = [
        path
        for folder in tree.walk()
        for path in folder.others
        if path.name.lower().endswith(_SUFFIXES) and path.is_file()
        if path.suffix != ".txt" or path.stem.lower() not in stems
    ]
    return [path for path in paths if not is_submission(path)] or paths


def has_suffix(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def first_rows(path: Path, encoding: str | None) -> list[list[str]]:
    """Roughly split. It is enough to tell whether a text file is worth parsing."""
    start = b"" if path.suffix == ".parquet" else head(path, 1 << 16)
    lines = start.decode(encoding or encoding_of(start), "replace").splitlines()[:200]
    rows = {line: re.findall(r"[^\s,;|\"']+", line) for line in lines}
    # A name may hold spaces, or spaces may separate the cells.
    return [rows[line] + re.split(r'\s*[,;\t|"]\s*', line) for line in lines if rows[line][1:]]


class Index:
    """Finds images by their names, with or without their folders, suffixes and leading zeros."""

    def __init__(self, pictures: Iterable[Path], encoding: str | None) -> None:
        self._paths, self.encoding = defaultdict[str, list[Path]](list), encoding
        for path in pictures:
            for key in self._keys(str(path)):
                self._paths[key].append(path)

    @staticmethod
    def _keys(text: str) -> list[str]:
        """The name with two folders, with one, and alone."""
        *folders, name = re.split(r"[/\\]+", unicodedata.normalize("NFC", text.casefold()))[-3:]
        parts = [*folders, name.rpartition(".")[0] if has_suffix(name) else name]
        parts = [part.lstrip("0") or "0" if part.isdigit() else part for part in parts]
        return ["/".join(parts[first:]) for first in range(len(parts))]

    def find(self, cell: str) -> list[Path]:
        return next((self._paths[key] for key in self._keys(cell) if key in self._paths), [])

    def is_listed_in(self, path: Path) -> bool:
        """Whether half of its first rows name images. A number counts once: it may be a value."""
        rows = first_rows(path, self.encoding)
        names = [name for row in rows for name in {*filter(self.find, row)}]
        count = len({*filter(str.isdigit, names)}) + sum(not name.isdigit() for name in names)
        return 2 * count >= len(rows) > 0


@dataclass(frozen=True)
class _Match:
    """The rows of one file for one split."""

    path: Path
    table: Table
    #: The column of the images' names, and its cells.
    column: int
    names: list[str]
    #: Each row's image, or None if there is none.
    rows: dict[int, Path | None]


class LabelFiles:
    """Nothing is opened before it is needed, because class folders need no label file."""

    def __init__(
        self, root: Path, paths: list[Path], folders: dict[str, Folder], reading: Reading
    ) -> None:
        self.root, self.paths, self.reading = root, paths, reading
        self.splits = {p: split for split, own in folders.items() for p in own.all_pictures()}
        self.index = Index(self.splits if paths else (), reading.flags.encoding)
        self.matches: dict[Path, dict[str, _Match]] = {}
        #: The files and images that have been given a split.
        self.used: set[Path] = set()
        #: The names of the training split's label columns, if its file has a header.
        self.columns = ""

    def _split_of(self, path: Path) -> str:
        return split_of_path(path.relative_to(self.root).parts) or "train"

    def naming(self, split: str) -> list[Path]:
        """The files that may label the split."""
        own = [p for p in self.paths if split == "train" or not is_submission(p)]
        own = [path for path in own if self._split_of(path) in (split, "train")]
        return [p for p in own if p.suffix == ".parquet" or self._mentions_images(p)]

    def _mentions_images(self, path: Path) -> bool:
        rows = first_rows(path, self.index.encoding)  # They may all name images that are absent.
        cells = (cell for row in rows for cell in row)
        return len(rows) > 150 or any(has_suffix(cell) or self.index.find(cell) for cell in cells)

    def table(self, split: str, known: Collection[str] = ()) -> Table | None:
        """The split's images with their labels. `known` are the training split's classes."""
        matches = [match for path in self.naming(split) if (match := self._read(path).get(split))]
        counts = [len({*match.rows.values()} - {None}) for match in matches]
        if not any(counts):
            return None
        matches = [m for m, count in zip(matches, counts, strict=True) if 2 * count >= max(counts)]
        found = [(match, label) for match in matches if (label := self._label(match, known))]
        if not found and split == "train":
            raise label_question(matches[0].table, self.reading.flags.label)
        found = [(m, c) for m, c in found if says_label(m.table.names[c[0]])] or found
        found = [(m, c) for m, c in found if says_label(m.path.name)] or found
        if len(found) > 1:
            names = abridged(match.path.relative_to(self.root) for match, _ in found)
            raise BadInput(
                f"{self.root} holds several files that label the same images ({names}). Move all "
                "but one away, or give --label a column that only one of them has."
            )
        return self._labelled(*found[0]) if found else None

    def _label(self, match: _Match, known: Collection[str]) -> list[int]:
        table = match.table
        if self.columns and (same := columns_called(table, self.columns)):
            return same
        label = find_label(table, self.reading.flags.label, match.column, known)
        if len(label) != 1 or not known or says_label(table.names[label[0]]):
            return label
        # In a test split's file, the only other column may be no label.
        return label if among(distinct(table.cells[label[0]])[0], [*known]).any() else []

    def _read(self, path: Path) -> dict[str, _Match]:
        if path not in self.matches:
            self.matches[path] = {}
            hints = Hints({*header_names(self.reading.flags), *_HEADER}, None, self._names_image)
            own = replace(self.reading, notices=[], problems=[])  # It may be no label file.
            try:
                self.matches[path] = self._match(path, read_table(path, hints, own))
            except BadInput:
                if self.index.is_listed_in(path):
                    raise
            if self.matches[path]:
                self.reading.notices += own.notices
                self.reading.problems += own.problems
        return self.matches[path]

    def _names_image(self, cell: str) -> bool:
        return has_suffix(cell) or (not cell.isdigit() and bool(self.index.find(cell)))

    def _match(self, path: Path, table: Table) -> dict[str, _Match]:
        plain = [c for c, own in enumerate(table.cells.columns) if not pa.types.is_nested(own.type)]
        cells = {column: distinct(table.cells[column]) for column in plain}
        texts = {column: own.to_pylist() for column, (own, _) in cells.items()}
        counts = {c: sum(bool(text and self.index.find(text)) for text in texts[c]) for c in plain}
        if not (most := max(counts.values(), default=0)):
            return {}

        def likeness(column: int) -> tuple[bool, bool, bool, int]:
            """Row numbers and classes can fit images that are called 0, 1, 2 by chance."""
            name, textual = table.names[column], not all(map(str.isdigit, texts[column][:20]))
            return textual, bool(_NAME_WORDS & {*words(name)}), bool(name), counts[column]

        column = max((c for c in plain if 2 * counts[c] >= most), key=likeness)
        names, own = [texts[column][code] for code in cells[column][1]], self._split_of(path)
        stated = [own] * len(table)
        if found := split_column([table]):
            table = replace(table, index=table.index | {table.names[found[0]]})
            stated = found[1].tolist()
        rows = defaultdict[str, dict[int, Path | None]](dict)
        for row, (name, split) in enumerate(zip(names, stated, strict=True)):
            paths = self.index.find(name)
            paths = [p for p in paths if self.splits[p] == split] or paths if len(paths) < 9 else []
            image = paths[0] if len(paths) == 1 else None
            if name:
                by_folder = image and split == "train" and not found
                rows[self.splits[image] if image and by_folder else split][row] = image
        return {split: _Match(path, table, column, names, own) for split, own in rows.items()}

    def _labelled(self, match: _Match, label: list[int]) -> Table:
        table, file = match.table, match.path.relative_to(self.root)
        first = table.cells[label[0]]
        labels = list(zip(*(table.cells[column].to_pylist() for column in label), strict=True))
        if all(has_suffix(str(own[0])) for own in labels[:20]):
            raise BadInput(
                f"The column {table.named(label)} of {match.path} names images, not labels. If "
                "they are masks, put them in a folder called masks, under their images' names."
            )
        tags = self.reading.flags.task == "multilabel" and len(label) == 1
        tags = tags and not pa.types.is_nested(first.type)
        rows, skipped = dict[Path, list[int]](), defaultdict[str, list[str]](list)
        for row, image in match.rows.items():
            if image is None:
                skipped["no image or several have the name"].append(match.names[row])
            elif image in self.used or labels[row] in [labels[n] for n in rows.get(image, ())]:
                skipped["the image is listed already"].append(match.names[row])
            elif image in rows and not tags:
                raise BadInput(
                    f"{match.path} gives {match.names[row]} several labels. Keep one row for each "
                    "image, or add --task multilabel."
                )
            else:
                rows.setdefault(image, []).append(row)
        self.reading.note(f"The labels in {file} are taken from {table.named(label)}.")
        for cause, names in skipped.items():
            self.reading.note(f"Rows of {file} are skipped, as {cause}: {abridged(names)}.")
        self.used |= {match.path, *rows}
        self.columns = ",".join(table.names[column] for column in label) if table.headed else ""
        kept = np.array([own[0] for own in rows.values()], int)
        cells = table.cells.select(label).take(kept)
        if tags:
            texts = as_text(first).fill_null("").to_pylist()
            joined = [
                "|".join(texts[n] for n in own if texts[n] not in GAPS) for own in rows.values()
            ]
            cells = pa.table([joined], cells.schema.names)
        return replace(
            table,
            cells=cells,
            x=Rows.of(np.array(list(rows), object)),
            label=range(len(label)),
            labelled_by=f"{table.named(label)} in {file}",
            lines=kept + 1 if table.lines is None else table.lines[kept],
        )
