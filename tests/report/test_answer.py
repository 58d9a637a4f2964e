"""The sentences that a team lead reads."""

import pytest

from suite.report.answer import answer
from suite.report.markdown import page_markdown
from suite.report.study_page import page_of
from suite.results.intervals import summarize
from suite.results.study import Study
from suite.studies.commands import as_html, as_text
from tests.fake_results import MACHINE, noisy, results, steady

ONE = [1] * 6


def text(run):
    return " ".join(str(run).split())


@pytest.mark.parametrize(
    ("times", "wanted"),
    [
        (
            {"a": steady(2), "b": ONE},
            "b is fastest. It is 2.00 times as fast as a (95% interval 2.00-2.00).",
        ),
        (
            {"a": steady(1), "b": ONE},
            "a and b are tied for fastest, with times that differ by at most 1%.",
        ),
        (
            {"a": ONE, "b": noisy(4), "c": [4] * 6},
            "a is fastest. It is 3.82 times as fast as b (95% interval 2.34-6.22) and 4.00 times "
            "as fast as c (4.00-4.00). Whether b or c is faster is still open.",
        ),
        (
            {"a": noisy(1), "b": ONE, "c": steady(1.1)},
            "No clear winner: this run cannot separate a and b, with times that differ by at most "
            "71%. b is 1.10 times as fast as c (95% interval 1.10-1.10). The order of 2 pairs is "
            "still open.",
        ),
        (
            {"a": [1], "b": [9]},
            "No winner can be named: one round gives no interval. Use --rounds 5 or more.",
        ),
        ({"a": [1]}, "a takes 1.00 s an epoch. Nothing else was ranked."),
        ({"a": []}, "No contender was ranked."),
    ],
)
def test_the_answer(times, wanted):
    assert " ".join(answer(results(times))) == wanted


def test_an_interval_that_barely_excludes_1_is_not_rounded_onto_it():
    assert "1.004 times as fast as a (95% interval 1.002-1.01)" in text(
        results({"a": steady(1.004), "b": ONE})
    )


def test_six_contenders_are_shown_as_groups_and_not_as_fifteen_pairs():
    seconds = {"f": 4, "e": 4, "d": 2, "c": 2, "b": 2, "a": 1}
    run = results({name: steady(s, 0.001 * ord(name) % 0.007) for name, s in seconds.items()})
    groups = page_of(run).sections[0].table.rows
    assert [row[0] for row in groups] == ["1", "2", "", "", "3", ""] and groups[0][1] == "a"
    assert "Pairs" not in str(run) and "Pairs" in run._repr_html_()


def test_an_unsettled_pair_says_how_large_it_can_be_and_what_would_settle_it():
    found = text(results({"a": steady(1, 0.1), "b": ONE}))
    assert "a may take from 11% less to 12% more time than b" in found
    assert "add --resume --rounds" in found


def test_days_of_rounds_are_not_offered_as_advice_and_a_fine_resolution_is_not_zero():
    found = text(results({"a": noisy(1), "b": ONE}, resolution=0.005))
    assert "to 0.5% would take over an hour" in found and "--resume" not in found


def test_stalls_that_the_median_hides_get_a_note():
    run = results({"a": steady(1), "b": steady(2)})
    assert "uneven" not in text(run)
    for trial in run.contenders[0].trials:
        trial.epoch_s = [1, 2.5, 1]
    assert "a's epochs are uneven: their mean is 50% above their median of 1.00 s" in text(run)


def test_the_workload_line_has_the_classes():
    run = results({"a": ONE})
    run.workload.model.classes = 214
    assert "model (10 parameters, 214 classes)" in text(run)


def sweep(seconds):
    runs = {
        f"batch-size-{n}": results({"a": steady(s), "b": ONE, "c": [9] * 6}) for n, s in seconds
    }
    return Study(kind="sweep", machine=MACHINE, runs=runs)


def test_a_sweep_says_where_the_winner_changes():
    assert page_of(sweep([(8, 0.5), (32, 1), (64, 2)])).answer == [
        "The winner changes from a at batch-size-8 to b at batch-size-64.",
        "No clear winner at batch-size-32.",
    ]


def test_a_crash_is_no_change_of_winner_and_its_alert_names_the_workload():
    study = sweep([(8, 0.5), (64, 0.5)])
    crashed = study.runs["batch-size-64"]
    crashed.contenders[0].status, crashed.contenders[0].reason = "failed", "it crashed"
    summarize(crashed)
    page = page_of(study)
    assert page.alerts == ["batch-size-64: a failed and is not ranked: it crashed."]
    assert page.answer == [
        "a is fastest at batch-size-8.",
        "No winner is named at batch-size-64: not all were ranked there.",
    ]


@pytest.mark.parametrize(
    ("names", "kinds"),
    [
        (["a", "a#2", "b:python=x@2"], "All contenders are stock."),
        (["a:tuned", "b:fused=off,tuned"], "All contenders are tuned."),
        (["a", "a:tuned"], "Some contenders are stock and some are tuned."),
        (["a", "a:fused"], "Some contenders are stock and some have options of their own."),
    ],
)
def test_every_output_begins_with_what_it_is_about(names, kinds):
    run = results({name: steady(1) for name in names})
    about = "model on data, in batches of 128, in float32, on the CPU (Test CPU, 2 cores)"
    wanted = f"This is about {about}. {kinds}"
    study = Study(kind="sweep", machine=run.machine, runs={"a": run, "b": run})
    for document in (run, study):
        assert " ".join(as_text(document).split()).startswith(wanted)
        assert page_markdown(page_of(document)).startswith(wanted)
        assert f'</h1>\n<p class="subject">{wanted}' in as_html(document)


def test_float32_on_a_gpu_says_that_it_is_not_the_frameworks_default():
    run = results({"a": steady(1)}, device="cuda:0")
    run.machine = run.machine.model_copy(update={"accelerator": "H100"})
    assert "in float32 without TF32, on the GPU (H100, cuda:0)" in page_of(run).subject
    assert "--precision tf32" in page_of(run).remarks[0]


def test_a_gap_has_one_figure_wherever_it_is_shown():
    run = results({"a": [1] * 6, "b": steady(1.4), "c": steady(3)})
    assert "<b>1.40 (" in as_html(run) and " 0.71 " not in str(run)
    assert str(run).count(" 1.40 ") >= 3
