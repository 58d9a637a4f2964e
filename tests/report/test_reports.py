import csv
import getpass
import html.parser
import io
import json
import socket
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import suite
from suite import BadInput
from suite.display import as_html
from suite.engine.process import WorkerFailed
from suite.engine.record import new_results
from suite.plan.settings import restored
from suite.report.answer import answer
from suite.report.markdown import page_markdown
from suite.report.rows import as_csv
from suite.results import store
from suite.results.change import between_runs, within_run
from suite.results.intervals import summarize
from suite.results.schema import Example
from suite.results.study import Study
from suite.studies.pages import page_of
from tests.data.files import write_idx
from tests.invented import MACHINE, noisy, results, steady
from tests.running import epochbench, interpreter, plan

FIXTURES = sorted(Path("tests/fixtures").glob("*.json"))


class Parsed(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_stored_files_open_whole_and_render(path):
    def contains(now, stored):
        if isinstance(stored, dict):
            return all(contains(now[key], value) for key, value in stored.items())
        if isinstance(stored, list):
            return len(now) == len(stored) and all(map(contains, now, stored))
        return now == stored

    document = suite.load(path)
    assert contains(document.model_dump(), json.loads(path.read_text()))
    assert all(len(line) <= 80 or " " not in line[4:] for line in str(document).splitlines())
    assert all(link.startswith("data:") for link in Parsed(as_html(document)).links)
    markdown = page_markdown(page_of(document))
    assert all(run.contenders[0].name in markdown for run in document.all_runs().values())
    trials = [t for run in document.all_runs().values() for c in run.contenders for t in c.trials]
    assert len(document.to_dataframe()) == sum(len(trial.epoch_s) for trial in trials)


@pytest.mark.parametrize(
    ("times", "start"),
    [
        ({"a": steady(2), "b": [1] * 6}, "b is fastest: 2.00x a, 95% interval 2.00-2.00"),
        ({"a": steady(1), "b": [1] * 6}, "No winner: a and b are tied"),
        (
            {"a": noisy(0.9), "b": [1] * 6, "c": [9] * 6},
            "No clear winner: this run cannot separate a and b. a is faster than the rest",
        ),
        ({"a": [1], "b": [9]}, "No winner can be named"),
        ({"a": [1]}, "a takes 1.00 s"),
        ({"a": []}, "No contender was timed"),
    ],
)
def test_the_answer_claims_no_more_than_the_intervals(times, start):
    assert answer(results(times))[0].startswith(start)


def test_an_unsettled_pair_says_how_large_it_can_be_and_what_would_settle_it():
    text = " ".join(str(results({"a": noisy(1), "b": [1] * 6})).split())
    assert "a may take from 33% less to 36% more time than b" in text and "rounds (" in text


@pytest.mark.parametrize(
    "name", ["<script>", "=1+1", "a|b", "[bold]", "*a* _b_ `c` &amp; [d](e)", "$x$ \\"]
)
def test_users_text_stays_text(name):
    run = results({name: steady(1), "b": [2] * 6}, warnings=[name], command=name)
    run.workload.data.name = name
    run.workload.data.examples = [Example(label=name, png_base64="")]
    assert f"\n{name}  " in str(run)
    markdown = MarkdownIt().enable("table").render(page_markdown(page_of(run)))
    for page in map(Parsed, (as_html(run), markdown)):
        assert name in page.texts and not page.tags & {"script", "a", "em"}
    cell = next(csv.DictReader(io.StringIO(as_csv(run))))["contender"]
    assert cell == ("'" if name.startswith("=") else "") + name


def test_control_characters_do_not_reach_the_terminal():
    assert "\x1b" not in str(results({"\x1b[2J": steady(1), "b": [2] * 6}, warnings=["\x1b]0;"]))


def test_a_partial_run_and_a_failure_are_said_first():
    run = results({"a": steady(1), "b": [2] * 6}, complete=False)
    run.contenders[1].status, run.contenders[1].reason = "failed", "it crashed"
    summarize(run)
    for text in (str(run), page_markdown(page_of(run)), as_html(run)):
        assert text.index("PARTIAL") < text.index("it crashed") < text.index("a takes")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: "[]", "did not write it"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "Upgrade"),
        (lambda text: text.replace('"first_epoch_s": 1.0', '"first_epoch_s": -1'), "first_epoch_s"),
        (lambda text: text.replace('"name": "b"', '"name": "c"'), "damaged"),
    ],
)
def test_a_bad_results_file(change, message, tmp_path):
    text = store.as_json(results({"a": steady(1), "b": [2] * 6}))
    (tmp_path / "results.json").write_text(change(text))
    with pytest.raises(BadInput, match=message):
        suite.load(tmp_path)


