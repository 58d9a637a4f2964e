"""`claims`: runs the experiments behind the published claims, and judges each claim."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from suite.errors import BadInput
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.plan.settings import Settings, parse_settings
from suite.results.command import flag
from suite.results.facts import Machine
from suite.results.schema import Results
from suite.results.study import ClaimResult, Study
from suite.studies.claim_evidence import Evidence
from suite.studies.claim_experiments import (
    COLUMNS,
    ROWS,
    STAGES,
    default_data,
    experiments,
    later_stages,
)
from suite.studies.claim_rules import CLAIMS
from suite.studies.recorder import Invocation, StudyRecorder

_MINUTES, _GPU_MINUTES = 18.5, 38.5
_OWN_FLAGS = ("script", "mode", "batch_size", "load_only", "unchecked", "skip_parity")


def judge(id: str, evidence: Evidence, machine: Machine) -> ClaimResult:
    claim = CLAIMS[id]
    if claim.needs_gpu and not machine.accelerator:
        verdict, reason = "not_testable", "it needs a GPU that all contenders can use"
    else:
        verdict, reason = claim.judge(evidence)
        if claim.made_for_gpu and not machine.accelerator and verdict != "not_testable":
            reason = f"on a CPU, for a claim made for a GPU: {reason}"
    ours = f"This run used {machine.accelerator or f'{machine.cores} cores of {machine.cpu}'}"
    if claim.from_the_blog:
        differences = f"The author used an RTX 4060 Ti and a CNN that is not available. {ours}."
    else:
        differences = (
            f"The article's machine and table are not known. {ours}: a table of {ROWS:,} rows "
            f"and {COLUMNS} columns."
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


def _chosen(settings: Settings) -> list[str]:
    ids = list(dict.fromkeys(settings.contenders or CLAIMS))
    if unknown := [id for id in ids if id not in CLAIMS]:
        raise BadInput(f"There is no claim {unknown[0]!r}. Choose from: {', '.join(CLAIMS)}.")
    for key in _OWN_FLAGS:
        if getattr(settings, key) != Settings.model_fields[key].default:
            raise BadInput(f"The claims' experiments set {flag(key)} themselves. Leave it out.")
    if settings.precision not in ("float32", "tf32"):
        raise BadInput("The claims' experiments choose where to use 16 bits. Give tf32 or float32.")
    return ids


def _plans(planner: Planner, settings: Settings, ids: Sequence[str], base: Plan) -> dict[str, Plan]:
    on_gpu, plans = base.device.id != "cpu", {}
    testable = [CLAIMS[id] for id in ids if on_gpu or not CLAIMS[id].needs_gpu]
    for name, experiment in experiments(settings, on_gpu, base.workload.data.samples).items():
        kind = name.partition("-")[0]
        if needed := dict.fromkeys(role for c in testable for role in c.needs.get(kind, ())):
            contenders = [role.contender() for role in needed]
            plan = planner.plan(settings.replace(**experiment.settings), contenders)
            looks = experiment.looks * (1 if settings.rounds else len(STAGES))
            plans[name] = replace(
                plan,
                rule=replace(plan.rule, looks=looks),
                notices=() if kind == "table" else plan.notices,  # That table is our own.
                against_first=True,
                also_time_loading=kind == "pipelines",
                always_time_startup=kind == "grid",
            )
    return plans


def _progress(runs: Mapping[str, Results], names: set[str]) -> dict[str, tuple[int, float]]:
    """Return the rounds and the time of a round, of those runs that can have another."""
    return {
        name: (max(len(c.trials) for c in run.contenders), run.round_s)
        for name, run in runs.items()
        if name in names and sum(c.active for c in run.contenders) > 1
    }


def run(session: Invocation) -> Study:
    settings, planner = default_data(parse_settings(session.given)), session.engine.planner
    ids = _chosen(settings)
    wanted = [role for id in ids for roles in CLAIMS[id].needs.values() for role in roles]
    implementations = tuple(dict.fromkeys(role.implementation for role in wanted))
    base = planner.plan(settings.replace(contenders=implementations))
    plans = _plans(planner, settings, ids, base)
    study = StudyRecorder(session, "claims", base)
    record = study.record
    budget_s = 60 * (
        settings.max_minutes or (_MINUTES if base.device.id == "cpu" else _GPU_MINUTES)
    )

    def judge_all() -> dict[str, Evidence]:
        evidence = {id: Evidence(record.runs, list(plans)) for id in ids}
        record.claims = [judge(id, evidence[id], record.machine) for id in ids]
        return evidence

    def still_open() -> list[dict[str, tuple[int, float]]]:
        evidence = judge_all()
        undecided = [evidence[c.id].open for c in record.claims if c.verdict == "inconclusive"]
        urgent = set[str]().union(*undecided)
        others = set[str]().union(*(each.open for each in evidence.values())) - urgent
        return [_progress(record.runs, names) for names in (urgent, others)]

    def left_s() -> float:
        return budget_s - sum(run.elapsed_s for run in record.runs.values())

    def measure(name: str, rounds: int) -> None:
        rule = replace(plans[name].rule, fixed_rounds=rounds)
        study.run(name, replace(plans[name], rule=rule), judge_all)

    session.engine.progress.expect(0 if settings.rounds else left_s())
    for name in plans:
        measure(name, settings.rounds or STAGES[0])
    for name, rounds in () if settings.rounds else later_stages(still_open, left_s):
        measure(name, rounds)
    judge_all()
    return study.finish()
