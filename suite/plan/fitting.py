"""Fits a contender's options to the device, the data and the model."""

from dataclasses import replace

from suite.contract import Device, Workload
from suite.contract.options import device_kind, implementation
from suite.data.prepare import provide_files
from suite.plan import machine
from suite.plan.contenders import Contender
from suite.plan.settings import Settings
from suite.text import format_bytes

#: The share of free memory that preloaded data may take. Loading holds it twice for a moment.
PRELOAD_SHARE = 0.4


def fit_options(
    contender: Contender, workload: Workload, device: Device, settings: Settings, notices: list[str]
) -> Contender:
    """Give every option its value on this device, for this data and this model."""
    described, kind = implementation(contender.implementation), device_kind(device.id)
    data, options = workload.data, described.defaults()
    code = workload.code(described.api)

    def obstacle(name: str, value: object) -> str | None:
        option = described.option(name)
        if value == option.default:
            return None
        if kind not in option.devices:
            return f"{name} is for {' and '.join(option.devices)} only"
        if code and option.rewrites_model:
            return f"{name} would change layers that your code builds"
        return option.obstacle(value, data, code)

    if contender.tuned:
        preset = described.tuned[kind]
        if not preset.measured:
            notices.append(f"{described.name}:tuned has not been measured on {kind}: run `tune`.")
        dropped = {n: why for n, value in preset.options.items() if (why := obstacle(n, value))}
        options |= {name: value for name, value in preset.options.items() if name not in dropped}
        if dropped:
            notices.append(f"{described.name}:tuned drops options: {'; '.join(dropped.values())}.")
    options |= {key: value for key, value in settings.options().items() if key in options}
    options |= contender.given
    notices += [
        option.default_notice
        for option in described.options
        if option.default_notice and options[option.name] == option.default
    ]
    reasons = [why for name, value in contender.given.items() if (why := obstacle(name, value))]
    free = min(machine.available_bytes(), device.free_bytes or 2**62)
    if data.preload_bytes > PRELOAD_SHARE * free and options["pipeline"] not in ("stream", "files"):
        too_large = f"{format_bytes(data.preload_bytes)} of data is too large to preload"
        if "pipeline" not in contender.given:
            options["pipeline"] = "stream"
            notices.append(f"{too_large} with {format_bytes(free)} free: it is streamed from disk.")
        elif options["pipeline"] == "preload" or (
            data.preload_bytes > PRELOAD_SHARE * machine.available_bytes()
        ):
            reasons.append(f"{too_large}; use pipeline=stream or --samples")
    if options["pipeline"] == "files" and not reasons and not provide_files(data):
        notices.append("pipeline=files reads PNG copies of the samples, in the cache folder.")
    return replace(contender, options=options, unavailable=reasons[0] if reasons else None)
