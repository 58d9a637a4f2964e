"""`pipelines`: every input pipeline, alone, under the stock step and under the tuned one."""

from collections.abc import Sequence
from dataclasses import replace

from suite.contract.options import Options
from suite.contract.registry import implementation
from suite.errors import BadInput
from suite.plan import machine
from suite.plan.contenders import Contender, spell_option
from suite.plan.plan import Plan, usable_implementations
from suite.plan.planner import Planner
from suite.plan.settings import Settings, parse_settings
from suite.results.study import Study
from suite.studies.study import OpenStudy, Session

DEFAULT_MINUTES = 9.5
#: Many contenders must fit the time, so by default an epoch gets this much work at most.
_SAMPLES = {"cpu": 2048, "accelerator": 16384}
_EPOCH_FLOPS = {"cpu": 3e10, "accelerator": 3e12}


def loader_workers() -> int:
    return min(machine.cores(), 16)


def variants(base: Contender, settings: Settings) -> list[Contender]:
    """`base` with each pipeline. The one that it has anyway comes first, as the baseline."""
    described = implementation(base.implementation)
    if not (option := described.pipeline):
        raise BadInput(f"{described.name} has no choice of input pipelines. Leave it out.")
    kinds = [base.options[option.name], *(k for k, s in option.stores.items() if s != "disk")]
    changes: list[Options] = [{option.name: kind} for kind in kinds]
    changes.append(described.parallel_loading(base.options, loader_workers()))
    found: dict[str, Contender] = {}
    for change in filter(None, changes):
        contender = base.with_options({**base.options, **change}, settings.options())
        others = [key for key in changes[-1] if key != option.name and key in contender.given]
        role = [str(change[option.name]), *(spell_option(k, contender.given[k]) for k in others)]
        found.setdefault(contender.text, replace(contender, role=",".join(role)))
    return list(found.values())


def _short_epochs(planner: Planner, settings: Settings) -> Settings:
    if settings.samples:
        return settings
    kind, plan = "cpu", planner.plan(settings.but(samples=_SAMPLES["cpu"]))
    if plan.device.id != "cpu":
        kind, plan = "accelerator", planner.plan(settings.but(samples=_SAMPLES["accelerator"]))
    workload = plan.workload
    affordable = int(_EPOCH_FLOPS[kind] / max(1, workload.model.flops_per_sample))
    batches = max(2, affordable // settings.batch_size)
    return settings.but(samples=min(workload.data.samples, batches * settings.batch_size))


def _one_for_each_set_of_pipelines(settings: Settings) -> list[str]:
    """keras_torch has pure_torch's loaders. Timing them twice would leave too few rounds."""
    first: dict[object, str] = {}
    for name in usable_implementations(settings):
        first.setdefault(implementation(name).pipeline, name)
    return list(first.values())


def _tuned(planner: Planner, settings: Settings, bases: Sequence[Contender]) -> list[Contender]:
    """A slow step hides what loading costs, so a plain name stands for its preset as well."""
    plain = [
        base
        for base in bases
        if base.text == base.implementation
        and not any(other.implementation == base.implementation for other in bases if other != base)
    ]
    presets = [base.with_preset() for base in plain]
    tuned = planner.plan(settings, presets).contenders if presets else ()
    return [each for each, base in zip(tuned, plain, strict=True) if each.options != base.options]


def run(session: Session) -> Study:
    planner, settings = session.engine.planner, parse_settings(session.given)
    names = tuple(dict.fromkeys(settings.contenders or _one_for_each_set_of_pipelines(settings)))
    settings = _short_epochs(planner, settings.but(contenders=names, epochs=settings.epochs or 2))
    plans: dict[str, Plan] = {}
    bases = planner.plan(settings).contenders
    for base in bases:
        plan = planner.plan(settings, variants(base, settings))
        name = base.implementation + f"-{len(plans) + 1}" * (base.implementation in plans)
        plans[name] = replace(plan, against_first=True, also_load=not settings.load_only)
    for base in [] if settings.load_only else _tuned(planner, settings, bases):
        plan = planner.plan(settings, variants(base, settings))
        plans[f"{base.implementation}-tuned"] = replace(plan, against_first=True)
    study = OpenStudy(session, "pipelines", next(iter(plans.values())))
    left_s = 60 * (settings.max_minutes or DEFAULT_MINUTES)
    for done, (name, plan) in enumerate(plans.items()):
        # What one implementation leaves of its share goes to the next.
        rule = replace(plan.rule, budget_s=left_s / (len(plans) - done), min_rounds=2)
        left_s -= study.run(name, replace(plan, rule=rule)).elapsed_s
    return study.finish()
