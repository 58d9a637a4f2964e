"""The options that race to become a contender's `tuned`, and how the winner is applied."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

from suite.contract.options import OptionContext, Options, Preset, Value, device_kind
from suite.contract.registry import implementation
from suite.plan import environments
from suite.plan.contenders import Contender
from suite.plan.plan import Plan
from suite.plan.resolve_options import obstacle, resolve_options, stock_options
from suite.workers import limits


@dataclass(frozen=True)
class Candidates:
    stock: Options
    preset: Options
    #: Each is tried on top of the fastest options so far that are not stock.
    changes: tuple[Options, ...]


def candidates(plan: Plan, contender: Contender, thorough: bool = False) -> Candidates:
    """`thorough` adds every value of every option. What a flag sets stays as it is."""
    described, kind = implementation(contender.implementation), device_kind(plan.device.id)
    workload = replace(plan.workload, replicas=contender.replicas)
    script = workload.model.script if contender.runs_script else None
    code = None if script else workload.code(described.api)
    context = OptionContext(workload, kind, code, contender.runs_script)
    flagged = described.from_flags(plan.settings.options())

    def usable(options: Options) -> dict[str, Value]:
        return {
            key: value
            for key, value in options.items()
            if key not in flagged and not obstacle(described.option(key), value, context)
        }

    preset = described.tuned.get(kind, Preset({}, measured=False))
    changes = list(preset.variants)
    if script and script.lacks_workers and sys.platform == "linux":  # Others would not fork.
        changes.insert(0, {"workers": min(limits.cores(), 8)})
    if thorough:
        changes += [{option.name: value} for option in described.options for value in option.search]
    distinct = {str(change): change for change in map(usable, changes) if change}
    stock = stock_options(contender, plan.settings)
    # The user's own settings race as stock, so the preset goes without them.
    plain = {
        name: described.option(name).default for name in contender.written.keys() - {"pipeline"}
    }
    return Candidates(stock, stock | plain | usable(preset.options), tuple(distinct.values()))


def effective(name: str, options: Options, stock: Options, idle: Iterable[str]) -> dict[str, Value]:
    """Return the options that differ from stock and have an effect."""
    return {
        option.name: options[option.name]
        for option in implementation(name).options
        if options[option.name] != stock[option.name] and option.name not in idle
        if not option.overruled(options)
    }


def with_choice(plan: Plan, contender: Contender, choice: Options) -> Contender:
    """Put `choice` in the preset's place. The contender's own options still win."""
    described, field = implementation(contender.implementation), candidates(plan, contender)
    raced = {
        option.name: field.stock[option.name]
        if option.overruled(contender.given)
        else choice.get(option.name, field.stock[option.name])
        for option in described.options
        if option.search
        or option.name in choice
        or field.preset[option.name] != field.stock[option.name]
    }
    return replace(contender, options={**contender.options, **raced, **contender.given})


def plain_script(plan: Plan) -> Contender:
    """Return the contender that runs the user's own loop as it is written."""
    script = plan.workload.model.script
    assert script
    own = (c.python for c in plan.contenders if c.implementation == script.implementation)
    python = next(own, None) or environments.interpreter(script.implementation)
    plain = Contender(script.implementation, given={"script": True}, python=python)
    return resolve_options(plain, plan.workload, plan.device, plan.settings, [])