def test_a_file_that_powershell_redirected_opens(tmp_path):
    run = results({"a": steady(1)}, from_a_later_release=7)
    (tmp_path / "r.json").write_text(store.as_json(run), "utf-16")
    assert suite.load(tmp_path / "r.json") == run


def test_no_user_host_or_home_is_stored(images, tmp_path, monkeypatch):
    home = tmp_path / "carla"
    monkeypatch.setattr(Path, "home", lambda: home)
    monkeypatch.setattr(getpass, "getuser", lambda: "carla")
    monkeypatch.setattr(socket, "gethostname", lambda: "lab-7.example")
    data = write_idx(tmp_path / "scratch" / "carla", *images)
    home.mkdir()
    run = new_results(plan(f"pure_torch:python={interpreter(home / 'python', '')}", data=data))
    run.contenders[0].reason = WorkerFailed(
        "failed", f"{home}/a.py, inductor_carla on lab-7"
    ).reason
    text = store.as_json(run) + as_html(run)
    assert "carla" not in text and "lab-7" not in text and "python=~/python" in text
    assert restored(run.flags)["data"] == str(data)


@pytest.mark.parametrize(
    ("new", "status", "message"),
    [
        ({"a": steady(1.3), "b": steady(1)}, 1, "a is more than 10% slower: +30.0%"),
        ({"a": steady(1.05), "b": steady(1)}, 0, "a got slower: +5.0%"),
        ({"a": noisy(1.2), "b": steady(1)}, 0, "too noisy to tell whether a"),
        ({"a": steady(1)}, 1, "b has gone missing"),
    ],
)
def test_fail_slower(new, status, message, tmp_path):
    store.save(results({"a": steady(1), "b": steady(1)}), tmp_path / "old")
    store.save(results(new), tmp_path / "new")
    done = epochbench("report", tmp_path / "old", tmp_path / "new", "--fail-slower", "10")
    text = " ".join(done.stdout.split())
    assert done.returncode == status and message in text and "drift" in text


def test_comparing_names_what_differs_and_refuses_other_work():
    old, new = results({"a": steady(1)}), results({"a": steady(1)})
    old.contenders[0].versions, new.contenders[0].versions = {"torch": "1"}, {"torch": "2"}
    new.machine = MACHINE.model_copy(update={"cores": 8})
    assert between_runs(old, new).differences == ["cores (2 against 8)", "a's torch (1 against 2)"]
    new.workload.batch_size = 64
    with pytest.raises(BadInput, match=r"batch size \(128 against 64\)"):
        between_runs(old, new)


@pytest.mark.parametrize(("new", "fails"), [(steady(1.3), True), (steady(0.7), False), ([], True)])
def test_the_interleaved_gate(new, fails):
    changes = within_run(results({"old": [1] * 6, "new": new}))
    changes.gate(10)
    assert bool(changes.failures) == fails


def test_a_sweep_says_where_the_winner_changes():
    runs = {
        f"batch-size-{n}": results({"a": steady(s), "b": [1] * 6})
        for n, s in [(8, 0.5), (32, 1), (64, 2)]
    }
    assert page_of(Study(kind="sweep", machine=MACHINE, runs=runs)).answer == [
        "The winner changes from a at batch-size-8 to b at batch-size-64.",
        "No clear winner at batch-size-32.",
    ]
