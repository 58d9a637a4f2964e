"""The report of one run."""

from suite.contract.task import SCORES
from suite.report import answer, caveats, replicas
from suite.report.page import (
    Page,
    Section,
    Table,
    counted,
    figure,
    interval,
    listed,
    ratio,
    seconds,
)
from suite.report.subject import subject
from suite.results import standing
from suite.results.facts import Machine
from suite.results.schema import ContenderResult, Results
from suite.text import format_bytes

#: With more pairs than this, the terminal shows the groups and leaves the pairs to the page.
FEW_PAIRS = 3
_VERDICTS = {
    "same": "Parity holds: {} did the same work as the float64 reference.",
    "comparable": "The work is comparable: {} each matched the float64 run of their own model.",
    "different": "The work is different: only {} passed parity.",
}


def run_page(results: Results) -> Page:
    sections = [
        replicas.speedups(results),
        groups(results),
        epoch_times(results),
        comparisons(results),
        whole_job(results),
        replicas.memory(results),
        Section("Workload", notes=[describe_workload(results), describe_machine(results.machine)]),
        parity(results, detail=True),
        versions(results),
    ]
    return Page(
        caveats.alerts(results),
        [" ".join(each) for each in (answer.answer(results), replicas.winners(results)) if each],
        [section for section in sections if section.table is None or section.table.rows],
        [*caveats.notes(results), *results.warnings],
        results.command,
        subject([results]),
    )


def check_page(results: Results) -> Page:
    passed = [c.name for c in results.contenders if c.status == "ok" and not c.reason]
    verdict = _VERDICTS.get(results.work or "", _VERDICTS["same"]).format(", ".join(passed))
    if not passed:
        verdict = f"No contender passed parity{': the work is different' * bool(results.work)}."
    sections = [parity(results, detail=False)] if any(c.parity for c in results.contenders) else []
    sections.append(Section("Workload", notes=[describe_workload(results)]))
    return Page(
        caveats.alerts(results), [verdict], sections, results.warnings, subject=subject([results])
    )


def timed(results: Results) -> list[ContenderResult]:
    """The ranking, then those that ended up on another device."""
    elsewhere = [c for c in results.contenders if c.ranked and c.device != results.device]
    return results.ranking() + elsewhere


def groups(results: Results) -> Section:
    found, rows = standing.groups(results), []
    worth_showing = len(results.ranking()) > 2 and not results.baseline
    for number, group in enumerate(found if worth_showing else (), 1):
        for name in group:
            pair = results.comparison(name, found[0][0])
            cells = [ratio(pair.ratio), interval(pair.low, pair.high)] if pair else ["-", "-"]
            rows.append([str(number) * (name == group[0]), name, *cells])
    notes = ["The intervals do not divide the contenders into faster and slower groups."]
    if len(found) > 1:
        unsettled = " Inside a group, the order is not fully settled." * (len(found) < len(rows))
        notes = [f"Each contender is faster than all in later groups.{unsettled}"]
    notes += answer.open_questions(results) * (len(results.comparisons) > FEW_PAIRS)
    headers = ["group", "contender", "time against the first", "95% interval"]
    return Section("Groups", Table(headers, rows, words=(0, 1)), notes)


