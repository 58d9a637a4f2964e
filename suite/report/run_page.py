"""Builds the report of one run, and that of `check`."""

from dataclasses import replace

from suite.contract.optimizer import BASIC
from suite.contract.task import SCORES
from suite.report import answer, caveats, inference, loading, replicas, tuning
from suite.report.decision import decision
from suite.report.next_steps import next_steps
from suite.report.page import Page, Section, Table, listed, ratio_cells, rounded, seconds
from suite.report.subject import subject
from suite.results import standing
from suite.results.facts import Machine
from suite.results.schema import ContenderResult, Results
from suite.text import counted, format_bytes

_PARITY_VERDICTS = {
    "same": "Parity holds: {} did the same work as {}.",
    "comparable": "The work is comparable: {} each matched the float64 run of their own model.",
    "different": "The work is different: only {} passed parity.",
}
_SCHEDULES = {
    "slices": "taking turns in slices",
    "epochs": "taking turns epoch by epoch",
    "serial": "one trial after another",
}


def run_page(results: Results) -> Page:
    sections = [
        replicas.speedups(results),
        *([] if results.has_two_answers else [groups(results)]),
        epoch_times(results),
        *inference.sections(results),
        *loading.sections(results),
        *open_questions(results),
        tuning.gains(results),
        *tuning.advice(results),
        comparisons(results),
        untimed_costs(results),
        replicas.memory(results),
        Section("Workload", notes=[describe_workload(results), describe_machine(results.machine)]),
        *next_steps(results),
        replace(parity(results), detail=True),
        versions(results),
        *tuning.races(results),
    ]
    others = [" ".join(winners)] if (winners := replicas.winners(results)) else []
    about_script = decision(results)
    return Page(
        caveats.alerts(results, answer=" ".join(about_script)),
        (about_script or answer.answers(results) + tuning.gains_sentence(results))
        + answer.moves_with_the_machine(results)
        + inference.sentences(results)
        + others
        + loading.sentences(results),
        [section for section in sections if section.table is None or section.table.rows],
        caveats.notes(results),
        results.command,
        subject([results]),
        caveats.remarks(results),
    )


def check_page(results: Results, verbose: bool) -> Page:
    passed = [c.name for c in results.contenders if c.status == "ok" and not c.reason]
    if passed:
        template = _PARITY_VERDICTS.get(results.work or "", _PARITY_VERDICTS["same"])
        verdict = template.format(", ".join(passed), _reference(results))
    else:
        verdict = f"No contender passed parity{': the work is different' if results.work else ''}."
    page = Page(caveats.alerts(results), [verdict], [], results.warnings, "", subject([results]))
    if (checks := parity(results, only_failed=not verbose)).table and checks.table.rows:
        page.sections.append(checks)
    if verbose:
        page.sections.append(Section("Workload", notes=[describe_workload(results)]))
        page.remarks = results.remarks
    return page


def _reference(results: Results) -> str:
    kinds = {bool(c.options.get("script")) for c in results.contenders if c.parity}
    names = {False: "the float64 reference", True: "a plain run of your own code"}
    return " or ".join(names[kind] for kind in sorted(kinds))


def timed(results: Results) -> list[ContenderResult]:
    """Return the ranking, and then the contenders that ended up on another device."""
    elsewhere = [c for c in results.contenders if c.ranked and c.device != results.device]
    return results.ranking() + elsewhere


def has_many_pairs(results: Results) -> bool:
    """Return whether there are so many pairs that the terminal shows only the groups."""
    return len(results.comparisons) > 3 and not results.baseline


def groups(results: Results) -> Section:
    worth_showing = len(results.ranking()) > 2 and not results.baseline
    ordered = standing.groups(results) if worth_showing else []
    rows = []
    for number, group in enumerate(ordered, 1):
        for name in group:
            pair = results.comparison(name, ordered[0][0])
            rows.append([str(number), name, *(ratio_cells(pair) if pair else ("-", "-"))])
    note = "Each contender is faster than all in later groups."
    if len(ordered) == 1:
        note = "The intervals do not divide the contenders into faster and slower groups."
    elif len(ordered) < len(rows):
        note += " Inside a group, the order is not fully settled."
    questions = answer.open_questions(results) if has_many_pairs(results) else []
    headers = ["group", "contender", "time against the first", "95% interval"]
    table = Table(headers, rows, text_columns=(0, 1)).grouped()
    return Section("Groups", table, [note, *questions])


