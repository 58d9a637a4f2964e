"""For any results, every sentence of the answer is held against the stored intervals.

A sentence of a form that is not listed here fails, so a new one needs its own rule.
"""

import re
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suite.report.answer import answer
from suite.report.study_page import page_of
from suite.results import standing
from suite.results.intervals import summarize
from suite.results.schema import AS_WRITTEN, AT_THEIR_BEST, Choice
from suite.results.study import Study
from suite.studies.commands import as_html, as_text
from tests.fake_results import MACHINE, results

SPEED = r"([\d.,]+) times as fast as (c\d) \((?:95% interval )?([\d.,]+)-([\d.,]+)\)"
SOME = " of those that were ranked"


@st.composite
def runs(draw, sizes=(1, 2, 3, 3, 4, 6), baselines=(None, None, None, "c0")):
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    count, rounds = random.choice(sizes), random.choice([1, 2, 5, 8, 12])
    drift, times = random.lognormal(0, random.choice([0, 0.4]), rounds), {}
    for number in range(count):
        level, noise = random.choice([1, 1, 1.03, 1.2, 3]), random.choice([0, 0.005, 0.02, 0.2])
        missed = random.random(rounds) < random.choice([0, 0, 0, 0.5])
        values = drift * level * random.lognormal(0, noise, rounds)
        times[f"c{number}"] = [None if m else v for m, v in zip(missed, values, strict=True)]
    run = results(times, baseline=random.choice(baselines), may_stop_early=random.random() < 0.5)
    for contender in run.contenders:
        if random.random() < 0.1:
            contender.status = random.choice(["failed", "parity_failed", "unavailable"]).item()
        elif random.random() < 0.05:
            contender.device = "cuda:0"
    summarize(run)
    return run


def names(text):
    return re.findall(r"c\d", text)


def bounds(run, a, b):
    """Of a's time over b's. Without an interval, anything is possible."""
    found = run.comparison(a, b)
    return (found.low, found.high) if found and found.low else (0, np.inf)


def faster(run, a, b):
    return bounds(run, a, b)[1] < 1


def is_open(run, a, b):
    return run.comparison(a, b) is not None and run.comparison(a, b).verdict == "inconclusive"


def check_speeds(run, subject, text):
    found = re.findall(SPEED, text)
    assert found
    for times, other, low, high in found:
        pair = run.comparison(other, subject)
        assert faster(run, subject, other)
        shown = [float(figure.replace(",", "")) for figure in (times, low, high)]
        assert shown == pytest.approx([pair.ratio, pair.low, pair.high], rel=0.006)


def check_unbeaten(run, group, gap):
    ranked = [contender.name for contender in run.ranking()]
    assert len(group) > 1 and not any(faster(run, a, b) for a in ranked for b in group)
    assert all(any(faster(run, a, b) for a in ranked) for b in set(ranked) - set(group))
    if gap:
        for a, b in combinations(group, 2):
            low, high = bounds(run, a, b)
            assert low > 0 and max(high, 1 / low) <= 1 + int(gap) / 100 + 1e-9


