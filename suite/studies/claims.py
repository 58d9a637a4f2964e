"""`claims`: runs the experiments behind the published claims, each of them once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from suite.errors import BadInput
from suite.plan.plan import Plan
from suite.plan.settings import parse_settings
from suite.results.command import flag
from suite.results.facts import Machine
from suite.results.schema import Results
from suite.results.study import ClaimResult, Study
from suite.studies.claim_evidence import Evidence
from suite.studies.claim_rules import CLAIMS
from suite.studies.recorder import Invocation, StudyRecorder

_ROWS, _COLUMNS = 100_000, 32
#: Only the table's size matters to indexing, so its values are seeded noise, and the flags that
#: describe the user's data and model are unset.
_TABLE_SETTINGS = {
    **dict.fromkeys(("image_size", "channels", "label", "drop", "decimal")),
    **dict.fromkeys(("encoding", "quotes", "task", "inputs", "augment")),
    **dict.fromkeys(("torch_model", "keras_model")),
    "data": f"synthetic:{_COLUMNS}:2",
    "samples": _ROWS,
    "normalize": "half",
    "port": False,
}


@dataclass(frozen=True)
class Experiment:
    minutes: float
    settings: Mapping[str, Any] = field(default_factory=dict)
    needs_gpu: bool = False


EXPERIMENTS = {
    "frameworks": Experiment(10),
    "frameworks-tf32": Experiment(5, {"precision": "tf32"}, needs_gpu=True),
    "frameworks-16-bit": Experiment(5, {"precision": "float16"}, needs_gpu=True),
    "pipelines": Experiment(7.5),
    "pipelines-tuned": Experiment(4),
    "batch-32": Experiment(3, {"batch_size": 32}),
    "batch-512": Experiment(3, {"batch_size": 512}),
    "table": Experiment(1, {"load_only": True, "model": "mlp", **_TABLE_SETTINGS}),
}


def judge(id: str, runs: Mapping[str, Results], machine: Machine) -> ClaimResult:
    claim = CLAIMS[id]
    evidence = Evidence(runs)
    if claim.needs_gpu and not machine.accelerator:
        verdict, reason = "not_testable", "it needs a GPU that all contenders can use"
    else:
        verdict, reason = claim.judge(evidence)
        if claim.made_for_gpu and not machine.accelerator and verdict != "not_testable":
            reason = f"on a CPU, for a claim made for a GPU: {reason}"
    ours = f"This run used {machine.accelerator or f'{machine.cores} cores of {machine.cpu}'}"
    if workload := next((runs[name].workload for name in claim.needs if name in runs), None):
        ours += f" with {workload.model.name} on {workload.data.name}"
    if claim.from_the_blog:
        differences = f"The author used an RTX 4060 Ti and a CNN that is not available. {ours}."
    else:
        differences = (
            f"The article's machine and table are not known. {ours}: a table of {_ROWS:,} rows "
            f"and {_COLUMNS} columns."
        )
    return ClaimResult(
        id=id,
        verdict=verdict,
        reason=reason,
        claim=claim.text,
        source=claim.source,
        rule=claim.rule,
        differences=differences,
        evidence=evidence.findings,
    )


def run(session: Invocation) -> Study:
    settings = parse_settings(session.given)
    planner = session.engine.planner
    ids = list(dict.fromkeys(settings.contenders or CLAIMS))
    if unknown := [id for id in ids if id not in CLAIMS]:
        raise BadInput(f"There is no claim {unknown[0]!r}. Choose from: {', '.join(CLAIMS)}.")
    for key in ("mode", "batch_size", "precision", "load_only", "unchecked", "skip_parity"):
        if getattr(settings, key) != type(settings).model_fields[key].default:
            raise BadInput(f"The claims' experiments set {flag(key)} themselves. Leave it out.")
    wanted = [role for id in ids for roles in CLAIMS[id].needs.values() for role in roles]
    implementations = tuple(dict.fromkeys(role.implementation for role in wanted))
    settings = settings.replace(epochs=settings.epochs or 2)
    base = planner.plan(settings.replace(contenders=implementations))
    on_gpu = base.device.id != "cpu"
    testable = [CLAIMS[id] for id in ids if on_gpu or not CLAIMS[id].needs_gpu]
    plans: dict[str, Plan] = {}
    for name, experiment in EXPERIMENTS.items():
        needed = dict.fromkeys(role for claim in testable for role in claim.needs.get(name, ()))
        if needed and (on_gpu or not experiment.needs_gpu):
            contenders = [role.contender() for role in needed]
            plan = planner.plan(settings.replace(**experiment.settings), contenders)
            plans[name] = replace(
                plan,
                also_time_loading=name == "pipelines",
                always_time_startup=name == "frameworks",
            )
    study = StudyRecorder(session, "claims", base)

    def judge_all() -> None:
        study.record.claims = [judge(id, study.record.runs, study.record.machine) for id in ids]

    planned_minutes = sum(EXPERIMENTS[name].minutes for name in plans)
    for name, plan in plans.items():
        scale = settings.max_minutes / planned_minutes if settings.max_minutes else 1
        rule = replace(plan.rule, budget_s=60 * scale * EXPERIMENTS[name].minutes, min_rounds=3)
        study.run(name, replace(plan, rule=rule), judge_all)
    judge_all()
    return study.finish()
