"""What a run's intervals show about the order of its contenders."""

from suite.results.schema import Results


def is_faster(results: Results, a: str, b: str) -> bool:
    found = results.comparison(a, b)
    return found is not None and found.verdict == "faster"


def groups(results: Results) -> list[list[str]]:
    """As many as there can be, such that each member is faster than all in later groups."""
    names = [contender.name for contender in results.ranking()]

    def deficit(name: str) -> int:
        return sum(is_faster(results, n, name) - is_faster(results, name, n) for n in names)

    # Not by their times, which mislead when contenders have missed different rounds.
    order = sorted(names, key=deficit)
    found, first = [], 0
    for cut in range(1, len(order) + 1):
        if all(is_faster(results, a, b) for a in order[:cut] for b in order[cut:]):
            found.append(sorted(order[first:cut], key=names.index))
            first = cut
    return found


def winner(results: Results) -> str | None:
    """The contender that is faster than every other ranked one."""
    found = groups(results)
    return found[0][0] if len(found) > 1 and len(found[0]) == 1 else None


def unbeaten(results: Results) -> list[str]:
    names = [contender.name for contender in results.ranking()]
    return [name for name in names if not any(is_faster(results, n, name) for n in names)]
