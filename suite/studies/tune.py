"""`tune`: a greedy search from the preset, then fresh trials of what it found."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from suite.contract.options import Options, Value, device_kind
from suite.contract.registry import implementation
from suite.engine.disturbance import Pauses
from suite.plan.contenders import Contender, parse_contender, spell_option
from suite.plan.plan import Plan, usable_implementations
from suite.plan.settings import parse_settings
from suite.results.schema import ContenderResult, Results
from suite.results.sharing import shareable_name
from suite.results.study import SearchStep, Study, Tuning
from suite.studies.study import OpenStudy, Session

DEFAULT_MINUTES = 5.0
_SEARCH_SHARE = 0.6
#: Identical processes differ by about this much, so a smaller gain is not worth keeping.
_WORTH_KEEPING = 1.05

#: Times a contender once, within a number of seconds.
Attempt = Callable[[Contender, float], ContenderResult]


def changes(name: str, options: dict[str, Value], device: str) -> Iterator[tuple[str, Value]]:
    """Single changes to `options`, which the caller may update between them."""
    for option in implementation(name).options:
        if not options.get(option.implied_by) and not option.overruled(options):
            others = [value for value in option.search if value != options[option.name]]
            yield from ((option.name, v) for v in others if device in option.devices_for(v))


def search(
    tuning: Tuning,
    preset: Contender,
    flags: Options,
    device: str,
    budget_s: float,
    attempt: Attempt,
    save: Callable[[], None],
) -> Contender:
    """Records steps in `tuning`, replays those that it holds already, and returns the winner."""
    name, best = preset.implementation, dict(preset.options)
    earlier, tuning.steps = {step.change: step for step in tuning.steps}, []

    def step(change: str, options: dict[str, Value], best_s: float | None) -> SearchStep:
        contender = preset.with_options(options, flags)
        left_s = budget_s - sum(step.wall_s for step in tuning.steps)
        found = SearchStep(
            change=change, contender=contender.name, outcome="not tried: out of time"
        )
        stored = earlier.get(change)
        if stored and shareable_name(stored.contender) == shareable_name(contender.name):
            found = stored.model_copy(update={"contender": contender.name})
        elif left_s > 0:
            with (pauses := Pauses()).ticking():
                started = pauses.awake_s()
                result = attempt(contender, left_s)
                found.wall_s = pauses.awake_s() - started
            if result.ranked:
                found.epoch_s, found.speedup = result.seconds, best_s and best_s / result.seconds
                found.outcome = (
                    "kept" if not best_s or best_s / result.seconds > _WORTH_KEEPING else "dropped"
                )
            elif found.wall_s < left_s:
                found.outcome = f"{result.status}: {result.reason}"
            else:
                found.outcome = "not finished: out of time"
        tuning.steps.append(found)
        save()
        return found

    best_s = step("the preset", best, None).epoch_s
    for key, value in changes(name, best, device):
        tried = step(spell_option(key, value), best | {key: value}, best_s)
        if tried.outcome == "kept":
            best[key], best_s = value, tried.epoch_s
    return preset.with_options(best, flags)


def recommend(confirmed: Results) -> str | None:
    """Of stock, preset and candidate, a later one only if fresh trials show it to be faster."""
    best = None
    for contender in confirmed.contenders:
        comparison = confirmed.comparison(contender.name, best) if best else None
        if contender.ranked and (best is None or (comparison and comparison.verdict == "faster")):
            best = contender.name
    return best


def run(session: Session) -> Study:
    engine, settings = session.engine, parse_settings(session.given)
    typed = map(parse_contender, settings.contenders or usable_implementations(settings))
    stock = {contender.implementation: contender for contender in typed}
    flags = settings.options()
    settings = settings.but(epochs=settings.epochs or 2)

    def plan(*contenders: Contender) -> Plan:
        return engine.planner.plan(settings, contenders)

    def attempt(contender: Contender, left_s: float) -> ContenderResult:
        once = plan(contender)
        limit = once.settings.but(timeout=max(left_s, 30))
        rule = replace(once.rule, fixed_rounds=1)
        engine.progress.prefix = "search: "
        return engine.run(replace(once, settings=limit, rule=rule, hint=True)).contenders[0]

    everyone = plan(*(contender.with_preset() for contender in stock.values()))
    study = OpenStudy(session, "tune", everyone)
    budget_s = 60 * (settings.max_minutes or DEFAULT_MINUTES)
    for number, preset in enumerate(everyone.contenders):
        name = preset.implementation
        if number == len(study.record.tuning):
            study.record.tuning.append(Tuning(implementation=name))
        tuning, device = study.record.tuning[number], device_kind(everyone.device.id)
        winner = search(
            tuning, preset, flags, device, _SEARCH_SHARE * budget_s, attempt, study.save
        )
        tuning.candidate = winner.name
        is_new = winner != preset.with_options(preset.options, flags)
        confirm = plan(stock[name], stock[name].with_preset(), *[winner] * is_new)
        rule = replace(confirm.rule, budget_s=budget_s - sum(step.wall_s for step in tuning.steps))
        tuning.recommended = recommend(study.run(name, replace(confirm, rule=rule)))
    return study.finish()
