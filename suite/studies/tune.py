"""`tune`: searches greedily from the preset, then confirms the winner in fresh trials."""

from collections.abc import Iterator
from dataclasses import replace

from suite.contract.options import Value, device_kind
from suite.contract.registry import implementation
from suite.engine.disturbance import PauseDetector
from suite.engine.engine import Engine
from suite.plan.contenders import Contender, format_option, parse_contender, usable_implementations
from suite.plan.settings import Settings, parse_settings
from suite.results.schema import Results
from suite.results.sharing import shareable_name
from suite.results.study import SearchStep, Study, Tuning
from suite.studies.recorder import Invocation, StudyRecorder

DEFAULT_MINUTES = 5.0
#: The search gets this share of an implementation's time, and the fresh trials the rest.
_SEARCH_SHARE = 0.6
#: Identical processes differ by about this much, so a smaller gain is not worth keeping.
_WORTH_KEEPING = 1.05


def changes(name: str, options: dict[str, Value], device: str) -> Iterator[tuple[str, Value]]:
    """Yield the single changes to try. The caller may update `options` between them."""
    for option in implementation(name).options:
        if not options.get(option.implied_by) and not option.overruled(options):
            others = [value for value in option.search if value != options[option.name]]
            yield from ((option.name, v) for v in others if device in option.devices_for(v))


def _try(
    engine: Engine, settings: Settings, contender: Contender, left_s: float, step: SearchStep
) -> None:
    """Time a contender once. Write its time, or why it has none, into `step`."""
    engine.progress.prefix = "search: "
    with (pauses := PauseDetector()).ticking():
        started = pauses.awake_s()
        plan = engine.planner.plan(settings, [contender])
        limited = plan.settings.replace(timeout=max(left_s, 30))
        rule = replace(plan.rule, fixed_rounds=1)
        result = engine.run(
            replace(plan, settings=limited, rule=rule, best_effort=True)
        ).contenders[0]
        step.wall_s = pauses.awake_s() - started
    if result.ranked:
        step.epoch_s = result.seconds
    elif step.wall_s < left_s:
        step.outcome = f"{result.status}: {result.reason}"
    else:
        step.outcome = "not finished: out of time"


def _search(
    study: StudyRecorder, settings: Settings, tuning: Tuning, preset: Contender, device: str
) -> Contender:
    """Record steps in `tuning`, replay those that it holds already, and return the winner."""
    stored_steps = {step.change: step for step in tuning.steps}
    tuning.steps = []

    def take_step(change: str, options: dict[str, Value], best_s: float | None) -> SearchStep:
        contender = preset.with_options(options, settings.options())
        left_s = _SEARCH_SHARE * _budget_s(settings) - _spent_s(tuning)
        step = SearchStep(change=change, contender=contender.name, outcome="not tried: out of time")
        stored = stored_steps.get(change)
        if stored and shareable_name(stored.contender) == shareable_name(contender.name):
            step = stored.model_copy(update={"contender": contender.name})
        elif left_s > 0:
            _try(study.session.engine, settings, contender, left_s, step)
            if step.epoch_s:
                step.speedup = best_s and best_s / step.epoch_s
                too_small = step.speedup and step.speedup <= _WORTH_KEEPING
                step.outcome = "dropped" if too_small else "kept"
        tuning.steps.append(step)
        study.save()
        return step

    best = dict(preset.options)
    best_s = take_step("the preset", best, None).epoch_s
    for key, value in changes(preset.implementation, best, device):
        step = take_step(format_option(key, value), best | {key: value}, best_s)
        if step.outcome == "kept":
            best[key] = value
            best_s = step.epoch_s
    return preset.with_options(best, settings.options())


def _budget_s(settings: Settings) -> float:
    return 60 * (settings.max_minutes or DEFAULT_MINUTES)


def _spent_s(tuning: Tuning) -> float:
    return sum(step.wall_s for step in tuning.steps)


def recommend(confirmed: Results) -> str | None:
    """Choose among stock, preset and candidate. A later one must be shown to be faster."""
    best = None
    for contender in confirmed.contenders:
        comparison = confirmed.comparison(contender.name, best) if best else None
        if contender.ranked and (best is None or (comparison and comparison.verdict == "faster")):
            best = contender.name
    return best


def run(session: Invocation) -> Study:
    planner = session.engine.planner
    settings = parse_settings(session.given)
    settings = settings.replace(epochs=settings.epochs or 2)
    typed = map(parse_contender, settings.contenders or usable_implementations(settings))
    stock = {contender.implementation: contender for contender in typed}
    presets = planner.plan(settings, [contender.with_preset() for contender in stock.values()])
    study = StudyRecorder(session, "tune", presets)
    for number, preset in enumerate(presets.contenders):
        name = preset.implementation
        if number == len(study.record.tuning):
            study.record.tuning.append(Tuning(implementation=name))
        tuning = study.record.tuning[number]
        winner = _search(study, settings, tuning, preset, device_kind(presets.device.id))
        tuning.candidate = winner.name
        finalists = [stock[name], stock[name].with_preset()]
        if winner != preset.with_options(preset.options, settings.options()):
            finalists.append(winner)
        plan = planner.plan(settings, finalists)
        rule = replace(plan.rule, budget_s=_budget_s(settings) - _spent_s(tuning))
        tuning.recommended = recommend(study.run(name, replace(plan, rule=rule)))
    return study.finish()
