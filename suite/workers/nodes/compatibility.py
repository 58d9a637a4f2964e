"""What all nodes must have in common."""

from suite.contract.options import device_kind
from suite.contract.registry import BUILT_IN, implementation
from suite.engine.parity_cache import source_digest
from suite.engine.record import workload_facts
from suite.plan.plan import Plan
from suite.workers.installation import ListVersions
from suite.workers.peer import WorkerFailed
from suite.workers.process import run_job


def likeness(plan: Plan) -> dict[str, str]:
    facts = workload_facts(plan)
    found = {key: str(value) for key, value in facts.aspects().items()}
    found |= {
        "data": f"{facts.data.samples:,} samples, {facts.data.sha256[:8]}",
        "model": f"{facts.model.parameters:,} parameters, {facts.model.sha256[:8]}",
        "the model's operations or imports": (facts.model.fingerprint or "")[:8],
        "device": device_kind(plan.device.id),
        "contenders": " ".join(contender.name for contender in plan.contenders),
        "epochbench's code": "".join(source_digest(name)[:4] for name in ("suite", *BUILT_IN)),
    }
    for contender in plan.contenders:
        job = ListVersions(implementation(contender.implementation).requires)
        try:
            versions = run_job(job, contender.python)
        except WorkerFailed as failure:
            versions = {"Python": failure.reason}
        own = {**versions, **contender.options, "availability": contender.unavailable or "fine"}
        found |= {f"{contender.name}'s {key}": str(value) for key, value in own.items()}
    return found


def differences(ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    shared = (key for key in ours if key in theirs and ours[key] != theirs[key])
    return [f"{key} ({theirs[key]} against {ours[key]})" for key in shared]