def check(run, sentence, first):
    ranked = [contender.name for contender in run.ranking()]
    scope = SOME if len(ranked) < len(run.contenders) else ""
    gap = r"(?:, with times that differ by at most (\d+)%)?"
    compared = list(filter(None, (run.comparison(*pair) for pair in combinations(ranked, 2))))
    open_pairs = [pair for pair in combinations(ranked, 2) if is_open(run, *pair)]

    def match(pattern):
        return re.fullmatch(rf"(?:{pattern})\.", sentence)

    if match("No contender was ranked"):
        assert not ranked
    elif match(r"c\d takes .* an epoch") or match("Nothing else was ranked"):
        assert ranked == names(first)
    elif match("No winner can be named: one round gives no interval|Use --rounds 5 or more"):
        assert {pair.rounds for pair in compared} == {1}
    elif match("No winner can be named: no two of the ranked contenders were compared"):
        assert not compared
    elif found := match(rf"(c\d) is fastest{scope}"):
        assert all(faster(run, found[1], other) for other in ranked if other != found[1])
    elif found := match(r"It is (.*), and at least ([\d.]+) times as fast as the others"):
        check_speeds(run, names(first)[0], found[1])
        for other in set(ranked) - set(names(first + sentence)):
            assert bounds(run, other, names(first)[0])[0] >= float(found[2]) - 1e-9
    elif found := match(rf"(It|c\d) is {SPEED}(?: and {SPEED})?"):
        check_speeds(run, names(found[1] + first)[0], sentence)
    elif found := match(rf"([c\d, and]+) are tied for fastest{scope}{gap}"):
        check_unbeaten(run, names(found[1]), found[2])
        assert all(run.comparison(*p).verdict == "tied" for p in combinations(names(found[1]), 2))
    elif found := match(rf"No clear winner: this run cannot separate ([c\d, and]+){gap}"):
        check_unbeaten(run, names(found[1]), found[2])
    elif found := match(r"No clear winner: (c\d) is not shown to be faster than (c\d.*)"):
        assert not any(faster(run, found[1], other) for other in names(found[2]))
    elif found := match(r"(Faster|Slower) than (c\d): (.*)"):
        for name in names(found[3]):
            assert faster(run, *((name, found[2]) if found[1] == "Faster" else (found[2], name)))
    elif found := match(r"No contender is shown to differ from (c\d)"):
        assert not any(faster(run, n, found[1]) or faster(run, found[1], n) for n in ranked)
    elif match(r"Whether c\d or c\d is faster is still open"):
        assert [set(pair) for pair in open_pairs] == [set(names(sentence))]
    elif found := match(r"The order of (\d+) pairs is still open"):
        assert len(open_pairs) == int(found[1])
    else:
        pytest.fail(f"No rule checks this sentence: {sentence}")


@given(runs())
@settings(max_examples=1500)
def test_no_sentence_claims_more_than_the_intervals_show(run):
    sentences = answer(run)
    assert 1 <= len(sentences) <= 3
    for sentence in sentences:
        check(run, sentence, sentences[0])


@given(runs())
@settings(max_examples=300)
def test_each_group_is_faster_than_all_later_ones(run):
    groups = standing.groups(run)
    assert sorted(name for group in groups for name in group) == sorted(
        c.name for c in run.ranking()
    )
    for earlier, later in combinations(groups, 2):
        assert all(faster(run, a, b) for a in earlier for b in later)


@given(st.lists(runs(sizes=(3,), baselines=(None,)), min_size=2, max_size=4))
@settings(max_examples=150)
def test_a_sweep_names_only_winners_that_beat_every_rival(parts):
    study = Study(kind="sweep", machine=MACHINE, runs={f"w{n}": r for n, r in enumerate(parts)})
    rivals = {contender.name for run in parts for contender in run.ranking()}
    for sentence in page_of(study).answer:
        wins = re.findall(r"(c\d) at (w\d)", sentence)
        if "is fastest" in sentence:
            wins = [(names(sentence)[0], w) for w in re.findall(r"w\d", sentence) or study.runs]
        assert wins or not names(sentence)
        for winner, where in wins:
            assert all(faster(study.runs[where], winner, other) for other in rivals - {winner})


@given(runs())
@settings(max_examples=60)
def test_any_results_can_be_rendered(run):
    pipelines = Study(kind="pipelines", machine=MACHINE, runs={"a": run})
    for document in (run, pipelines) if run.baseline else (run,):
        assert "Workload" in as_text(document) and "Workload" in as_html(document)


@given(st.integers(0, 2**32 - 1))
def test_what_tuning_gains_follows_from_the_intervals(seed):
    random = np.random.default_rng(seed)
    run = results(
        {
            name: random.choice([1, 1, 1.5]) * random.lognormal(0, random.choice([0.01, 0.3]), 6)
            for name in ("c0", "c1", "c0:tuned", "c1:tuned")
        }
    )
    for contender in run.contenders:
        contender.implementation, _, tuned = contender.name.partition(":")
        contender.role, contender.choice = (
            (AT_THEIR_BEST, Choice()) if tuned else (AS_WRITTEN, None)
        )
    summarize(run)
    page = page_of(run)
    helped, _, open_ = page.answer[2].partition("Tuning is not shown to help")
    assert sorted(names(helped)) == [c for c in ("c0", "c1") if faster(run, f"{c}:tuned", c)]
    assert sorted(names(helped) + names(open_)) == ["c0", "c1"]
    assert len(page.alerts) == sum(faster(run, c, f"{c}:tuned") for c in ("c0", "c1"))
    assert "tuned" not in page.answer[0] and not re.search(r"c\d(?!:tuned)", page.answer[1])