def epoch_times(results: Results) -> Section:
    workload, ceiling, rows = results.workload, results.ceiling_gflops, []
    for contender in timed(results):
        assert contender.epoch_s is not None
        low, high = contender.epoch_s.low, contender.epoch_s.high
        rate = workload.data.samples / contender.seconds
        gflops = rate * workload.model.flops_per_sample / 1e9
        elsewhere = contender.device != results.device
        one_device = contender.replicas == 1 or (results.device, workload.nodes) == ("cpu", 1)
        rows.append(
            [
                contender.name + f" (on {contender.device})" * elsewhere,
                seconds(contender.seconds),
                _seconds_interval(low, high, contender.seconds),
                f"{rate:,.0f}",
                figure(gflops),
                f"{gflops / ceiling:.0%}" if ceiling and not elsewhere and one_device else "-",
            ]
        )
    headers = ["contender", "epoch", "95% interval", "samples/s", "GFLOP/s", "ceiling"]
    if workload.load_only:
        return Section("Loading alone", Table(headers[:4], [row[:4] for row in rows]))
    notes = (
        [f"The ceiling is {figure(ceiling)} GFLOP/s, the best rate measured in matrix products."]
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
        found = found.faster_first()
        speed = found.flipped()
        row = [found.a, found.b, ratio(speed.ratio), interval(speed.low, speed.high), found.verdict]
        rows.append([*row, str(found.break_even_epochs or "-")])
    headers = ["contender", "against", "times as fast", "95% interval", "verdict", "break-even"]
    many = len(rows) > FEW_PAIRS and not results.baseline
    notes = [] if many else answer.open_questions(results)
    if any(found.break_even_epochs for found in results.comparisons):
        notes.insert(
            0,
            "The break-even estimates from how many epochs on the faster one also finishes first, "
            "start-up included.",
        )
    return Section("Pairs", Table(headers, rows, words=(0, 1)), notes, detail=many)


def whole_job(results: Results) -> Section:
    on_device = any(c.typical("peak_device_bytes") for c in timed(results))
    name, rows = SCORES.get(results.workload.task, "score"), []
    for contender in timed(results):
        peaks = [contender.typical(key) for key in ("peak_rss_bytes", "peak_device_bytes")]
        score = contender.typical("test_score")
        rows.append(
            [
                contender.name,
                seconds(contender.typical("startup_s")),
                seconds(contender.typical("first_epoch_s")),
                *(format_bytes(peak) if peak else "-" for peak in peaks[: 1 + on_device]),
                "-" if score is None else f"{score:.4g}" if name == "RMSE" else f"{score:.3f}",
            ]
        )
    headers = [
        "contender",
        "start-up",
        "first epoch",
        "memory",
        *["on device"] * on_device,
        name,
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
            ", ".join(f"{name}={value}" for name, value in _options(c).items() if value),
            {None: "-", True: "yes", False: "no"}[c.compiled],
        ]
        for c in results.contenders
    ]
    table = Table(["contender", "versions", "options", "compiled"], rows, words=(0, 1, 2))
    return Section("What ran", table, detail=True)


def _options(contender: ContenderResult) -> dict[str, str | int | bool]:
    return contender.options | contender.options_in_effect


def describe_workload(results: Results) -> str:
    workload = results.workload
    model, data = workload.model, workload.data
    classes = f", {model.classes:,} classes" if model.classes else ""
    task = f", {workload.task}" * (workload.task != "classification")
    task += f", augmented by {' and '.join(workload.augment)}" * bool(workload.augment)
    text = (
        f"{model.name} ({model.parameters:,} parameters{classes}) on {data.name} "
        f"({data.samples:,} samples{task}), {workload.optimizer.get('name', 'optimizer unknown')}, "
        f"batch {workload.batch_size}, {workload.precision}, on {results.device}"
        f"{replicas.describe_replicas(results)}."
    )
    if model.generated:
        port, original = ("Keras", "torch") if model.generated == "keras" else ("torch", "Keras")
        text += f" The {port} port was generated from the {original} model."
    if contenders := timed(results):
        text += f" {_describe_rounds(contenders)}"
        if all(contender.parity and not contender.reason for contender in contenders):
            earlier = any(contender.parity_reused for contender in contenders)
            text += (
                f" Every ranked contender passed parity{', now or in an earlier run' * earlier}."
            )
    return text + _outcome(results)


def _outcome(results: Results) -> str:
    if results.work == "different":
        names = [
            c.name for c in results.contenders if c.reason and c.status in ("ok", "parity_failed")
        ]
        return f" The work of {listed(names)} is different." * bool(names)
    words = {"same": "the same", "comparable": "comparable", "not_checked": "not checked"}
    return f" The work is {words[results.work]}." if results.work else ""


def _describe_rounds(contenders: list[ContenderResult]) -> str:
    counts = sorted(len(contender.trials) for contender in contenders)
    rounds = f"{counts[0]} to " * (counts[0] < counts[-1]) + counted(counts[-1], "round")
    epochs = counted(len(contenders[0].trials[0].epoch_s), "timed epoch")
    turns = {trial.turn for contender in contenders for trial in contender.trials}
    ways = {"slices": "in slices", "epochs": "epoch by epoch"}
    how = [f"taking turns {words}" for turn, words in ways.items() if turn in turns]
    how += ["one trial after another"] * ("serial" in turns)
    return f"{rounds} of {epochs}, {' or '.join(how)}."


def describe_machine(machine: Machine) -> str:
    parts = [machine.accelerator, machine.cpu, f"{machine.cores} cores", machine.os]
    return f"{', '.join(filter(None, parts))}, Python {machine.python}."
