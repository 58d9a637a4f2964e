"""Matches the columns of several files: the shards of one split, and the test split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from suite.data.readers.tables.findings import Findings
from suite.data.readers.tables.table import Block, Piece, Table


def matching(ours: Table, theirs: Table, findings: Findings) -> dict[int, int]:
    """Where `theirs` has each of our columns, if it does."""
    if ours.headed and theirs.headed:
        places = {key: column for column, key in enumerate(_unique_keys(theirs))}
        return {c: places[key] for c, key in enumerate(_unique_keys(ours)) if key in places}
    if len(ours.names) != len(theirs.names):
        return {}
    if ours.headed != theirs.headed:
        findings.notices.append(
            f"{Path(ours.origin).name} has {'a' if ours.headed else 'no'} header, and another file "
            "differs in that. Their columns are matched by position."
        )
    return {column: column for column in range(len(ours.names))}


def arranged(table: Table, like: Table, places: dict[int, int]) -> Table:
    """`table`, with its columns under the positions and names that they have in `like`."""
    return replace(
        table,
        names=like.names,
        blocks=lambda columns, as_text: table.blocks([places[c] for c in columns], as_text),
        pieces=lambda column: table.pieces(places[column]),
        forms={ours: table.forms[at] for ours, at in places.items() if at in table.forms},
    )


def joined(shards: Sequence[Table]) -> Table:
    first, *others = shards
    parts, findings = [first], Findings()
    findings.add(first.findings)
    for shard in others:
        findings.add(shard.findings)
        places = matching(first, shard, findings)
        part = arranged(shard, first, places)
        if len(first.names) == len(shard.names) == len(places) and part.forms == first.forms:
            parts.append(part)
        else:
            findings.problems.append(
                f"{shard.origin} has other columns than {first.origin}. Give all shards the same."
            )
        if shard.class_names and first.class_names and shard.class_names != first.class_names:
            findings.problems.append(
                f"{shard.origin} names other classes than {first.origin}. Give shards of one set."
            )

    def blocks(columns: Sequence[int], as_text: bool) -> Iterator[Block]:
        return (block for part in parts for block in part.blocks(columns, as_text))

    def pieces(column: int) -> Iterator[Piece]:
        return (piece for part in parts for piece in part.pieces(column))

    if others and (more := len(notices := list(dict.fromkeys(findings.notices))) - 3) > 0:
        findings.notices = [*notices[:3], f"The other shards give {more:,} more such notices."]
    return replace(first, blocks=blocks, pieces=pieces, findings=findings)


def _unique_keys(table: Table) -> list[tuple[str, str, int]]:
    """Letter case counts only where it tells two columns apart. Equal names are numbered."""
    shared, seen = Counter(table.keys), Counter[str]()
    keys = []
    for key, name in zip(table.keys, table.names, strict=True):
        seen[name] += 1
        keys.append((key, name if shared[key] > 1 else "", seen[name]))
    return keys
