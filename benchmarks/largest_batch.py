"""Does the batch that `--batch-size max` finds train, and one a quarter larger not fit?

Run `python benchmarks/largest_batch.py [LIMIT_GB]`. Both sizes get an ordinary run of 24 steps with
the system's allocator, whose peak memory is compared with the limit.
"""

import sys
import tempfile

import suite
from suite.contract.registry import BUILT_IN

FLAGS = {"data": "synthetic:28x28x1:10", "device": "cpu"}


def peak_bytes(name: str, size: int, folder: str) -> int:
    flags = {"batch_size": size, "samples": 4 * size, "rounds": 1, "epochs": 5, "skip_parity": True}
    results = suite.run(f"{name}:malloc=system", out=f"{folder}/{name}-{size}", **flags, **FLAGS)
    return results.contenders[0].trials[0].peak_rss_bytes


def main(limit: int, folder: str) -> bool:
    study = suite.run(
        *BUILT_IN,
        batch_size="max",
        memory_limit=limit,
        samples=16_000,
        out=f"{folder}/max",
        **FLAGS,
    )
    print(study)
    passed = True
    for search in study.batches:
        size = search.largest.size
        found, larger = (
            peak_bytes(search.contender, n, folder) / limit for n in (size, size * 5 // 4)
        )
        print(
            f"{search.contender}: {size} needs {found:.2f} of the limit, 25% more {larger:.2f}",
            flush=True,
        )
        passed &= found <= 1 < larger
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(int(1e9 * float(sys.argv[1] if sys.argv[1:] else 2)), folder))
