"""From a table's columns to samples and labels, whatever file it came from."""

from pathlib import Path

from suite.data.raw import Flags, Raw, Split
from suite.data.readers.tables.decimals import decimal_commas
from suite.data.readers.tables.features import check_numbers
from suite.data.readers.tables.findings import Findings
from suite.data.readers.tables.inputs import choose_inputs, read_inputs
from suite.data.readers.tables.roles import feature_columns, label_columns
from suite.data.readers.tables.shards import arranged, matching
from suite.data.readers.tables.survey import Survey, survey
from suite.data.readers.tables.table import Table
from suite.data.readers.tables.targets import choose_target, read_targets
from suite.data.readers.tables.unlabelled import choose_gaps, labelled_rows
from suite.errors import BadInput


def read_tables(train: Table, test: Table | None, flags: Flags, scratch: Path) -> Raw:
    findings = Findings()
    findings.add(train.findings)
    if train.is_empty():
        findings.refuse_if_needed()
        raise BadInput(f"{train.origin} has no rows. Export the table again.")
    labels = label_columns(train, flags.label, findings)
    features = feature_columns(train, labels, flags, findings)
    # Without a label, the features are still examined, so that one refusal has every problem.
    splits, absent = _splits(train, test, labels, flags, findings) if labels else ([train], set())
    surveys = [_survey(splits[0], labels + features, set())]
    inputs = choose_inputs(surveys[0], splits[1:], features, absent, flags, findings)
    if test and (lacking := [column for column in inputs.columns if column in absent]):
        raise findings.refusal(
            f"{test.origin} lacks {train.named(lacking)}, or holds another kind of value there. "
            "Make the splits alike, or use --drop."
        )
    surveys += [_survey(table, labels + inputs.columns, absent) for table in splits[1:]]
    target = choose_target(surveys, labels, flags, findings) if labels else None
    numeric = (target.numeric if target else []) + inputs.encoding.numeric
    parts = []
    for seen, other in zip(surveys, surveys[::-1], strict=True):
        check_numbers(seen, numeric, findings)
        parts.append((seen, decimal_commas(seen, numeric, other, findings)))
    findings.refuse_if_needed()
    assert target is not None

    x, kind = read_inputs(parts, inputs, flags, findings, scratch)
    y = read_targets(parts, target, flags, findings, scratch)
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
        task="multilabel" if target.form == "tags" else None,
        inputs=kind,
        had_columns=True,
    )


def _splits(
    train: Table, test: Table | None, labels: list[int], flags: Flags, findings: Findings
) -> tuple[list[Table], set[int]]:
    """Their labelled rows under the training split's columns, and the columns that test lacks."""
    gaps = choose_gaps(train, labels, flags, findings)
    rows = labelled_rows(train, labels, gaps, findings)
    if not rows.any():
        raise findings.refusal(
            f"{train.origin} has no labels in {train.named(labels)}. Choose another column "
            "with --label, or give the training split."
        )
    splits = [train.only(rows)]
    if test is None:
        return splits, set()
    own = Findings()  # What is wrong with a test split matters only if it is used.
    own.add(test.findings)
    places = matching(train, test, own)
    table = arranged(test, train, places)
    has_columns = all(column in places for column in labels)
    if not has_columns or not (rows := labelled_rows(table, labels, gaps, own)).any():
        findings.notices.append(f"{Path(test.origin).name} has no labels, so it is not used.")
        return splits, set()
    findings.add(own)
    columns = range(len(train.names))
    absent = {c for c in columns if c not in places or train.forms.get(c) != table.forms.get(c)}
    ours = train.class_names.get(train.names[labels[0]])
    theirs = test.class_names.get(test.names[places[labels[0]]])
    if absent & set(labels) or (ours and theirs and ours != theirs):
        raise findings.refusal(
            f"{test.origin} has labels of another kind than {train.origin}. Check that they "
            "belong together."
        )
    return [*splits, table.only(rows)], absent


def _survey(table: Table, columns: list[int], absent: set[int]) -> Survey:
    # In a text file, a column that is left out still shows which decimal mark is in use.
    wanted = range(len(table.names)) if table.delimiter else columns
    return survey(table, [c for c in wanted if c not in table.forms and c not in absent])
