"""Searches for an implementation's fastest options: stock against the preset, then each change."""

import contextlib
from dataclasses import replace

from suite.contract import Workload
from suite.contract.options import Options, Value
from suite.contract.registry import implementation
from suite.engine.race import MARGIN, Entrant, Race
from suite.engine.runner import TrialSpec
from suite.plan.candidates import Candidates, effective
from suite.plan.contenders import Contender, format_option
from suite.plan.duration import Duration
from suite.plan.plan import Plan
from suite.results.schema import Choice, SearchStep
from suite.workers.jobs import Assignment
from suite.workers.listener import Listener
from suite.workers.script_jobs import trial_kind

#: The challengers in one heat, and the time that a lap should take.
_CHALLENGERS, _LAP_S = 2, 0.3


def _few_batches(plan: Plan, replicas: int) -> Workload:
    """Return the workload of one lap: whole batches of one replica, so that one shape compiles."""
    workload, samples = plan.workload, plan.workload.data.samples
    size = max(1 if workload.inference else 2, min(workload.batch_size, samples) // replicas)
    steps = round(_LAP_S / Duration(workload.model, plan.device, size, 1, 1).step_s())
    batches = max(1, samples // size)
    group = min(workload.optimizer.accumulate, batches)  # Every lap needs as many updates.
    data = workload.data.subsampled(size * group * max(1, min(steps, batches) // group))
    optimizer = replace(workload.optimizer, accumulate=group)
    return replace(workload, data=data, batch_size=size, optimizer=optimizer)


class Search:
    """It runs on one device and with the default pipeline, whatever the contender has."""

    def __init__(
        self, plan: Plan, contender: Contender, field: Candidates, budget_s: float
    ) -> None:
        self.plan, self.field = plan, field
        self.name, self.python = contender.implementation, contender.python
        self.race = Race(plan.device, budget_s, not plan.one_process_at_a_time)
        self.workload = _few_batches(plan, contender.replicas.count)
        #: The options that have found nothing to change, and so are not worth varying, unless
        #: they have acted in other company.
        self.idle: set[str] = set()
        self.acted: set[str] = set()
        self.entered: dict[Entrant, SearchStep] = {}
        self.steps: list[SearchStep] = []
        self.leaders: list[Entrant] = []

    def run(self, progress: Listener) -> Choice:
        with contextlib.closing(self.race):
            # The preset runs first, so that its time can cut short a far slower stock.
            first = (
                self._enter("the preset", self.field.preset),
                self._enter("stock", self.field.stock),
            )
            self._heat([entrant for entrant in first if entrant], progress)
            pending = list(self.field.changes)
            while pending:
                base, heat = self._base(), dict[Entrant, Options]()
                while pending and len(heat) < _CHALLENGERS:
                    change = pending.pop(0)
                    name = ",".join(format_option(*item) for item in change.items())
                    if entrant := self._enter(name, {**base, **change}, self.race.left_s > 0):
                        heat[entrant] = change
                # If both changes help, the lesser one is tried again on top of the other.
                pending[:0] = [heat[each] for each in self._heat(list(heat), progress)]
        stock = self.field.stock
        chain = [effective(self.name, e.options, stock, e.idle) for e in reversed(self.leaders)]
        chain = [*filter(None, chain), {}]  # Stock is the last resort.
        return Choice(options=chain[0], runners_up=chain[1:], steps=self.steps)

    def _effective(self, options: Options) -> dict[str, Value]:
        """Return what tells a candidate from others, which an implied option does not."""
        implied = [o.name for o in implementation(self.name).options if options.get(o.implied_by)]
        idle = {*(self.idle - self.acted), *implied}
        return effective(self.name, options, self.field.stock, idle)

    def _base(self) -> Options:
        """Changes go on top of the leader. Until stock is beaten, they go on top of the preset."""
        options = self.leaders[-1].options if self.leaders else self.field.stock
        return options if self._effective(options) else self.field.preset

    def _enter(self, change: str, options: Options, in_time: bool = True) -> Entrant | None:
        """Return None if the same options have raced already, or if the time is spent."""
        own = self._effective(options)
        if any(own == self._effective(other.options) for other in self.entered):
            return None
        name = Contender(self.name, given=own).name
        self.steps.append(
            SearchStep(change=change, contender=name, outcome="not tried: out of time")
        )
        if not in_time:
            return None
        work = Assignment(self.name, options, self.plan.device.id, self.workload)
        job = trial_kind(work)(work, epochs=10_000, early_readback=True, hurries=True)
        spec = TrialSpec(name, job, self.python, self.plan.timeout_s)
        entrant = Entrant(spec, has_public_data=self.plan.has_public_data)
        self.entered[entrant] = self.steps[-1]
        return entrant

    def _heat(self, entrants: list[Entrant], progress: Listener) -> list[Entrant]:
        """Return the entrants that beat the leader with which the heat began."""
        if not entrants:
            return []
        changes = " and ".join(self.entered[entrant].change for entrant in entrants)
        progress.step(f"tuning {self.name}: {changes}")
        leader = self.leaders[-1] if self.leaders else None
        self.race.heat(entrants, leader)
        laps_in_epoch = self.plan.workload.steps_per_epoch / self.workload.steps_per_epoch
        # Stock has to be beaten, so it is judged first.
        for entrant in sorted(entrants, key=lambda e: self.entered[e].change != "stock"):
            self.idle.update(entrant.idle)
            step, leader_s = self.entered[entrant], self.leaders and self.leaders[-1].lap_s
            step.outcome = entrant.problem or "dropped"
            step.wall_s = entrant.runner.wall_s if entrant.runner else entrant.wall_s
            if entrant.lap_s:
                self.acted.update(
                    effective(self.name, entrant.options, self.field.stock, entrant.idle)
                )
                step.epoch_s = entrant.lap_s * laps_in_epoch
                step.warm_up_s = max(0.0, entrant.first_lap_s - entrant.lap_s)
                step.speedup = leader_s / entrant.lap_s if leader_s else None
                if step.speedup is None or step.speedup > self._margin(entrant, self.leaders[-1]):
                    step.outcome = "kept"
                    self.leaders.append(entrant)
        if not (leader and leader.lap_s):
            return []
        return [e for e in entrants if e.lap_s and leader.lap_s / e.lap_s > self._margin(e, leader)]

    def _margin(self, challenger: Entrant, leader: Entrant) -> float:
        """Return how many times as fast as the leader the challenger must be."""
        own, leading = self._effective(challenger.options), self._effective(leader.options)
        doubted = {option.name for option in implementation(self.name).options if option.must_gain}
        only_drops = own != leading and own == {
            k: v for k, v in leading.items() if k not in doubted
        }
        return 1 / MARGIN if only_drops else MARGIN
