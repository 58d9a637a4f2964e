"""`pipelines`: times every input pipeline, alone, under the stock step and under the tuned one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from suite.contract.options import Options
from suite.contract.registry import implementation
from suite.errors import BadInput
from suite.plan.contenders import Contender, format_option, usable_implementations
from suite.plan.plan import Plan
from suite.plan.planner import Planner
from suite.plan.resolve_options import stock_options
from suite.plan.settings import Settings, parse_settings
from suite.results.study import Study
from suite.studies.recorder import Invocation, StudyRecorder
from suite.workers import limits

DEFAULT_MINUTES = 9.5
#: Many contenders must fit the time, so by default an epoch gets this much work at most.
_SAMPLES = {"cpu": 2048, "accelerator": 16384}
_EPOCH_FLOPS = {"cpu": 3e10, "accelerator": 3e12}
#: Streaming is for data that is too large, and the user's loader is the baseline if there is one.
_APART = ("disk", "loader")


def loader_workers() -> int:
    return min(limits.cores(), 16)


def _variants(base: Contender, settings: Settings) -> list[Contender]:
    """Return `base` with each pipeline. Its own pipeline comes first, as the baseline."""
    described = implementation(base.implementation)
    if not (option := described.pipeline):
        raise BadInput(f"{described.name} has no choice of input pipelines. Leave it out.")
    kinds = [base.options[option.name], *(k for k, s in option.stores.items() if s not in _APART)]
    changes: list[Options] = [{option.name: kind} for kind in kinds]
    changes.append(described.parallel_loading(base.options, loader_workers()))
    variants: dict[str, Contender] = {}
    untuned = {**stock_options(base, settings), option.name: kinds[0], **base.given}
    for change in filter(None, changes):
        contender = base.with_options({**untuned, **change}, settings.options())
        if kinds[0] == "loader":  # That is then the default, so even preload must be named.
            contender = replace(contender, given={**contender.given, **change})
        if base.tuned:
            overrides = {k: v for k, v in base.given.items() if described.option(k).search}
            contender = replace(contender, tuned=True, given={**overrides, **contender.given})
        others = [key for key in changes[-1] if key != option.name and key in contender.given]
        role = [str(change[option.name]), *(format_option(k, contender.given[k]) for k in others)]
        variants.setdefault(contender.text, replace(contender, role=",".join(role)))
    return list(variants.values())


def _short_epochs(planner: Planner, settings: Settings) -> Settings:
    """Choose a number of samples that keeps epochs short, unless the user gave one."""
    if settings.samples:
        return settings
    kind = "cpu"
    plan = planner.plan(settings.replace(samples=_SAMPLES[kind]))
    if plan.device.id != "cpu":
        kind = "accelerator"
        plan = planner.plan(settings.replace(samples=_SAMPLES[kind]))
    workload = plan.workload
    affordable = int(_EPOCH_FLOPS[kind] / max(1, workload.model.flops_per_sample))
    batches = max(2, affordable // settings.batch_size)
    return settings.replace(samples=min(workload.data.samples, batches * settings.batch_size))


def _default_names(settings: Settings) -> list[str]:
    """Return one implementation for each set of loaders. More would leave too few rounds."""
    first: dict[object, str] = {}
    for name in usable_implementations(settings):
        first.setdefault(implementation(name).pipeline, name)
    return list(first.values())


def _tuned(planner: Planner, settings: Settings, bases: Sequence[Contender]) -> list[Contender]:
    """Return the presets of the plainly named contenders, since a slow step hides loading costs."""
    counts = Counter(base.implementation for base in bases)
    plain = [b for b in bases if b.text == b.implementation and counts[b.implementation] == 1]
    presets = [base.with_preset() for base in plain]
    tuned = planner.plan(settings, presets).contenders if presets else ()
    return [each for each, base in zip(tuned, plain, strict=True) if each.options != base.options]


def run(session: Invocation) -> Study:
    planner = session.engine.planner
    settings = parse_settings(session.given)
    if settings.mode == "inference":
        raise BadInput("Inference has no input pipeline to time. Leave out --mode.")
    names = tuple(dict.fromkeys(settings.contenders or _default_names(settings)))
    settings = _short_epochs(
        planner, settings.replace(contenders=names, epochs=settings.epochs or 2)
    )

    def plan_for(base: Contender) -> Plan:
        return replace(planner.plan(settings, _variants(base, settings)), against_first=True)

    plans: dict[str, Plan] = {}
    bases = planner.plan(settings).contenders
    for base in bases:
        name = base.implementation
        if name in plans:
            name += f"-{len(plans) + 1}"
        plans[name] = replace(plan_for(base), also_time_loading=not settings.load_only)
    if not settings.load_only:
        for base in _tuned(planner, settings, bases):
            plans[f"{base.implementation}-tuned"] = plan_for(base)
    study = StudyRecorder(session, "pipelines", next(iter(plans.values())))
    left_s = 60 * (settings.max_minutes or DEFAULT_MINUTES)
    session.engine.progress.expect(0 if settings.rounds else left_s)
    for done, (name, plan) in enumerate(plans.items()):
        # What one implementation leaves of its share goes to the next.
        rule = replace(plan.rule, budget_s=left_s / (len(plans) - done), min_rounds=2)
        left_s -= study.run(name, replace(plan, rule=rule)).elapsed_s
    return study.finish()
