"""Compares a Keras port with the torch model: they are the same, comparable or different."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from suite.contract import Batch
from suite.contract.code_model import GRADIENT, Mismatch, WeightOrigin, WeightTensor
from suite.models.inspect import value_differences as values
from suite.models.inspect import work_differences as work
from suite.models.inspect.examination import ExaminedModel
from suite.models.inspect.graph import Trace, WeightGroup
from suite.models.inspect.layer_differences import compare_settings, explain_incomplete
from suite.models.inspect.pairing import Pairing, Unpaired, pair
from suite.models.inspect.port import Port
from suite.models.inspect.predictions import compare_predictions
from suite.models.inspect.random_differences import compare_draws
from suite.models.inspect.weight_transfer import flattened_channels, transfer

#: How many ways of resolving ambiguities are tried in a row, without one that gets further.
_TRIES = 36


@dataclass(frozen=True)
class Outcome:
    #: None if the ports are the same, `Unpaired` if they are comparable, and else the difference.
    finding: Mismatch | Unpaired | None
    #: The Keras model's tensors, cut from torch's wherever they were paired.
    tensors: tuple[WeightTensor, ...]
    #: The name, error and tolerance of each measure in which the ports agree.
    agreements: tuple[tuple[str, float, float], ...] = ()
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Attempt:
    """One way of pairing, and how far the ports agree under it."""

    choices: Mapping[str, int]
    pairing: Pairing
    tensors: tuple[WeightTensor, ...]
    #: The number of pairs that agree, and a half more if the next one's inputs do too.
    agreed: float
    finding: Mismatch | Unpaired | None
    logits_error: float


class Comparison:
    def __init__(
        self,
        models: Mapping[str, ExaminedModel],
        origins: Mapping[str, WeightOrigin],
        batch: Batch[Any],
    ) -> None:
        self.torch, self.keras = models["torch"], models["keras"]
        self.origins, self.batch = origins, batch
        self.torch.port.set_test_weights(self.torch.port.code.tensors, origins)
        self.reference = self._trace_values(self.torch.port, backward=True)

    def run(self) -> Outcome:
        """Compares values and gradients first, and then the work that leaves those unchanged."""
        pairing = pair(self.torch.trace, self.keras.trace, {})
        extra_work = self.torch.port.extra_work(), self.keras.port.extra_work()
        if mismatch := work.compare_extra_work(*extra_work, pairing):
            return Outcome(mismatch, transfer(self.keras.port.code.tensors, pairing, {}))
        best = self._attempt({})
        while best.finding and (better := self._improve(best)):
            best = better
        # Other gradients may be the fault of Keras' torch backend, so the rest is compared too.
        gradient = best.finding if getattr(best.finding, "check", None) == GRADIENT else None
        best = replace(best, finding=None) if gradient else best
        if isinstance(best.finding, Mismatch):
            return Outcome(best.finding, best.tensors)
        pairing = replace(best.pairing, torch=self.torch.trace)
        if mismatch := (
            (best.finding and work.compare_despite_unpaired(pairing, best.finding))
            or work.compare_relu_caps(pairing)
            or work.compare_dtypes(pairing)
            or self._compare_draws(best)
            or work.compare_flops(pairing)
            or self._compare_predictions(best)
        ):
            return Outcome(gradient or mismatch, best.tensors)
        logits = [] if best.finding else [("port_logits", best.logits_error, values.TOLERANCE)]
        flops = ("port_arithmetic", work.flops_error(pairing), work.FLOPS_TOLERANCE)
        notices = design_notices(a for a, _ in pairing.pairs)
        return Outcome(gradient or best.finding, best.tensors, (*logits, flops), notices)

    def _trace_values(self, port: Port, backward: bool) -> Trace:
        return port.trace(
            self.batch, backward=backward, deterministic=True, float64=True, checksums=True
        )

    def _improve(self, attempt: _Attempt) -> _Attempt | None:
        """Tries other options, latest first, at ambiguities that no agreeing pair has settled."""
        groups = [a for a, _ in attempt.pairing.pairs]
        agreed = [group for group in groups[: int(attempt.agreed)] if not group.bare]
        reached = {group.key for group in groups[: int(attempt.agreed) + 1]}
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
            port.set_test_weights(tensors, self.origins)
            traced = replace(pairing, keras=self._trace_values(port, backward=pairing.complete))
            for a, b in traced.pairs:
                if a.key not in flattened and (channels := flattened_channels(a, b)):
                    flattened[a.key] = channels
                    break
            else:
                agreed, finding = _first_difference(traced, tensors)
                error = values.check_logits(traced).distance
                return _Attempt(choices, pairing, tensors, agreed, finding, error)

    def _compare_predictions(self, attempt: _Attempt) -> Mismatch | None:
        if attempt.finding:  # Ports that are only comparable do not have the same weights.
            return None
        ports = self.torch.port, self.keras.port
        return compare_predictions(ports, attempt.tensors, self.origins, self.batch)

    def _compare_draws(self, attempt: _Attempt) -> Mismatch | None:
        ports = self.torch.port, self.keras.port
        if not any(port.code.random_layers for port in ports):
            return None
        self.keras.port.set_test_weights(attempt.tensors, self.origins)
        torch, keras = (port.trace(self.batch, checksums=True) for port in ports)
        return compare_draws(replace(attempt.pairing, torch=torch, keras=keras))


def _first_difference(
    pairing: Pairing, tensors: tuple[WeightTensor, ...]
) -> tuple[float, Mismatch | Unpaired | None]:
    """Returns how many pairs agree, and why no more do. Both traces must have checksums."""
    checks, pairs = values.check_pairs(pairing), pairing.pairs
    otherwise: Mismatch | Unpaired | None
    if pairing.complete:
        checks.append(values.check_logits(pairing))
        otherwise = values.compare_gradients(pairing, tensors)
        if not otherwise and checks[-1].distance <= values.TOLERANCE:
            checks = []  # The ports compute the same function, however it is written.
    else:
        otherwise, counterpart = explain_incomplete(pairing)
        if counterpart and counterpart.inputs and pairing.stuck and pairing.stuck.inputs:
            # It comes from the trace that was paired, whose steps have other numbers.
            counterpart = pairing.keras.groups[counterpart.key]
            checks.append(values.check_inputs(pairing, len(pairs), pairing.stuck, counterpart))
    failing = values.first_failing(checks)
    for position, (a, b) in enumerate(pairs[: failing.position if failing else None]):
        if mismatch := compare_settings(a, b):
            return position + 0.5, mismatch
    if not failing:
        return len(pairs) + 0.5, otherwise
    agreed = failing.position - 0.5 if failing.pair else failing.position
    return agreed, values.explain(pairing, failing)


def design_notices(torch_groups: Iterable[WeightGroup]) -> tuple[str, ...]:
    """Tells the user where paired layers differ by the frameworks' design."""
    groups = list(torch_groups)
    notices = [f"{a} differs a little from its port: {a.caveat}." for a in groups if a.caveat]
    if doubled := [a for a in groups if a.extra_biases]:
        count = sum(group.weights["bias"].size for group in doubled)
        notices.append(
            f"{doubled[0]} in torch has two biases for each gate where Keras has one, which "
            f"makes {count:,} more parameters in all. Both get the gradient of Keras' one, so "
            "their sum moves twice as fast. The arithmetic is the same."
        )
    return tuple(notices)
