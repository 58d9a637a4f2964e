"""Lists results with one row for each timed epoch, for CSV files and data frames."""

import csv
import io

from suite.results.schema import Document
from suite.text import printable

COLUMNS = [
    *("run", "contender", "status", "device", "round", "epoch", "epoch_s", "loss"),
    *("startup_s", "first_epoch_s", "peak_rss_bytes", "test_accuracy"),
    *("data", "samples", "model", "batch_size", "precision", "parity"),
    *("task", "test_score", "augment", "replicas", "mode", "watts", "needed_bytes"),
]


def epoch_rows(document: Document) -> list[list[object]]:
    rows: list[list[object]] = []
    for name, results in document.all_runs().items():
        w = results.workload
        workload = [w.data.name, w.data.samples, w.model.name, w.batch_size, w.precision]
        passed = "comparable" if results.unpaired else "passed"
        for c in results.contenders:
            proven = bool(c.parity) and all(check.passed for check in c.parity)
            parity = passed if proven else "not proven equal"
            for t in c.trials:
                trial = [t.startup_s, t.first_epoch_s, t.peak_rss_bytes, t.test_accuracy]
                task = [w.task, t.test_score, ",".join(w.augment), c.replicas, w.mode, t.watts]
                for epoch, epoch_s in enumerate(t.epoch_s, 1):
                    loss = t.loss[epoch] if epoch < len(t.loss) else None
                    who = [name, c.name, c.status, c.device, t.round, epoch, epoch_s, loss]
                    rows.append([*who, *trial, *workload, parity, *task, t.needed_bytes])
    return rows


def _escape(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
    return printable(f"'{cell}" if is_formula else cell)


def as_csv(document: Document) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *(map(_escape, row) for row in epoch_rows(document))])
    return text.getvalue()
