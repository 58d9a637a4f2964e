"""Decides what `tuned` means for a workload on this machine, and remembers it."""

import contextlib
from dataclasses import replace
from pathlib import Path

from suite.contract.options import device_kind
from suite.contract.registry import implementation
from suite.engine.cache_keys import CacheKeys
from suite.engine.search import Search
from suite.errors import StorageError
from suite.plan.candidates import candidates
from suite.plan.contenders import Contender
from suite.plan.duration import Duration
from suite.plan.plan import Plan
from suite.results.schema import Choice
from suite.storage import write_text
from suite.workers.listener import Listener


class Tuner:
    def __init__(self, progress: Listener, keys: CacheKeys) -> None:
        self.progress, self.keys = progress, keys
        #: What this command has chosen, which holds even if the cache cannot be written.
        self.chosen: dict[str, Choice] = {}

    def choose(self, plan: Plan, contender: Contender, may_race: bool) -> Choice | None:
        """Return the remembered choice, or race for one. None leaves the contender its preset."""
        if known := self.chosen.get(_facts(plan, contender)) or self._load(plan, contender):
            return known
        field = candidates(plan, contender)
        if may_race and (field.preset != field.stock or field.changes):
            duration = Duration(plan.workload.model, plan.device, plan.workload.batch_size, 1, 1)
            return self.search(plan, contender, duration.race_s())
        return None

    def adopt(self, plan: Plan, contender: Contender, choice: Choice) -> None:
        """Use a stored run's choice in this command, whatever the cache remembers."""
        self.chosen[_facts(plan, contender)] = choice.model_copy(update={"remembered": True})

    def search(
        self, plan: Plan, contender: Contender, budget_s: float, thorough: bool = False
    ) -> Choice:
        field = candidates(plan, contender, thorough)
        choice = Search(plan, contender, field, budget_s).run(self.progress)
        self.chosen[_facts(plan, contender)] = choice
        # A candidate may have failed by accident, so such a race is not remembered.
        if not any(step.outcome.startswith("failed") for step in choice.steps[:2]):
            self.remember(plan, contender, choice)
        return choice

    def remember(self, plan: Plan, contender: Contender, choice: Choice | None) -> None:
        """None forgets the choice, so that the next run races again."""
        if path := self._path(plan, contender):
            with contextlib.suppress(OSError, StorageError):
                if choice:
                    write_text(path, choice.model_dump_json())
                else:
                    path.unlink(missing_ok=True)

    def _load(self, plan: Plan, contender: Contender) -> Choice | None:
        if path := self._path(plan, contender):
            with contextlib.suppress(OSError, ValueError):  # Absent or damaged: race again.
                stored = Choice.model_validate_json(path.read_bytes())
                path.touch()
                return stored.model_copy(update={"remembered": True})
        return None

    def _path(self, plan: Plan, contender: Contender) -> Path | None:
        return self.keys.path("tuned", plan, contender, _facts(plan, contender))


def preset_notice(plan: Plan, contender: Contender) -> str | None:
    """Say what is doubtful about the options of a tuned contender that has not raced."""
    kind = device_kind(plan.device.id)
    if not (preset := implementation(contender.implementation).tuned.get(kind)):
        return f"{contender.name} has no preset for {kind}: run `tune`."
    return (
        None
        if preset.measured
        else f"{contender.name} has not been measured on {kind}: run `tune`."
    )


def _facts(plan: Plan, contender: Contender) -> str:
    """Describe what a step's time depends on. The samples' values and their number are not that."""
    workload = plan.assignment(contender).workload
    model, data = workload.model, workload.data
    step = (
        (model.sha256, model.fingerprint),
        (data.shape, data.inputs, workload.task, min(workload.batch_size, data.samples)),
        replace(workload.optimizer, learning_rate=0, decay_steps=0),
        (workload.precision, workload.augmentation, workload.loss and workload.loss.sha256),
        (workload.replicas, workload.mode, contender.runs_script and data.sha256),
    )
    who = contender.implementation, contender.python, plan.device.id
    return ascii((step, who, candidates(plan, contender)))