def open_questions(results: Results) -> list[Section]:
    """With two answers, no table in the terminal has room for these."""
    parts = results.answers().values() if results.has_two_answers else ()
    pairs = [pair for part in parts for pair in part.comparisons]
    questions = answer.open_questions(results.model_copy(update={"comparisons": pairs}))
    return [Section("Still open", notes=questions)] if questions else []


def epoch_times(results: Results) -> Section:
    workload, ceiling = results.workload, results.ceiling_gflops
    tokens = workload.data.inputs == "tokens"
    per_sample, rate_title = (workload.data.shape[0], "tokens/s") if tokens else (1, "samples/s")
    rows = []
    for contender in timed(results):
        rate = workload.data.samples / contender.seconds
        if workload.data.loader and contender.options.get("pipeline") == "loader":
            rate *= workload.data.loader.filled
        gflops = rate * workload.model.flops_per_sample / 1e9
        elsewhere = contender.device != results.device
        one_device = contender.replicas == 1 or (results.device, workload.nodes) == ("cpu", 1)
        watts = contender.median_of("watts")
        rows.append(
            [
                f"{contender.name} (on {contender.device})" if elsewhere else contender.name,
                seconds(contender.seconds),
                _epoch_interval(contender),
                f"{rate * per_sample:,.0f}",
                rounded(gflops) if gflops else "-",
                f"{gflops / ceiling:.0%}"
                if ceiling and gflops and not elsewhere and one_device
                else "-",
                f"{rounded(watts * contender.seconds)} J" if watts else "-",
            ]
        )
    headers = ["contender", "epoch", "95% interval", rate_title, "GFLOP/s", "ceiling", "energy"]
    table, notes = Table(headers, rows).without_empty("energy"), []
    if "energy" in table.headers:
        notes.append(f"The energy is that of {results.energy_source}, idle power included.")
    if results.quick:
        table = table.without("ceiling")
    if workload.load_only:
        return Section("Loading alone", table.without("GFLOP/s", "ceiling"), notes, main=True)
    if ceiling:
        rate_text = f"{rounded(ceiling)} GFLOP/s"
        notes.insert(0, f"The ceiling is {rate_text}, the best rate measured in matrix products.")
    return Section("Epoch time", table, notes, main=True)


def _epoch_interval(contender: ContenderResult) -> str:
    assert contender.epoch_s is not None
    low, high = contender.epoch_s.low, contender.epoch_s.high
    if low is None or high is None:
        return "none"
    if high / low > 1e3:
        return "too wide"
    scale = 1e3 if contender.seconds < 0.1 else 1  # The unit that `seconds` chooses.
    return f"{rounded(low * scale)}-{rounded(high * scale)}"


def comparisons(results: Results) -> Section:
    pairs = [pair.faster_first() for pair in results.comparisons]
    rows = [
        [p.a, p.b, *ratio_cells(p.flipped()), p.verdict, str(p.break_even_epochs or "-")]
        for p in pairs
    ]
    headers = ["contender", "against", "times as fast", "95% interval", "verdict", "break-even"]
    notes = []
    if any(pair.break_even_epochs for pair in pairs):
        notes.append(
            "The break-even estimates from how many epochs on the faster one also finishes first, "
            "start-up included."
        )
    if not (many := has_many_pairs(results)):
        notes += answer.open_questions(results)
    return Section("Pairs", Table(headers, rows, text_columns=(0, 1)), notes, detail=many)


def untimed_costs(results: Results) -> Section:
    metric = SCORES.get(results.workload.task, "score")
    rows = []
    for contender in timed(results):
        times = [seconds(contender.median_of(key)) for key in ("startup_s", "first_epoch_s")]
        peaks = contender.memory_bytes, contender.median_of("peak_device_bytes")
        sizes = [format_bytes(peak) if peak else "-" for peak in peaks]
        score = contender.median_of("test_score")
        score_text = "-" if score is None else format(score, ".4g" if metric == "RMSE" else ".3f")
        rows.append([contender.name, *times, *sizes, score_text])
    table = Table(["contender", "start-up", "first epoch", "memory", "on device", metric], rows)
    if results.workload.mode == "inference":
        table = table.without(metric)
    steady = [c for c in timed(results) if c.options.get("malloc") == "keep"]
    notes = []
    if names := [c.name for c in steady if not c.median_of("needed_bytes")]:
        notes.append(f"The memory of {listed(names)} includes what the steady allocator kept.")
    if results.timed_steps:
        table = table.without(metric)
        notes.append(
            f"Each trial held only the samples of {results.timed_steps:,} steps, so start-up and "
            "memory leave out the rest of the data. For whole epochs, give --epochs."
        )
    return Section("Outside the timed epochs", table.without_empty("on device"), notes)


