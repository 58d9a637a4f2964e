"""`tune`: tries every option, remembers the winner as `tuned`, and confirms it in fresh trials."""

from dataclasses import replace

from suite.plan.contenders import Contender, parse_contender, usable_implementations
from suite.plan.settings import parse_settings
from suite.results.schema import Results
from suite.results.study import Study, Tuning
from suite.studies.recorder import Invocation, StudyRecorder

DEFAULT_MINUTES = 5.0
#: The search gets this share of an implementation's time, and the fresh trials the rest.
_SEARCH_SHARE = 0.6


def recommend(confirmed: Results) -> str | None:
    """Choose between stock and tuned. The later one must be shown to be faster."""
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
    own = settings.script and [f"{planner.watch(settings).script.implementation}:script"]
    typed = map(parse_contender, settings.contenders or own or usable_implementations(settings))
    stock = {contender.implementation: contender for contender in typed}
    presets = planner.plan(settings, [contender.with_preset() for contender in stock.values()])
    study = StudyRecorder(session, "tune", presets)
    budget_s = 60 * (settings.max_minutes or DEFAULT_MINUTES)
    for number, tuned in enumerate(presets.contenders):
        name = tuned.implementation
        session.engine.progress.expect((len(presets.contenders) - number) * budget_s)
        if number == len(study.record.tuning):
            tuning = Tuning(implementation=name)
            if not tuned.unavailable:
                choice = session.engine.tuner.search(presets, tuned, _SEARCH_SHARE * budget_s, True)
                tuning.steps, tuning.candidate = (
                    choice.steps,
                    Contender(name, given=choice.options).name,
                )
            study.record.tuning.append(tuning)
            study.save()
        plan = planner.plan(settings, [stock[name], stock[name].with_preset()])
        rule = replace(plan.rule, budget_s=(1 - _SEARCH_SHARE) * budget_s)
        study.record.tuning[number].recommended = recommend(
            study.run(name, replace(plan, rule=rule))
        )
    return study.finish()
