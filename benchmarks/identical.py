"""Are identical contenders called different? `python benchmarks/identical.py RUNS`, when idle.

Each run has four copies of stock `pure_torch`, with real workers and the default stopping rule.
Its epochs are short, so that the luck of a process weighs most. Exits 1 if more than a tenth of the
runs call a pair different.
"""

import sys
import tempfile
from pathlib import Path

import suite


def names_a_winner() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        contenders = []
        for name in "abcd":
            python = Path(folder, name)  # Contenders must differ in something.
            python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
            python.chmod(0o755)
            contenders.append(f"pure_torch:python={python}")
        flags = {"device": "cpu", "samples": 384, "max_minutes": 1, "skip_parity": True}
        results = suite.run(*contenders, out=Path(folder, "out"), **flags)
    pairs = results.comparisons
    different = [pair for pair in pairs if pair.verdict in ("faster", "slower")]
    ratios = [pair.ratio for pair in pairs]
    print(
        f"{len(different)} of {len(pairs)} pairs differ after {pairs[0].rounds} rounds. Their "
        f"ratios are {min(ratios):.2f} to {max(ratios):.2f}.",
        flush=True,
    )
    return bool(different)


if __name__ == "__main__":
    runs = int(sys.argv[1])
    sys.exit(sum(names_a_winner() for _ in range(runs)) > runs / 10)
