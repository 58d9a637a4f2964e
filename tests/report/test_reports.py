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
from suite.engine.record import new_results
from suite.report.markdown import page_markdown
from suite.report.rows import as_csv
from suite.report.run_page import check_page
from suite.report.study_page import page_of
from suite.report.terminal import brief, page_text
from suite.results import store
from suite.results.facts import Example
from suite.results.intervals import summarize
from suite.results.sharing import shareable
from suite.studies.commands import as_html
from suite.workers.handle import WorkerFailed
from tests.data.files import write_idx
from tests.fake_results import results, steady
from tests.running import interpreter, plan

FIXTURES = sorted(Path("tests/fixtures").rglob("*.json"))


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
    stored = json.loads(path.read_text().replace('"malloc": "default"', '"malloc": "system"'))
    assert contains(document.model_dump(), stored)
    assert all(len(line) <= 80 or " " not in line[4:] for line in str(document).splitlines())
    assert all(link.startswith("data:") for link in Parsed(as_html(document)).links)
    markdown = page_markdown(page_of(document))
    shown = "role" if stored.get("kind") == "pipelines" else "name"
    assert all(getattr(r.contenders[0], shown) in markdown for r in document.all_runs().values())
    trials = [t for run in document.all_runs().values() for c in run.contenders for t in c.trials]
    assert len(document.to_dataframe()) == sum(len(trial.epoch_s) for trial in trials)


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
        (
            lambda text: json.dumps(json.loads(text) | {"contenders": [], "comparisons": []}),
            "damaged .contenders or trials are missing",
        ),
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
    run.flags["share_data"] = True
    text = store.as_json(shareable(run)) + as_html(run)
    assert "carla" not in text and "lab-7" not in text and "python=~/python" in text


def test_the_command_for_data_in_memory_does_not_run_other_data(images):
    run = new_results(plan("pure_torch", data=images))
    assert run.command.startswith("suite.run('pure_torch', data=YOUR_DATA, samples=200")


@pytest.mark.parametrize("path", FIXTURES, ids=str)
def test_a_brief_report_has_the_answer_and_one_table_within_30_lines(path):
    page = page_of(store.load(path))
    short = brief(page)
    assert (short.alerts, short.answer) == (page.alerts, page.answer)
    assert sum(bool(section.table) for section in short.sections) == 1
    if path.name not in ("study-claims.json", "study-claims-v1.json"):  # They store long verdicts.
        assert len(page_text(short).splitlines()) < 30


def test_a_brief_report_counts_the_notes_that_do_not_fit():
    run = results({"a": steady(1), "b": steady(2)})
    run.warnings, run.remarks = [f"Unusual {n}." for n in range(40)], ["As always."]
    text = page_text(brief(page_of(run)))
    assert f"shows {40 - text.count('Unusual')} further notes" in text and "Unusual 0" in text
    assert (
        len(text.splitlines()) == 29
        and "As always" not in text
        and "As always" in str(page_text(page_of(run)))
    )


def test_check_lists_only_the_checks_that_failed():
    run = store.load(Path("tests/fixtures/results-v1-tuned.json"))
    assert not check_page(run, verbose=False).sections
    checks = run.contenders[0].parity
    checks[0] = checks[0].model_copy(update={"error": 1.0, "tolerance": 0.5})
    short, whole = (check_page(run, verbose).sections[0].table.rows for verbose in (False, True))
    assert len(short) == 1 < len(whole)


def test_why_a_script_has_no_port_is_said_once():
    run = store.load(Path("tests/fixtures/results-v1-script.json"))
    for contender in run.contenders:
        if contender.implementation != "pure_torch":
            contender.status, contender.reason, contender.trials = "unavailable", "too odd", []
    summarize(run)
    assert page_text(brief(page_of(run))).count("too odd") == 1
