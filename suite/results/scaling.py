"""Works out speed-ups from a run that has its contenders with several numbers of replicas."""

from dataclasses import dataclass

from suite.results.schema import Comparison, ContenderResult, Results


@dataclass(frozen=True)
class Step:
    """Compares a contender with itself at the fewest replicas that it was ranked with."""

    base: ContenderResult
    scaled: ContenderResult
    #: The time of `base` divided by that of `scaled`.
    speedup: Comparison

    @property
    def factor(self) -> float:
        """The growth in replicas, which is also the ideal speed-up."""
        return self.scaled.replicas / self.base.replicas


def plain_name(contender: ContenderResult) -> str:
    return contender.name.removesuffix(f"@{contender.replicas}")


def steps(results: Results) -> list[Step]:
    ranked = results.ranking()
    bases: dict[str, ContenderResult] = {}
    steps = []
    for contender in (each for each in results.contenders if each in ranked):
        base = bases.setdefault(plain_name(contender), contender)
        if speedup := results.comparison(base.name, contender.name):
            steps.append(Step(base, contender, speedup))
    return steps


def by_count(results: Results) -> dict[int, Results]:
    """Split a run into one for each number of replicas."""
    parts = {}
    for count in sorted({contender.replicas for contender in results.contenders}):
        own = [contender for contender in results.contenders if contender.replicas == count]
        names = {contender.name for contender in own}
        pairs = [pair for pair in results.comparisons if {pair.a, pair.b} <= names]
        parts[count] = results.model_copy(update={"contenders": own, "comparisons": pairs})
    return parts
