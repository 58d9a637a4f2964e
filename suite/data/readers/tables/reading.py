"""From a table's columns to samples and labels, whatever file it came from."""

from pathlib import Path

import numpy as np

from suite.data.raw import Flags, Raw, Rows, Split
from suite.data.readers.tables.decimals import decimal_commas
from suite.data.readers.tables.features import check_numbers
from suite.data.readers.tables.findings import Findings
from suite.data.readers.tables.images import read_masks
from suite.data.readers.tables.inputs import choose_inputs, read_inputs
from suite.data.readers.tables.roles import feature_columns, label_columns
from suite.data.readers.tables.shards import arranged, matching
from suite.data.readers.tables.survey import Survey, survey
from suite.data.readers.tables.table import Table
from suite.data.readers.tables.targets import (
    choose_target,
    number_columns,
    read_labels,
    unify_spellings,
)
from suite.data.readers.tables.unlabelled import labelled_rows


def read_tables(train: Table, test: Table | None, flags: Flags, scratch: Path) -> Raw:
    findings = Findings()
    findings.add(train.findings)
    if train.is_empty():
        findings.refuse_if_needed()
        raise findings.refusal(f"{train.origin} has no rows. Export the table again.")
    labels = _label_columns(train, flags, findings)
    features = feature_columns(train, labels, flags, findings)
    splits, absent = [train], set[int]()
    if labels:
        named = train.names[labels[0]] in train.class_names
        rows = labelled_rows(train, labels, named, flags, findings)
        if not rows.any():
            raise findings.refusal(
                f"{train.origin} has no labels in {train.named(labels)}. Choose another column "
                "with --label, or give the training split."
            )
        splits = [train.only(rows)]
        if test:
            held_out, absent = _test_split(train, test, labels, named, flags, findings)
            splits += held_out
    surveys = [_survey(splits[0], labels + features, set())]
    inputs = choose_inputs(surveys[0], splits[1:], features, absent, flags, findings)
    if test and (lacking := [column for column in inputs.columns if column in absent]):
        raise findings.refusal(
            f"{test.origin} lacks {train.named(lacking)}, or holds another kind of value there. "
            "Make the splits alike, or use --drop."
        )
    surveys += [_survey(table, labels + inputs.columns, absent) for table in splits[1:]]
    target = choose_target(splits, labels, flags, findings) if labels else None
    commas, numeric = [], []
    for seen, other in zip(surveys, surveys[::-1], strict=True):
        numeric.append(number_columns(seen, target, flags, findings) if target else [])
        columns = numeric[-1] + inputs.encoding.numeric
        check_numbers(seen, columns, findings)
        commas.append(decimal_commas(seen, columns, other, findings))
    findings.refuse_if_needed()
    assert target is not None

    x, kind = read_inputs(list(zip(surveys, commas, strict=True)), inputs, flags, findings, scratch)
    y: list[np.ndarray | Rows]
    if target.form == "image":
        y = [*read_masks(splits, labels[0], flags, scratch)]
    else:
        parts = zip(surveys, commas, numeric, strict=True)
        y = [read_labels(seen, target, comma, bool(n), scratch) for seen, comma, n in parts]
    if target.form == "value" and not all(numeric):
        y = [*unify_spellings([np.asarray(part) for part in y], findings.notices)]
    first, *others = (
        Split(f"{table.origin} (label column {table.named(labels)})", samples, targets)
        for table, samples, targets in zip(splits, x, y, strict=True)
    )
    return Raw(
        first,
        others[0] if others else None,
        findings.notices,
        target.names,
        fitted=inputs.images is not None,
        task=target.task,
        inputs=kind,
    )


def _label_columns(table: Table, flags: Flags, findings: Findings) -> list[int]:
    columns = label_columns(table, flags.label, findings)
    usable = (None, "images", "lists") if len(columns) == 1 else (None,)
    if odd := [column for column in columns if table.forms.get(column) not in usable]:
        findings.problems.append(
            f"{table.origin}: {table.named(odd)} cannot be the label. Give --label one column of "
            "numbers, text, lists or masks, or several columns of numbers."
        )
        return []
    return columns


def _test_split(
    train: Table, test: Table, labels: list[int], named: bool, flags: Flags, findings: Findings
) -> tuple[list[Table], set[int]]:
    """The labelled rows under the training split's columns, and the columns that it lacks."""
    own = Findings()
    own.add(test.findings)
    places = matching(train, test, own)
    table = arranged(test, train, places)
    rows = np.empty(0, bool)
    if all(column in places for column in labels):
        rows = labelled_rows(table, labels, named, flags, own)
    if not rows.any():
        findings.notices.append(f"{Path(test.origin).name} has no labels, so it is not used.")
        return [], set()
    findings.add(own)
    columns = range(len(train.names))
    absent = {c for c in columns if c not in places or train.forms.get(c) != table.forms.get(c)}
    theirs = test.class_names.get(test.names[places[labels[0]]])
    if absent & set(labels) or theirs not in (
        None,
        train.class_names.get(train.names[labels[0]], theirs),
    ):
        raise findings.refusal(
            f"{test.origin} has labels of another kind than {train.origin}. Check that they "
            "belong together."
        )
    return [table.only(rows)], absent


def _survey(table: Table, columns: list[int], absent: set[int]) -> Survey:
    # In a text file, a column that is left out still shows which decimal mark is in use.
    wanted = range(len(table.names)) if table.delimiter else columns
    return survey(table, [c for c in wanted if c not in table.forms and c not in absent])
