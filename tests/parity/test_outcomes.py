"""Every output names what parity reached: same, comparable, different, or that it was skipped."""

import pytest

from suite import BadInput
from suite.engine import verify
from suite.engine.engine import Engine
from suite.report.markdown import page_markdown
from suite.report.rows import as_csv
from suite.report.run_page import check_page
from suite.report.study_page import page_of
from suite.studies.commands import as_html, as_text
from tests.parity import realistic as r
from tests.parity.inspecting import plan_here, with_
from tests.running import plan

UNPAIRED = {"torch": with_(r.torch_attention_by_hand, fused=True), "keras": r.keras_attention}
PORTS = "tests/parity/ports.py"


def pages(results):
    texts = as_text(results), as_html(results), page_markdown(page_of(results))
    return [" ".join(text.replace("\\", "").split()) for text in texts]


def test_the_same_and_different(workers):
    results = Engine().run(plan(rounds=2))
    assert results.work == "same" and all("The work is the same." in p for p in pages(results))
    workers.changes["keras_tf"] = {"tf32": True}
    results = Engine().run(plan(rounds=2))
    assert all("The work of keras_tf is different." in page for page in pages(results))
    assert (
        check_page(results, verbose=False)
        .answer[0]
        .startswith("The work is different: only pure_torch")
    )


def test_a_comparable_pair_is_ranked_and_every_output_says_what_was_not_shown(workers):
    results = Engine().run(plan_here(rounds=2, **UNPAIRED))
    assert results.work == "comparable" and len(results.ranking()) == 3
    for page in pages(results):
        assert "COMPARABLE: qkv.0 (Linear) in torch" in page and "It is not shown that" in page
        assert "The work is comparable." in page
    assert ",comparable" in as_csv(results) and "passed" not in as_csv(results)
    assert "same work" not in check_page(results, verbose=False).answer[0]


def test_contenders_of_one_port_are_the_same_whatever_the_other_port_is(workers):
    assert Engine().run(plan_here("keras_torch", "keras_tf", rounds=1, **UNPAIRED)).work == "same"


def test_skipping_parity_marks_every_output(workers, monkeypatch, tmp_path):
    monkeypatch.setattr(verify.Verifier, "verify", None)
    different = {"torch": r.torch_vit, "keras": with_(r.keras_vit, heads=2)}
    results = Engine().run(plan_here(rounds=2, skip_parity=True, **different), tmp_path)
    assert results.work == "not_checked" and len(results.ranking()) == 3
    for page in pages(results):
        assert "UNCHECKED: parity was skipped" in page and "passed parity" not in page
    assert "not proven equal" in as_csv(results)
    with pytest.raises(BadInput, match="skip_parity"):
        Engine().run(plan_here(rounds=3, **different), tmp_path)
