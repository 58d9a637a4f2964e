from dataclasses import dataclass
from types import SimpleNamespace

from suite.contract.registry import implementation
from suite.models.weights import initial_weights
from suite.workers.bootstrap import start


@dataclass(frozen=True)
class EpochLosses:
    """Trains as a trial does, and gives each epoch's loss and the last weights."""

    work: object
    epochs: int

    def run(self, emit):
        name, workload, found = self.work.implementation, self.work.workload, []
        trainer = start(name, workload, "cpu", self.work.options)[1](
            workload, "cpu", self.work.options
        )
        trainer.set_weights(initial_weights(workload.model, 0, implementation(name).api))
        trainer.fit(self.epochs, SimpleNamespace(start=lambda: None, stop=found.append))
        return [*map(float, found)], trainer.get_weights()
