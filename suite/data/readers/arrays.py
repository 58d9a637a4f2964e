"""Finds the samples and labels of each split among named arrays, whatever holds them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from suite.contract.dataset import INPUTS
from suite.contract.task import TASKS
from suite.data.cells import as_text, plain_column
from suite.data.raw import Reading, Rows
from suite.data.splits import other_words, split_named, split_of_path, words
from suite.data.table import Part, Table
from suite.errors import BadInput
from suite.text import abridged

#: Each array's name, and a function that loads it.
Arrays = Mapping[str, Callable[[], Rows]]
#: By preference.
_ROLES = {
    "y": ("y", "labels", "label", "target", "targets", "masks", "mask"),
    "x": ("x", "images", "image", "imgs", "img", "data", "features", "inputs", "input"),
}
_ROLE_WORDS = {word for own in _ROLES.values() for word in own}
#: These are inputs, although a mask is otherwise a target.
_MASK_INPUTS = ("attention_mask", "padding_mask", "key_padding_mask", "src_key_padding_mask")
_CLASS_NAMES = ("classes", "class_names", "label_names", "target_names", "list_classes")


def read_arrays(
    origin: str,
    arrays: Arrays,
    reading: Reading,
    oriented: Callable[[str, Rows, Rows], tuple[Rows, Rows]] = lambda key, x, y: (x, y),
) -> list[Part]:
    """`oriented` puts the samples of a pair along the first axis."""
    flags, names = reading.flags, {key: _name_without_split(key) for key in arrays}
    main = [key for key in arrays if names[key] not in (*flags.extra_names, *_MASK_INPUTS)]
    unlabelled = flags.task == "next_token" and not any(role_named(k)[0] == "y" for k in main)
    pairs = _single_arrays(main) if unlabelled else _find_pairs(origin, main, flags.label)
    used = {key for pair in pairs.values() for key in pair}
    reading.possible_inputs += dict.fromkeys(names[key] for key in arrays if key not in used)
    extra = [key for key in arrays if names[key] in flags.extra_names]
    used.update(extra)

    def texts(key: str | None, choices: Collection[str] | None = None) -> list[str]:
        try:
            rows = arrays[key]() if key in arrays and key else None
        except BadInput:
            return []  # The data can do without it, and it is named as left out.
        found = as_text(plain_column(rows)).to_pylist() if rows is not None and rows.shape else []
        if not found or (choices and (len(found) > 1 or found[0] not in choices)):
            return []
        used.add(key)
        return list(map(str, found))

    classes = texts(_class_names_key(arrays))
    (task,), (inputs,) = texts("task", TASKS) or [""], texts("inputs", INPUTS) or [""]
    reading.left_out([key for key in arrays if key not in used])

    def read(x: str, y: str | None) -> Table | None:
        if unlabelled:
            return Table(f"{origin} ({x})", pa.table({"": pa.nulls(len(ids := arrays[x]()))}), ids)
        if y is None:
            return None
        table = Table.of(f"{origin} ({x}, {y})", *oriented(x, arrays[x](), arrays[y]()), y, classes)
        own = {names[key]: arrays[key]() for key in extra if _split_of(key) == _split_of(x)}
        for name, rows in own.items():
            if rows.shape[:1] != (len(table),):
                raise BadInput(
                    f"{table.origin} has {len(table):,} samples, and {name} has the shape "
                    f"{rows.shape}. Give it a row for each sample."
                )
        return replace(table, extra=own, task=task or None, inputs=inputs or None)

    return [
        Part(split, ", ".join(filter(None, pair)), partial(read, *pair))
        for split, pair in pairs.items()
    ]


def _split_of(key: str) -> str | None:
    return split_of_path(key.split("/"))


def _name_without_split(key: str) -> str:
    parts = key.removesuffix("/arr_0").rpartition("/")[2].split("_")
    return "_".join(part for part in parts if not split_named(part))


def _single_arrays(keys: Collection[str]) -> dict[str, tuple[str, str | None]]:
    """For each split, the array that is most likely to hold its samples."""
    ranked = sorted(keys, key=lambda key: role_named(key)[0] == "x")
    return {_split_of(key) or "train": (key, None) for key in ranked}


@dataclass(frozen=True)
class _Key:
    key: str
    split: str | None
    role: str | None
    #: The other words of the name, and the place of the role's word.
    rest: tuple[str, ...]
    rank: int


def role_named(name: str) -> tuple[str | None, int]:
    """x or y, and the place of the word that says so. "image_labels" are labels."""
    own = words(name)
    for role, names in _ROLES.items():
        for rank, word in enumerate(names):
            if word in own:
                return role, rank
    return None, 0


def subject(name: str) -> tuple[str, ...]:
    """What a name says besides its split and role, which the arrays of one dataset share."""
    return tuple(word for word in other_words(name) if word not in _ROLE_WORDS)


def _parse(key: str, label: str | None) -> _Key:
    """A key can be a path through files and groups, of which the innermost name counts most."""
    parts = key.split("/")
    role, rank = next((r for r in map(role_named, reversed(parts)) if r[0]), (None, 0))
    rest = subject(key.removesuffix("/arr_0"))
    if label and words(label) and set(words(label)) <= set(words(key)):
        role, rank, rest = "y", -1, ()
    return _Key(key, split_of_path(parts), role, rest, rank)


def _class_names_key(keys: Collection[str]) -> str | None:
    found = (key for name in _CLASS_NAMES for key in keys if key.lower().split("/")[-1] == name)
    return next(found, None)


def _find_pairs(
    origin: str, keys: Collection[str], label: str | None
) -> dict[str, tuple[str, str | None]]:
    """For each split, the key of its samples and that of its labels if it has any."""
    parsed = [_parse(key, label) for key in keys if not _class_names_key([key])]
    parsed.sort(key=lambda each: (len(each.rest), each.rank, len(each.key)))
    pairs = {split: _pair(parsed, split) for split in ("train", None, "test", "val")}
    unsplit = pairs.pop(None)
    if not (train := pairs["train"]) or not train[1]:
        train = pairs["train"] = unsplit
    if not train or not train[1]:
        raise BadInput(
            f"{origin} has the arrays {abridged(keys, 12) or 'none'}. Name the samples x_train and "
            "the labels y_train, or give --label the name of the labels."
        )
    return {split: pair for split, pair in pairs.items() if split and pair}


def _pair(parsed: list[_Key], split: str | None) -> tuple[str, str | None] | None:
    own = [each for each in parsed if each.split == split]
    xs, ys = ([each for each in own if each.role == role] for role in "xy")
    if not xs:  # "train" beside "train_labels".
        xs = [each for each in own if split and not each.role and (not each.rest or len(own) == 2)]
    if not xs:
        return None
    first = {each.rest: each for each in reversed(ys)}
    if chosen := [each for each in ys if each.rank < 0]:
        return xs[0].key, chosen[0].key
    for x in xs:
        if x.rest in first:
            return x.key, first[x.rest].key
    return xs[0].key, ys[0].key if len(xs) == len(ys) == 1 else None
