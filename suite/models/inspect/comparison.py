"""Holds a Keras port against the torch model: the same, comparable or different."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from suite.contract.code_model import Mismatch, Origin, Tensor
from suite.models.inspect import value_differences as values
from suite.models.inspect import work_differences as work
from suite.models.inspect.draw_differences import compare_draws
from suite.models.inspect.examination import Examined
from suite.models.inspect.graph import Trace, Unpaired, both
from suite.models.inspect.layer_differences import compare_settings, explain_rest
from suite.models.inspect.pairing import Pairing, pair
from suite.models.inspect.weight_transfer import carried, find_turn, paired
from suite.models.weights import draw_tensors

#: How many ways of pairing twins are tried in a row, without one that gets further.
_TRIES = 36


@dataclass(frozen=True)
class Attempt:
    """One way of pairing, and how far the ports agree under it."""

    choices: Mapping[str, int]
    pairing: Pairing
    #: The Keras model's.
    tensors: tuple[Tensor, ...]
    #: The number of pairs that agree, and a half if the next one's inputs do too.
    agreed: float
    finding: Mismatch | Unpaired | None
    #: The distance between the ports' logits.
    logits: float = 1.0


class Comparison:
    def __init__(
        self,
        ours: Examined,
        theirs: Examined,
        origins: Mapping[str, Origin],
        batch: tuple[np.ndarray, np.ndarray],
    ) -> None:
        self.ours, self.theirs, self.origins, self.batch = ours, theirs, origins, batch
        ours.port.set_weights(draw_tensors(ours.port.code.tensors, origins, 0, distinct=True))
        self.exact = ours.port.trace(*batch, silent=True, wide=True, sketches=True)

    def outcome(self) -> Attempt:
        ours, theirs = self.ours.step, self.theirs.step
        additions = self.ours.port.additions(), self.theirs.port.additions()
        pairing = pair(ours, theirs, {})
        if added := work.compare_additions(*additions, ours, theirs, pairing):
            return Attempt({}, pairing, carried(self._own, ours, theirs, pairing, {}), 0, added)
        best = self._attempt({})
        while best.finding and (better := self._improve(best)):
            best = better
        pairing, finding = best.pairing, best.finding
        if isinstance(finding, Mismatch):
            return best
        found = work.compare_unpaired(ours, theirs, pairing, finding) if finding else None
        found = found or work.compare_ceilings(ours, theirs, pairing)
        found = found or work.compare_types(ours, theirs, pairing) or self._compare_draws(best)
        return replace(
            best, finding=found or work.compare_arithmetic(ours, theirs, pairing) or finding
        )

    def agreements(self, outcome: Attempt) -> tuple[tuple[str, float, float], ...]:
        error = work.arithmetic_error(self.ours.step, self.theirs.step)
        logits = [] if outcome.finding else [("port_logits", outcome.logits, values.TOLERANCE)]
        return (*logits, ("port_arithmetic", error, work.ARITHMETIC))

    def notices(self, pairing: Pairing) -> list[str]:
        """Where paired layers differ by the frameworks' design."""
        pairs = list(paired(self.ours.step, self.theirs.step, pairing))
        found = [f"{both(a, b)} differ a little: {a.caveat}." for a, b in pairs if a.caveat]
        if doubled := [a for a, _ in pairs if a.extras]:
            count = sum(unit.parts["bias"].size for unit in doubled)
            found.append(
                f"{doubled[0]} in torch has two biases for each gate where Keras has one, which "
                f"makes {count:,} more parameters in all. Both get the gradient of Keras' one, so "
                "their sum moves twice as fast. The arithmetic is the same."
            )
        return found

    @property
    def _own(self) -> tuple[Tensor, ...]:
        return self.theirs.port.code.tensors

    def _improve(self, attempt: Attempt) -> Attempt | None:
        """Try the other options at the forks that no agreeing unit has confirmed, latest first."""
        units = [self.exact.units[key] for key in attempt.pairing.partners]
        agreed = [unit for unit in units[: int(attempt.agreed)] if unit.kind != "bare"]
        reached = {unit.key for unit in units[: int(attempt.agreed) + 1]}
        forks = [
            fork
            for fork in attempt.pairing.forks
            if fork.twins & reached and not any(fork.twins <= unit.upstream for unit in agreed)
        ]
        ways = itertools.product(*(range(fork.options) for fork in forks))
        for way in itertools.islice(ways, _TRIES):
            changes = {fork.key: option for fork, option in zip(forks, way, strict=True)}
            if any(attempt.choices.get(key, 0) != option for key, option in changes.items()):
                other = self._attempt({**attempt.choices, **changes})
                if not other.finding or other.agreed > attempt.agreed:
                    return other
        return None

    def _attempt(self, choices: Mapping[str, int]) -> Attempt:
        ours, port = self.exact, self.theirs.port
        pairing = pair(ours, self.theirs.step, choices)
        x, y = self.batch
        turns: dict[str, int] = {}
        while True:
            tensors = carried(self._own, ours, self.theirs.step, pairing, turns)
            port.set_weights(draw_tensors(tensors, self.origins, 0, distinct=True))
            labels = y if pairing.complete else None
            theirs = port.trace(x, labels, silent=True, wide=True, sketches=True)
            found = ((a.key, find_turn(a, b)) for a, b in paired(ours, theirs, pairing))
            turn = next(((key, c) for key, c in found if c and key not in turns), None)
            if not turn:
                agreed, finding = self._judge(theirs, pairing, tensors)
                logits = values.at_logits(ours, theirs, 0).distance
                return Attempt(choices, pairing, tensors, agreed, finding, logits)
            turns.update([turn])

    def _judge(
        self, theirs: Trace, pairing: Pairing, tensors: tuple[Tensor, ...]
    ) -> tuple[float, Mismatch | Unpaired | None]:
        """How many pairs agree, and what the first difference is."""
        ours, pairs = self.exact, list(paired(self.exact, theirs, pairing))
        checkpoints = values.at_pairs(ours, theirs, pairs, {unit.key for unit in pairing.free})
        last: Mismatch | Unpaired | None
        if pairing.complete:
            checkpoints.append(end := values.at_logits(ours, theirs, len(pairs)))
            last = values.compare_gradients(ours, theirs, pairs, tensors)
            if not last and end.distance <= values.TOLERANCE:
                checkpoints = []  # The same function, however it is written.
        else:
            last, rival = explain_rest(ours, self.theirs.step, pairing)
            if rival and pairing.stuck and pairing.stuck.inputs and rival.inputs:
                rival = theirs.units[rival.key]
                checkpoints.append(values.at_inputs(ours, theirs, len(pairs), pairing.stuck, rival))
        failing = values.first_failing(checkpoints)
        for position, (a, b) in enumerate(pairs[: failing.position if failing else None]):
            if found := compare_settings(a, b):
                return position + 0.5, found
        if not failing:
            return len(pairs) + 0.5, last
        doubtful = {fork.key for fork in pairing.forks} | {k for k, m in pairing.moves.items() if m}
        doubtful = {key for key in doubtful if ours.units[key].kind == "bare"}
        agreed = failing.position - 0.5 * bool(failing.pair)
        return agreed, values.explain(ours, theirs, pairs, failing, doubtful)

    def _compare_draws(self, attempt: Attempt) -> Mismatch | None:
        ports, x = (self.ours.port, self.theirs.port), self.batch[0]
        if not any(port.code.drawing for port in ports):
            return None
        ports[1].set_weights(draw_tensors(attempt.tensors, self.origins, 0, distinct=True))
        ours, theirs = (port.trace(x, silent=False, sketches=True) for port in ports)
        return compare_draws(ours, theirs, attempt.pairing, len(x))
