"""Takes the place of worker processes where a test is about what the parent does."""

from dataclasses import replace

from suite.contract import Readback
from suite.engine.parity_cache import Verification
from suite.engine.runner import TrialFailed, TrialOutcome
from suite.results.schema import Check
from suite.workers.events import Epoch
from suite.workers.handle import WorkerFailed
from suite.workers.jobs import Measurement


def pass_parity(verifier, plan, contenders, reuse, nodes):
    passed = Verification([Check(check="logits", error=0, tolerance=1)], None, "cpu")
    yield from ((contender, passed) for contender in contenders)


class Workers:
    """Stands in for `take_turns`. A test sets its attributes to say what the trials report."""

    def __init__(self):
        self.seconds = 1.0
        self.loss = 1.0
        self.ceiling = 100.0
        self.versions = {"x": "1"}
        #: By implementation, the fields of its readback that differ from the right ones.
        self.changes = {}
        #: This is called with each job, and may raise.
        self.before = lambda job: None
        #: The implementation of each trial so far.
        self.order = []
        #: A lap's time in a race, from the options. By default the presets win.
        self.lap_s = lambda options: 1 if options["bias_last"] else 2
        self.raced = []
        #: How many ran together in the latest call.
        self.together = 0

    def heat(self, race, entrants, leader):
        """Stands in for `Race.heat`."""
        for entrant in entrants:
            self.raced.append(options := entrant.spec.job.assignment.options)
            entrant.lap_s = self.lap_s(options)

    def __call__(self, specs, device, monitor, *, slices, start_alone, on_first_epoch):
        self.together = len(specs)
        outcomes = []
        for spec in specs:
            job = spec.job
            try:
                self.before(job)
            except WorkerFailed as failure:
                raise TrialFailed(spec.name, failure) from None
            self.order.append(name := job.assignment.implementation)
            workload = job.assignment.workload
            steps = (1 + job.epochs) * workload.steps_per_epoch if job.train else 0
            loaded = job.all_epochs * workload.steps_per_epoch - steps
            rates = [] if workload.model.name in ("mlp", "lenet") else [0.5]
            readback = Readback("cpu", 1e-3, 0, rates, "float32", False, False, steps, loaded)
            replicas = workload.replicas.count
            readback = replace(readback, **{"replicas": replicas} | self.changes.get(name, {}))
            on_first_epoch(self.seconds)
            ceiling = self.ceiling if job.measure_ceiling else None
            measured = Measurement(
                readback, self.versions, 1, None, 0.5 if job.score else None, ceiling
            )
            epochs = [Epoch(self.seconds, self.loss)] * job.all_epochs
            startup_s = len(self.order) if start_alone or len(specs) == 1 else None
            outcomes.append(TrialOutcome(measured, epochs, startup_s, 5.0, slices))
        monitor.check([], last=True)
        return outcomes
