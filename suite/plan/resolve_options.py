"""Gives each of a contender's options its value, or finds why the contender cannot run."""

from dataclasses import replace

from suite.contract import Dataset, Device, Model, Workload
from suite.contract.options import (
    MALLOC,
    Implementation,
    Option,
    OptionContext,
    Options,
    Value,
    device_kind,
)
from suite.contract.registry import implementation
from suite.data.built_in import is_public
from suite.data.prepare import has_own_files, provide_files
from suite.errors import Remark
from suite.plan.as_written import options_for, written_settings
from suite.plan.contenders import Contender, format_option
from suite.plan.recipe import why_unavailable
from suite.plan.settings import Settings
from suite.results.command import flag
from suite.text import format_bytes
from suite.workers import limits

#: The share of free memory that preloaded data may take. Loading holds it twice for a moment.
PRELOAD_SHARE = 0.4


def resolve_options(
    contender: Contender, workload: Workload, device: Device, settings: Settings, notices: list[str]
) -> Contender:
    """Return the contender with `options` and `unavailable` filled in, and add to `notices`.

    The contender's own options win over flags, those over its preset, and that over defaults.
    A stock contender has the settings in the user's code in the preset's place.
    """
    described = implementation(contender.implementation)
    workload = replace(workload, replicas=contender.replicas)
    model = workload.model
    if (
        model.script
        and not (model.code or model.script.is_whole)
        and "script" in described.defaults()
    ):
        given = {**contender.given, "script": True}
        contender = replace(contender, given=given, typed=contender.text)
    if not _has_model(contender, model):
        is_whole = contender.runs_script and model.script and model.script.is_whole
        lacking = "your script is written for another framework" if is_whole else model.untranslated
        return replace(contender, options=described.defaults(), unavailable=lacking)
    if contender.runs_script and model.script and model.script.is_whole:
        return _for_whole_script(contender, workload, device, settings)
    if workload.loss and described.api not in workload.loss.sources:
        return replace(
            contender, options=described.defaults(), unavailable=workload.loss.untranslated
        )
    if why := why_unavailable(workload.optimizer, described.api):
        return replace(contender, options=described.defaults(), unavailable=why)
    context = OptionContext(
        workload, device_kind(device.id), workload.code(described.api), contender.runs_script
    )
    written = _written_options(described, context)
    contender = replace(contender, written=written)
    options = stock_options(contender, settings)
    if contender.tuned:
        options |= {name: described.option(name).default for name in written}
    elif kept := [format_option(k, v) for k, v in written.items() if k not in contender.given]:
        notices.append(f"As your code asks, {contender.name} has {' and '.join(kept)}.")
    if workload.data.loader and described.pipeline and not (workload.replicas or context.in_script):
        options[described.pipeline.name] = "loader"
    if contender.tuned:
        options |= _preset(described, contender.given, context, notices)
    options |= described.from_flags(settings.options()) | dict(contender.given)
    notices += [
        Remark(option.default_notice)
        for option in described.options
        if option.default_notice and options[option.name] == option.default
        if described.store(options) != "loader" and option.acts_in(workload)
        if option.in_scripts or not context.in_script
    ]
    reasons = [obstacle(described.option(n), v, context) for n, v in contender.given.items()]
    loader = workload.data.loader if described.store(options) == "loader" else None
    if (
        loader
        and loader.library != "torch"
        and (options.get("workers") or options.get("pin_memory"))
    ):
        reasons.append(f"a {loader.title} has no DataLoader's options")
    reasons.append(_lacking_feature(described, workload, settings))
    reasons.append(_fit_memory(contender, options, workload.data, device, notices))
    reason = next(filter(None, reasons), None)
    if not reason and described.store(options) == "image_files":
        reason = _provide_image_files(described, options, workload.data, settings, notices)
    return replace(contender, options=options, unavailable=reason)


def _for_whole_script(
    contender: Contender, workload: Workload, device: Device, settings: Settings
) -> Contender:
    """As it is written, it has its own input pipeline and the system's allocator."""
    described = implementation(contender.implementation)
    contender = replace(contender, written={"malloc": "system", "pipeline": "loader"})
    context = OptionContext(workload, device_kind(device.id), None, True)
    options = stock_options(contender, settings)
    if contender.tuned:
        options |= {"malloc": MALLOC.default} | _preset(described, contender.given, context, [])
    reasons = (obstacle(described.option(n), v, context) for n, v in contender.given.items())
    reason = next(filter(None, reasons), None)
    return replace(contender, options=options | dict(contender.given), unavailable=reason)


def _has_model(contender: Contender, model: Model) -> bool:
    api = implementation(contender.implementation).api
    if model.script and (contender.runs_script or not model.code):
        return contender.runs_script and api == implementation(model.script.implementation).api
    return not model.code or api in model.code


def stock_options(contender: Contender, settings: Settings) -> dict[str, Value]:
    described = implementation(contender.implementation)
    flagged = described.from_flags(settings.options())
    if contender.runs_script:
        return described.defaults() | contender.written | {"script": True}
    return described.defaults() | contender.written | quota_options(contender) | flagged


