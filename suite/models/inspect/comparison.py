"""Compares a Keras port with the torch model: they are the same, comparable or different.

Pairing only proposes which weight goes where. The numbers of a training step then decide.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from suite.contract import Batch
from suite.contract.code_model import Mismatch, WeightOrigin, WeightTensor
from suite.models.inspect import locating
from suite.models.inspect import work_differences as work
from suite.models.inspect.direct_comparison import Outcome, compare_directly, training_step
from suite.models.inspect.examination import ExaminedModel
from suite.models.inspect.mask_differences import compare_masks
from suite.models.inspect.pairing import Pairing, Unpaired, pair
from suite.models.inspect.predictions import PREDICTIONS
from suite.models.inspect.weight_transfer import flattened_channels, transfer

#: How many ways of resolving ambiguities are tried in a row, without one that gets further.
_TRIES = 36


def compare(
    models: Mapping[str, ExaminedModel],
    origins: Mapping[str, WeightOrigin],
    batch: Batch[Any],
    claimed: bool,
) -> Outcome:
    """If the translator has `claimed` where each weight goes, pairing only names a difference."""
    own = models["keras"].port.code.tensors
    direct = compare_directly(models, own, origins, batch) if claimed else None
    if direct and getattr(direct.finding, "check", None) in (None, PREDICTIONS):
        return direct
    mask, best = compare_masks(models, origins, batch), _Search(models, origins, batch).best()
    pairing = replace(best.pairing, torch=models["torch"].trace, keras=models["keras"].trace)
    found: Mismatch | Unpaired | None = None
    ports = models["torch"].port, models["keras"].port
    if not any(port.code.source.text for port in ports):  # A generated one shows it in numbers.
        found = work.compare_extra_work(*(port.extra_work() for port in ports))
    if not found and not isinstance(best.finding, Mismatch):
        found = work.compare_layers(pairing, best.finding) or work.compare_dtypes(pairing)
    if direct and getattr(direct.finding, "check", None) == "gradient" and not (mask or found):
        return direct  # The outputs agree, so any layers that seem to differ were wrongly paired.
    if found := mask or found or best.finding:
        if isinstance(found, Unpaired):
            found = work.compare_draws(best.pairing) or work.compare_flops(pairing) or found
        if direct:
            return replace(direct, finding=found) if isinstance(found, Mismatch) else direct
        return Outcome(found, best.tensors, work.agreements(pairing, found))
    return direct or compare_directly(models, best.tensors, origins, batch)


@dataclass(frozen=True)
class _Attempt:
    """One way of pairing, and how far the ports agree under it."""

    choices: Mapping[str, int]
    pairing: Pairing
    tensors: tuple[WeightTensor, ...]
    #: The number of pairs that agree, and whether the next one's inputs do too.
    agreed: tuple[int, bool]
    finding: Mismatch | Unpaired | None


class _Search:
    def __init__(
        self,
        models: Mapping[str, ExaminedModel],
        origins: Mapping[str, WeightOrigin],
        batch: Batch[Any],
    ) -> None:
        self.keras, self.origins, self.batch = models["keras"], origins, batch
        port = models["torch"].port
        self.reference = training_step(port, port.code.tensors, origins, batch, checksums=True)

    def best(self) -> _Attempt:
        best = self._attempt({})
        while best.finding and (better := self._improve(best)):
            best = better
        return best

    def _improve(self, attempt: _Attempt) -> _Attempt | None:
        """Tries other options, latest first, at ambiguities that no agreeing pair has settled."""
        groups, count = [a for a, _ in attempt.pairing.pairs], attempt.agreed[0]
        agreed = [group for group in groups[:count] if not group.bare]
        reached = {group.key for group in groups[: count + 1]}
        unsettled = {
            each.key: range(each.options)
            for each in attempt.pairing.ambiguities
            if each.lookalikes & reached and not any(each.lookalikes <= g.upstream for g in agreed)
        }
        for options in itertools.islice(itertools.product(*unsettled.values()), _TRIES):
            changes = dict(zip(unsettled, options, strict=True))
            if any(attempt.choices.get(key, 0) != option for key, option in changes.items()):
                other = self._attempt({**attempt.choices, **changes})
                if not other.finding or other.agreed > attempt.agreed:
                    return other
        return None

    def _attempt(self, choices: Mapping[str, int]) -> _Attempt:
        """Pairs the ports, and runs the Keras one with torch's weights."""
        port, pairing = self.keras.port, pair(self.reference, self.keras.trace, choices)
        flattened: dict[str, int] = {}
        while True:  # Each flattened image that is found changes the values behind it.
            tensors = transfer(port.code.tensors, pairing, flattened)
            trace = training_step(port, tensors, self.origins, self.batch, checksums=True)
            traced = replace(pairing, keras=trace)
            for a, b in traced.pairs:
                if a.key not in flattened and (channels := flattened_channels(a, b)):
                    flattened[a.key] = channels
                    break
            else:
                return _Attempt(choices, traced, tensors, *_first_difference(traced))


def _first_difference(pairing: Pairing) -> tuple[tuple[int, bool], Mismatch | Unpaired | None]:
    checks, everything = [*locating.value_checks(pairing)], (len(pairing.partners), True)
    if pairing.complete and checks[-1].distance <= locating.TOLERANCE:
        return everything, None  # The ports compute the same function, however it is written.
    if not (failing := locating.first_failing(checks)):
        return everything, locating.explain_incomplete(pairing)
    is_output = failing.pair is not None
    return (failing.position - is_output, is_output), locating.explain(pairing, failing)
