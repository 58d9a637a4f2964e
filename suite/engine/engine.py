"""The one engine: parity, then rounds of trials until the stopping rule is met."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from suite.contract import CodeModel
from suite.engine import forecast
from suite.engine.disturbance import Pauses
from suite.engine.ledger import Ledger
from suite.engine.measure import Measurer
from suite.engine.record import continued, new_results, revive
from suite.engine.retry_policy import Setbacks
from suite.engine.verify import Verifier
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.results import store
from suite.results.schema import Results
from suite.storage import write_text
from suite.workers.listener import Listener
from suite.workers.nodes.leader import leading
from suite.workers.peer import WorkerFailed
from suite.workers.team import OtherNodes


class Engine:
    def __init__(self, progress: Listener | None = None) -> None:
        self.progress = progress or Listener()
        self.planner, self.verifier = Planner(self.progress), Verifier(self.progress)
        self.always_busy = False

    def check(self, plan: Plan) -> Results:
        """Parity alone, and afresh."""
        results = new_results(plan)
        with self._other_nodes(plan) as nodes, (pauses := Pauses()).ticking():
            ledger = Ledger(plan, results, lambda results: None, self.progress, pauses, nodes)
            self._verify(ledger, reuse=False)
        results.complete = True
        return results

    def run(
        self,
        plan: Plan,
        folder: Path | None = None,
        on_save: Callable[[Results], None] = lambda results: None,
    ) -> Results:
        """Continues the results in `folder`, if there are any. The caller holds the folder."""
        results, revived = new_results(plan), []
        if folder and store.find(folder):
            fresh, results = results, continued(store.load(folder), results)
            revived = revive(results, fresh)

        def save(results: Results) -> None:
            if folder:
                store.save(results, folder)
            on_save(results)

        with self._other_nodes(plan) as nodes, (pauses := Pauses()).ticking():
            ledger = Ledger(plan, results, save, self.progress, pauses, nodes)
            ledger.save()
            if folder:
                _keep_port(plan, folder)
            if not any(result.trials for result in results.contenders):
                forecast.warn_before_parity(ledger)
            if not plan.settings.skip_parity:
                self._verify(ledger, reuse=True)
            setbacks = Setbacks(ledger, self.always_busy)
            Measurer(ledger, setbacks).measure(owes_round=any(result.active for result in revived))
        self.always_busy = setbacks.always_busy
        return results

    def _other_nodes(self, plan: Plan) -> contextlib.AbstractContextManager[OtherNodes | None]:
        return leading(plan, self.progress) if plan.settings.nodes > 1 else contextlib.nullcontext()

    def _verify(self, ledger: Ledger, reuse: bool) -> None:
        self.verifier.nodes = ledger.nodes
        unchecked = [contender for contender, result in ledger.active() if not result.parity]
        with contextlib.closing(self.verifier.verify(ledger.plan, unchecked, reuse)) as findings:
            for contender, found in findings:
                result = ledger.results.contender(contender.name)
                if isinstance(found, WorkerFailed):
                    result.status, result.reason = found.status, found.reason
                else:
                    result.parity, result.versions = list(found.checks), found.versions
                    result.parity_reused = found.reused
                    ledger.place(result, found.device)
                    ledger.judge(result, found.problem)
                ledger.save()


def _keep_port(plan: Plan, folder: Path) -> None:
    model = plan.workload.model
    if isinstance(model, CodeModel) and model.generated:
        file = folder / f"{model.generated}_port.py"
        if not file.exists():  # The user may have worked on it since.
            write_text(file, model.code[model.generated].source.text)