def _written_options(described: Implementation, context: OptionContext) -> dict[str, Value]:
    return {
        name: value
        for setting in written_settings(context.workload.model, described.api)
        for name, value in options_for(setting, described).items()
        if not obstacle(described.option(name), value, context)
    }


def quota_options(contender: Contender) -> dict[str, Value]:
    """Return the option that keeps the contender's threads within a CPU quota, if there is one."""
    described = implementation(contender.implementation)
    sharing = contender.replicas.per_node if described.process_for_each == "replica" else 1
    threads = max(1, limits.cores() // sharing)
    return described.from_flags({"threads": threads}) if limits.cpu_quota() else {}


def _lacking_feature(
    described: Implementation, workload: Workload, settings: Settings
) -> str | None:
    """Return why the implementation cannot do this run with any options, or None if it can."""
    for key in settings.options():
        if all(option.flag != key for option in described.options):
            return f"it cannot obey {flag(key)}"
    if workload.inference and not described.infers:
        return "it cannot obey --mode inference"
    if workload.task.name not in described.tasks and not workload.task.model_gives_loss:
        return f"it has no loss for {workload.task.name}"
    if workload.augmentation and not described.augments:
        return "it cannot obey --augment"
    is_basic = workload.optimizer.is_basic and workload.task.is_basic and not workload.loss
    if not (is_basic or described.whole_recipe):
        return "it takes only plain Adam, AdamW and SGD, with the task's plain loss"
    if workload.replicas and not described.process_for_each:
        return "it cannot train with several replicas"
    if settings.nodes > 1 and described.needs_trusted_network and not settings.trusted_network:
        return (
            "across nodes, its server listens on every interface and runs any code that it is "
            "sent. If only people whom you trust can reach the nodes, give --trusted-network"
        )
    return None


def obstacle(option: Option, value: Value, context: OptionContext) -> str | None:
    """Return why the option cannot have this value here, or None if it can."""
    if value == option.default:
        return None
    if not option.acts_in(context.workload):
        return f"{option.name} is for {option.mode} only"
    if context.in_script and not option.in_scripts:
        return f"{option.name} cannot be applied from outside your own loop"
    if context.device not in (devices := option.devices_for(value)):
        what = format_option(option.name, value) if value in option.value_devices else option.name
        return f"{what} is for {' and '.join(devices)} only"
    if option.stores.get(value) == "image_files" and not context.workload.data.fits_image_files:
        return f"{format_option(option.name, value)} needs 8-bit grey or RGB images"
    if option.stores.get(value) == "loader" and (
        context.workload.replicas or not context.workload.data.loader
    ):
        return f"{format_option(option.name, value)} needs a loader as --data, and one replica"
    return option.why_unusable(value, context)


def _preset(
    described: Implementation, given: Options, context: OptionContext, notices: list[str]
) -> dict[str, Value]:
    """Return those options of the `tuned` preset that can be used here."""
    name = f"{described.name}:tuned"
    if (preset := described.tuned.get(context.device)) is None:
        return {}
    reasons = {
        key: obstacle(described.option(key), value, context)
        for key, value in preset.options.items()
        if not described.option(key).overruled(given)
        if described.option(key).acts_in(context.workload)
        if described.option(key).in_scripts or not context.in_script
    }
    if dropped := [why for why in reasons.values() if why]:
        notices.append(f"{name} drops options: {'; '.join(dropped)}.")
    return {key: preset.options[key] for key, why in reasons.items() if not why}


def _fit_memory(
    contender: Contender,
    options: dict[str, Value],
    data: Dataset,
    device: Device,
    notices: list[str],
) -> str | None:
    """Switch `options` to streaming if the data is too large, or return why that cannot be."""
    described = implementation(contender.implementation)
    store = described.store(options)
    free = limits.available_bytes() // contender.replicas.per_node  # Each has its own copy.
    if store == "device":
        free = min(free, device.free_bytes or free)
    if store in ("disk", "image_files", "loader") or data.preload_bytes <= PRELOAD_SHARE * free:
        return None
    too_large = f"{format_bytes(data.preload_bytes)} of data is too large to preload"
    option = described.pipeline
    streams = [kind for kind, store in option.stores.items() if store == "disk"] if option else []
    if not (option and streams):
        return f"{too_large}; use --samples"
    if option.name in contender.given:
        return f"{too_large}; use {format_option(option.name, streams[0])} or --samples"
    options[option.name] = streams[0]
    notices.append(f"{too_large} with {format_bytes(free)} free: it is streamed from disk.")
    return None


def _provide_image_files(
    described: Implementation,
    options: Options,
    data: Dataset,
    settings: Settings,
    notices: list[str],
) -> str | None:
    """Write PNG copies of data that has no image files, or return why copies would be unfair."""
    if has_own_files(data):
        provide_files(data)
        return None
    assert described.pipeline
    pipeline = format_option(described.pipeline.name, options[described.pipeline.name])
    if settings.image_size and not is_public(settings.data):
        return (
            f"{pipeline} would read copies that are resized already, which leaves out most of "
            "its cost. Give --data a folder of the image files"
        )
    provide_files(data)
    notices.append(f"{pipeline} reads PNG copies of the samples, in the cache folder.")
    return None