def parity(results: Results, only_failed: bool = False) -> Section:
    rows = [
        [each.name, c.check, f"{c.error:.1e}", f"{c.tolerance:g}", "pass" if c.passed else "FAIL"]
        for each in results.contenders
        for c in each.parity
        if not (only_failed and c.passed)
    ]
    headers = ["contender", "check", "error", "tolerance", "result"]
    note = f"Errors are relative to {_reference(results)}, from the same weights."
    return Section("Parity", Table(headers, rows, text_columns=(0, 1)).grouped(), [note])


def versions(results: Results) -> Section:
    rows = [
        [
            c.name,
            ", ".join(f"{name} {version}" for name, version in c.versions.items()),
            ", ".join(f"{k}={v}" for k, v in (c.options | c.options_in_effect).items() if v),
            {None: "-", True: "yes", False: "no"}[c.compiled],
        ]
        for c in results.contenders
    ]
    table = Table(["contender", "versions", "options", "compiled"], rows, text_columns=(0, 1, 2))
    return Section("What ran", table, detail=True)


def describe_workload(results: Results) -> str:
    workload = results.workload
    model, data = workload.model, workload.data
    classes = f", {model.classes:,} classes" if model.classes else ""
    task = f", {workload.task}" if workload.task != "classification" else ""
    if workload.augment:
        task += f", augmented by {' and '.join(workload.augment)}"
    recipe = _describe_recipe(workload.optimizer) if workload.mode == "training" else workload.mode
    text = (
        f"{model.name} ({model.parameters:,} parameters{classes}) on {data.name} "
        f"({data.samples:,} samples{task}), {recipe}, "
        f"batch {workload.batch_size}, {workload.precision}, on {results.device}"
        f"{replicas.describe_replicas(results)}."
    )
    if model.generated:
        port, original = ("Keras", "torch") if model.generated == "keras" else ("torch", "Keras")
        text += f" The {port} port was generated from the {original} model."
    if contenders := timed(results):
        text += f" {_describe_rounds(contenders, results.timed_steps)}"
        if all(contender.parity and not contender.reason for contender in contenders):
            reused = any(contender.parity_reused for contender in contenders)
            when = ", now or in an earlier run" if reused else ""
            text += f" Every ranked contender passed parity{when}."
    return text + _describe_work(results)


def _describe_recipe(recipe: dict[str, str | float]) -> str:
    """Name the optimizer, with the settings that add work to a step."""
    shown = [
        key
        for key in recipe
        if key not in (*BASIC, "digest") or (key == "weight_decay" and recipe[key])
    ]
    settings = [
        key if key in ("nesterov", "no_bias_decay") else f"{key}={recipe[key]}".removesuffix(".0")
        for key in shown
    ]
    name = str(recipe.get("name", "optimizer unknown"))
    return f"{name} ({', '.join(settings)})" if settings else name


def _describe_work(results: Results) -> str:
    if results.work == "different":
        names = [
            c.name for c in results.contenders if c.reason and c.status in ("ok", "parity_failed")
        ]
        return f" The work of {listed(names)} is different." if names else ""
    words = {"same": "the same", "comparable": "comparable", "not_checked": "not checked"}
    return f" The work is {words[results.work]}." if results.work else ""


def _describe_rounds(contenders: list[ContenderResult], steps: int) -> str:
    counts = sorted(len(contender.trials) for contender in contenders)
    rounds = counted(counts[-1], "round")
    if counts[0] < counts[-1]:
        rounds = f"{counts[0]} to {rounds}"
    epochs = counted(len(contenders[0].trials[0].epoch_s), "timed epoch")
    epochs += f" cut to {steps:,} steps" if steps else ""
    turns = {trial.turn for contender in contenders for trial in contender.trials}
    how = " or ".join(words for turn, words in _SCHEDULES.items() if turn in turns)
    return f"{rounds} of {epochs}, {how}."


def describe_machine(machine: Machine) -> str:
    parts = [machine.accelerator, machine.cpu, f"{machine.cores} cores", machine.os]
    return f"{', '.join(filter(None, parts))}, Python {machine.python}."
