"""The one engine: parity, then rounds of trials until the stopping rule is met."""

from collections.abc import Callable
from pathlib import Path

from suite.engine.ledger import Ledger
from suite.engine.listener import Listener
from suite.engine.measure import Measurer
from suite.engine.planner import Planner
from suite.engine.process import WorkerFailed
from suite.engine.record import continued, new_results
from suite.engine.verify import Verifier
from suite.plan.plan import Plan
from suite.results import store
from suite.results.schema import Results


class Engine:
    def __init__(self, progress: Listener | None = None) -> None:
        self.progress = progress or Listener()
        self.planner, self.verifier = Planner(), Verifier()

    def check(self, plan: Plan) -> Results:
        """Parity alone."""
        results = new_results(plan)
        self._verify(Ledger(plan, results, lambda results: None, self.progress))
        results.complete = True
        return results

    def run(
        self,
        plan: Plan,
        folder: Path | None = None,
        on_save: Callable[[Results], None] = lambda results: None,
    ) -> Results:
        """Continues the results in `folder`, if there are any. The caller holds the folder."""
        results = new_results(plan)
        if folder and store.find(folder):
            results = continued(store.load(folder), results)

        def save(results: Results) -> None:
            if folder:
                store.save(results, folder)
            on_save(results)

        ledger = Ledger(plan, results, save, self.progress)
        self._verify(ledger)
        Measurer(ledger).measure()
        return results

    def _verify(self, ledger: Ledger) -> None:
        ledger.save()
        for contender, result in ledger.active():
            if result.parity:
                continue
            self.progress.step(f"parity of {contender.name}")
            try:
                found = self.verifier.verify(ledger.plan, contender)
            except WorkerFailed as failure:
                result.status, result.reason = failure.status, failure.reason
            else:
                result.parity, result.versions = list(found.checks), found.versions
                ledger.place(result, found.device)
                ledger.judge(result, found.problem)
            ceilings = (ledger.results.ceiling_gflops, self.verifier.ceiling_gflops(ledger.plan))
            ledger.results.ceiling_gflops = max(filter(None, ceilings), default=None)
            ledger.save()
