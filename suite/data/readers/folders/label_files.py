"""Labels images from the tables that lie beside them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from suite.data.raw import Flags
from suite.data.readers.folders.label_cells import labels_of
from suite.data.readers.folders.label_table import (
    LABEL_WORDS,
    Column,
    LabelTable,
    read_label_table,
)
from suite.data.readers.folders.listing import Label, Labelled, Listing
from suite.data.readers.folders.mentions import Index, named_in, rough_rows
from suite.data.readers.folders.tree import Folder
from suite.data.readers.names import listed, split_of_path, words
from suite.errors import BadInput

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
_SUFFIXES = (*TEXT_SUFFIXES, ".csv.gz", ".tsv.gz", ".parquet")
#: A sample submission has the form of a label file, and made-up labels.
_NO_LABELS = re.compile(r"submi(ssion|t)|readme|licen[sc]e", re.IGNORECASE)


def possible_label_files(tree: Folder) -> list[Path]:
    """Without those that describe a single image, such as its boxes."""
    stems = {path.stem for path in tree.all_pictures()}
    paths = (path for folder in tree.walk() for path in folder.others)
    return [
        path
        for path in paths
        if path.name.lower().endswith(_SUFFIXES) and not _NO_LABELS.search(path.name)
        if (path.suffix != ".txt" or path.stem not in stems) and path.is_file()
    ]


@dataclass(frozen=True)
class _Match:
    table: LabelTable
    columns: list[Column]
    #: The table's rows for one split, each with its image, or with None if there is none.
    rows: dict[int, Path | None]

    @cached_property
    def count(self) -> int:
        return len(set(self.rows.values()) - {None})


class LabelFiles:
    """Nothing is opened before it is needed, because class folders need no label file."""

    def __init__(
        self, root: Path, paths: list[Path], splits: dict[str, Folder], flags: Flags, scratch: Path
    ) -> None:
        self._root, self._paths, self._splits = root, paths, splits
        self._flags, self._scratch = flags, scratch
        self._tables: dict[Path, LabelTable | None] = {}

    @cached_property
    def _indexes(self) -> dict[str, Index]:
        return {split: Index(folder.all_pictures()) for split, folder in self._splits.items()}

    def _split_of(self, path: Path) -> str | None:
        return split_of_path(path.relative_to(self._root).parts)

    def naming(self, split: str) -> Iterator[Path]:
        """The files that may label the split."""
        for path in self._paths:
            if self._split_of(path) in (split, "train", None):
                index = self._indexes.get(split, self._indexes["train"])
                text = path.suffix.lower() in TEXT_SUFFIXES
                if not text or any(named_in(rough_rows(path), index)):
                    yield path

    def label(self, split: str, known: Collection[str], listing: Listing) -> Labelled:
        """Empty if no file labels the split. What else there is to say goes into `listing`."""
        matches = [
            match for path in self.naming(split) if (match := self._match(path, split, known))
        ]
        most = max((match.count for match in matches), default=0)
        if not most:
            return {}
        match = self._choose([match for match in matches if 2 * match.count >= most])
        names = [column.name for column in match.columns] * (len(match.columns) > 1)
        if listing.train and names != list(listing.column_names):
            raise BadInput(
                f"{match.table.path} has other label columns than the training split. Give both "
                "the same."
            )
        labelled = self._labelled(match, listing)
        listing.column_names = names
        listing.label_files.append(match.table.path)
        return labelled

    def _match(self, path: Path, split: str, known: Collection[str]) -> _Match | None:
        if path not in self._tables:
            self._tables[path] = read_label_table(
                path,
                lambda cell: any(index.find(cell)[0] for index in self._indexes.values()),
                self._scratch,
            )
        if not (table := self._tables[path]):
            return None
        index = self._indexes.get(split, self._indexes["train"])
        own_split = self._split_of(path) or "train"
        rows = {}
        for row, name in enumerate(table.names):
            if table.splits:
                belongs = table.splits[row]
            elif own_split != "train":
                belongs = own_split
            else:
                # Of equal fits the first counts, so 1.png is in train/ even if test/ has one too.
                belongs = max(self._indexes, key=lambda each: self._indexes[each].find(name)[0])
            if belongs == split and name:
                rows[row] = index.find(name)[1]
        return _Match(table, table.label_columns(self._flags.label, known), rows)

    def _choose(self, matches: list[_Match]) -> _Match:
        usable = [match for match in matches if match.columns]
        if not usable:
            raise matches[0].table.refusal(self._flags.label)
        usable = [m for m in usable if _says_label(m.columns[0].name)] or usable
        usable = [m for m in usable if _says_label(m.table.path.name)] or usable
        if len(usable) > 1:
            names = listed(match.table.path.relative_to(self._root) for match in usable)
            raise BadInput(
                f"{self._root} holds several files that label the same images ({names}). Move all "
                "but one away, or give --label a column that only one of them has."
            )
        return usable[0]

    def _labelled(self, match: _Match, listing: Listing) -> Labelled:
        table, tags = match.table, self._flags.task == "multilabel"
        labels = labels_of(table.path, match.columns, self._flags.task, listing.notices)
        labelled: dict[Path, Label] = {}
        absent, blank, repeated = [], [], []
        for row, path in match.rows.items():
            name, label = table.names[row], labels[row]
            if path is None:
                absent.append(name)
            elif label is None:
                blank.append(name)
            elif path in listing.train or labelled.get(path) == label:
                repeated.append(name)
            elif path not in labelled:
                labelled[path] = label
            elif tags and isinstance(label, str):
                labelled[path] = f"{labelled[path]}|{label}"
            else:
                raise BadInput(
                    f"{table.path} gives {name} several labels. Keep one row for each image, or "
                    "add --task multilabel."
                )
        file = table.path.relative_to(self._root)
        columns = listed(column.name for column in match.columns)
        kind = "columns" if len(match.columns) > 1 else "column"
        listing.notices.append(f"The labels in {file} are taken from the {kind} {columns}.")
        for names, cause in (
            (absent, "no image or several have the name"),
            (blank, "they have no label"),
            (repeated, "the image is listed already"),
        ):
            if names:
                listing.notices.append(f"Rows of {file} are skipped, as {cause}: {listed(names)}.")
        return labelled


def _says_label(name: str) -> bool:
    return bool(LABEL_WORDS.intersection(words(name)))
