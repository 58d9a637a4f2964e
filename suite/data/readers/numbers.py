"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Iterable

_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_PATTERNS = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
        r"(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}
_TRUTH = {"true": 1.0, "false": 0.0}


def readings(text: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number."""
    text = _GROUPING.sub("", text.strip()).replace("\u2212", "-")
    if text.lower() in _TRUTH:
        return dict.fromkeys(".,", _TRUTH[text.lower()])
    return {
        decimal: float(text.replace(group, "").replace(decimal, "."))
        for decimal, group in (".,", ",.")
        if _PATTERNS[decimal].fullmatch(text)
    }


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that a file uses, or None if nothing in it decides what 1,234 means."""
    votes = {".": 0, ",": 0}
    marks = set()
    for cell in cells:
        if ("," in cell or "." in cell) and (values := readings(cell)):
            marks.add("," if "," in cell else ".")
            if len(values) == 1:
                votes[next(iter(values))] += 1
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if "," not in marks:
        return "." if marks else None
    return "," if delimiter == ";" else None


def parse_number(text: str, decimal: str | None) -> float:
    """Raises ValueError, with words that complete "the cell ..."."""
    values = readings(text)
    if not values:
        if text.strip().lower() in ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"):
            raise ValueError("is missing. Fill it in or remove the row")
        raise ValueError(
            f"holds the text {text[:40]!r}. Features must be numbers: encode or remove the column"
        )
    if len(set(values.values())) == 1:
        return next(iter(values.values()))
    if decimal is None and "," in text:
        raise ValueError(
            f"holds {text!r}, where the comma could mark decimals or thousands. Save the table "
            "with decimal points and without thousands separators"
        )
    return values[decimal or "."]
