"""Takes the place of worker processes where a test is about what the parent does."""

from dataclasses import replace

from suite.contract import Readback
from suite.engine.process import Outcome
from suite.worker.jobs import Epoch, Measurement


class Workers:
    def __init__(self):
        self.order, self.changes, self.versions, self.loss = [], {}, {"x": "1"}, 1.0
        self.seconds, self.before = 1.0, lambda job: None

    def __call__(self, job, python, patience_s, on_epoch):
        self.before(job)
        name, epochs = job.assignment.implementation, 1 + job.epochs
        self.order.append(name)
        steps = epochs * job.assignment.workload.steps_per_epoch * job.train
        readback = Readback("cpu", 1e-3, 0, [0.5], "float32", False, False, steps)
        readback = replace(readback, **self.changes.get(name, {}))
        on_epoch(epoch := Epoch(self.seconds, self.loss))
        found = Measurement(
            [epoch] * epochs, [epoch] * job.also_load, readback, self.versions, 1, None, 0.5
        )
        return Outcome(found, 1.0, 5.0, 0.0, None)
