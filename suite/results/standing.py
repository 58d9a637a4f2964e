"""What a run's intervals show about the order of its contenders."""

from itertools import pairwise

from suite.results.schema import Results


def is_faster(results: Results, a: str, b: str) -> bool:
    pair = results.comparison(a, b)
    return pair is not None and pair.verdict == "faster"


def groups(results: Results) -> list[list[str]]:
    """Split the ranking as finely as leaves each contender faster than all in later groups."""
    names = [contender.name for contender in results.ranking()]

    def net_losses(name: str) -> int:
        return sum(is_faster(results, n, name) - is_faster(results, name, n) for n in names)

    # Sorting by time would mislead when contenders have missed different rounds.
    order = sorted(names, key=net_losses)
    cuts = [
        cut
        for cut in range(len(order) + 1)
        if all(is_faster(results, a, b) for a in order[:cut] for b in order[cut:])
    ]
    return [sorted(order[start:end], key=names.index) for start, end in pairwise(cuts)]


def winner(results: Results) -> str | None:
    """Return the contender that is faster than every other ranked one, if there is one."""
    ordered = groups(results)
    return ordered[0][0] if len(ordered) > 1 and len(ordered[0]) == 1 else None


def unbeaten(results: Results) -> list[str]:
    names = [contender.name for contender in results.ranking()]
    return [name for name in names if not any(is_faster(results, n, name) for n in names)]
