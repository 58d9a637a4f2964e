"""Does `explain` name the right cause, and account for the whole step?

Run `python benchmarks/explanations.py [planted|identical|coverage]...` on an idle machine. It exits
1 if a target is missed.
"""

import pydoc_data.topics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import suite
from suite.contract.profile import INPUT, LOSS, OVERHEAD, UNKNOWN
from suite.contract.registry import BUILT_IN
from suite.results.breakdown import break_down, part_row
from suite.results.causes import Gap

MODEL = Path(__file__).with_name("planted.py")


def planted(folder: Path) -> Iterator[tuple[str, bool]]:
    """One of two equal contenders has the planted work, three quarters of it in `slower`."""
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nPLANTED=8 exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    for name in BUILT_IN:
        api = "torch" if name == "pure_torch" else "keras"
        model = {f"{api}_model": f"{MODEL}:in_{api}"}
        study = suite.explain(name, f"{name}:python={python}", out=folder / name, rounds=3, **model)
        faster, slower = break_down(study.runs["steps"]).contenders.values()
        cause = Gap(slower, faster).layer()
        named = "The layer slower" in str(study) and abs(cause.share - 0.75) <= 0.1
        yield f"{name}: {cause and cause.name} has {cause and cause.share:.0%} of the gap", named


def identical(folder: Path) -> Iterator[tuple[str, bool]]:
    for name in BUILT_IN:
        silent = "no cause is named" in " ".join(
            str(suite.explain(name, name, out=folder / name, rounds=3)).split()
        )
        yield f"{name} twice: {'no' if silent else 'a'} cause is named", silent


def coverage(folder: Path) -> Iterator[tuple[str, bool]]:
    (book := folder / "book.txt").write_text("\n".join(pydoc_data.topics.topics.values()))
    workloads = {
        "torchvision:resnet18": {"data": "synthetic:64x64x3:10", "batch_size": 64},
        "transformer": {"data": book, "batch_size": 32},
    }
    elsewhere = {part_row(part) for part in (INPUT, LOSS, OVERHEAD, UNKNOWN)}
    for number, (model, flags) in enumerate(workloads.items()):
        study = suite.explain(*BUILT_IN, model=model, out=folder / str(number), rounds=3, **flags)
        print(study)
        for name, step in break_down(study.runs["steps"]).contenders.items():
            total = step.profiled_s / step.step_s
            named = step.mean(lambda entry: entry.rows[0] in elsewhere)[False] / step.step_s
            text = f"{model}, {name}: rows add up to {total:.2f}; {named:.0%} in layers or update"
            yield text, abs(total - 1) <= 0.1 and (named >= 0.85 or name == "keras_jax")


if __name__ == "__main__":
    passed = True
    for part in sys.argv[1:] or ("planted", "identical", "coverage"):
        with tempfile.TemporaryDirectory() as folder:
            for text, met in globals()[part](Path(folder)):
                print(f"{'ok  ' if met else 'MISS'} {text}", flush=True)
                passed &= met
    sys.exit(not passed)
