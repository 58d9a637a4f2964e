"""The report of one run."""

from suite.report import answer
from suite.report.page import Page, Section, Table, figure, interval, ratio, seconds
from suite.results.schema import ContenderResult, Machine, Results
from suite.text import format_bytes


def run_page(results: Results) -> Page:
    sections = [
        epoch_times(results),
        comparisons(results),
        whole_job(results),
        Section("Workload", notes=[describe_workload(results), describe_machine(results.machine)]),
        parity(results, detail=True),
        versions(results),
    ]
    return Page(
        answer.alerts(results),
        answer.answer(results),
        [section for section in sections if section.table is None or section.table.rows],
        results.warnings,
        results.command,
    )


def check_page(results: Results) -> Page:
    passed = [c.name for c in results.contenders if c.status == "ok" and not c.reason]
    verdict = (
        f"Parity holds: {', '.join(passed)} did the same work as the float64 reference."
        if passed
        else "No contender passed parity."
    )
    sections = [parity(results, detail=False)] if any(c.parity for c in results.contenders) else []
    sections.append(Section("Workload", notes=[describe_workload(results)]))
    return Page(answer.alerts(results), [verdict], sections, results.warnings)


def timed(results: Results) -> list[ContenderResult]:
    """The ranking, then those that ended up on another device."""
    elsewhere = [c for c in results.contenders if c.ranked and c.device != results.device]
    return results.ranking() + elsewhere


def epoch_times(results: Results) -> Section:
    workload, ceiling, rows = results.workload, results.ceiling_gflops, []
    for contender in timed(results):
        assert contender.epoch_s is not None
        low, high = contender.epoch_s.low, contender.epoch_s.high
        rate = workload.data.samples / contender.seconds
        gflops = rate * workload.model.flops_per_sample / 1e9
        elsewhere = contender.device != results.device
        rows.append(
            [
                contender.name + f" (on {contender.device})" * elsewhere,
                seconds(contender.seconds),
                _seconds_interval(low, high, contender.seconds),
                f"{rate:,.0f}",
                figure(gflops),
                f"{gflops / ceiling:.0%}" if ceiling and not elsewhere else "-",
            ]
        )
    headers = ["contender", "epoch", "95% interval", "samples/s", "GFLOP/s", "ceiling"]
    if workload.load_only:
        return Section("Loading alone", Table(headers[:4], [row[:4] for row in rows]))
    notes = (
        [f"The ceiling is this device's {figure(ceiling)} GFLOP/s in matrix products."]
        if ceiling
        else []
    )
    return Section("Epoch time", Table(headers, rows), notes)


def _seconds_interval(low: float | None, high: float | None, centre: float) -> str:
    if low is None or high is None:
        return "none"
    if high / low > 1e3:
        return "too wide"
    scale = 1e3 if centre < 0.1 else 1
    return f"{figure(low * scale)}-{figure(high * scale)}"


def comparisons(results: Results) -> Section:
    rows = []
    for found in results.comparisons:
        found = found.quicker_first()
        row = [found.a, found.b, ratio(found.ratio), interval(found.low, found.high), found.verdict]
        rows.append([*row, str(found.break_even_epochs or "-")])
    headers = ["a", "b", "a/b", "interval", "a is", "even"]
    notes = answer.open_questions(results)
    if any(found.break_even_epochs for found in results.comparisons):
        notes.insert(0, "Even is the break-even: from that many epochs on, a wins the whole job.")
    return Section(
        "Ratios of epoch times, with 95% intervals", Table(headers, rows, words=(0, 1)), notes
    )


def whole_job(results: Results) -> Section:
    on_device = any(c.typical("peak_device_bytes") for c in timed(results))
    rows = []
    for contender in timed(results):
        peaks = [contender.typical(key) for key in ("peak_rss_bytes", "peak_device_bytes")]
        accuracy = contender.typical("test_accuracy")
        rows.append(
            [
                contender.name,
                seconds(contender.typical("startup_s")),
                seconds(contender.typical("first_epoch_s")),
                *(format_bytes(peak) if peak else "-" for peak in peaks[: 1 + on_device]),
                "-" if accuracy is None else f"{accuracy:.3f}",
            ]
        )
    headers = [
        "contender",
        "start-up",
        "first epoch",
        "memory",
        *["on device"] * on_device,
        "accuracy",
    ]
    return Section("Outside the timed epochs", Table(headers, rows))


def parity(results: Results, detail: bool) -> Section:
    rows = [
        [
            c.name,
            check.check,
            f"{check.error:.1e}",
            f"{check.tolerance:g}",
            "pass" if check.passed else "FAIL",
        ]
        for c in results.contenders
        for check in c.parity
    ]
    for row, above in zip(rows[:0:-1], rows[-2::-1], strict=True):
        row[0] = "" if row[0] == above[0] else row[0]
    table = Table(["contender", "check", "error", "tolerance", "result"], rows, words=(0, 1))
    note = "Errors are relative to a float64 run of the same steps from the same weights."
    return Section("Parity", table, [note], detail)


def versions(results: Results) -> Section:
    rows = [
        [
            c.name,
            ", ".join(f"{name} {version}" for name, version in c.versions.items()),
            ", ".join(f"{name}={value}" for name, value in c.options.items() if value),
            {None: "-", True: "yes", False: "no"}[c.compiled],
        ]
        for c in results.contenders
    ]
    table = Table(["contender", "versions", "options", "compiled"], rows, words=(0, 1, 2))
    return Section("What ran", table, detail=True)


def describe_workload(results: Results) -> str:
    workload = results.workload
    model, data = workload.model, workload.data
    text = (
        f"{model.name} ({model.parameters:,} parameters) on {data.name} ({data.samples:,} "
        "samples), "
        f"{workload.optimizer.get('name', 'optimizer unknown')}, batch {workload.batch_size}, "
        f"{workload.precision}, on {results.device}."
    )
    if trials := [contender.trials for contender in timed(results)]:
        rounds, epochs = min(map(len, trials)), len(trials[0][0].epoch_s)
        text += f" {rounds} round{'s' * (rounds > 1)} of {epochs} timed epoch{'s' * (epochs > 1)}."
        if all(c.parity and not c.reason for c in timed(results)) and not results.unchecked:
            text += " Every ranked contender passed parity."
    return text


def describe_machine(machine: Machine) -> str:
    parts = [machine.accelerator, machine.cpu, f"{machine.cores} cores", machine.os]
    return f"{', '.join(filter(None, parts))}, Python {machine.python}."
