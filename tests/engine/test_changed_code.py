"""`--resume`, `explain RESULTS` and `report OLD NEW` agree on whether the work has changed."""

import json
from pathlib import Path

import pytest

from suite import BadInput, api
from suite.engine.record import workload_facts
from suite.results import store
from suite.results.change import between_runs
from tests.fake_results import results, steady
from tests.running import plan

FILES = {
    "net.py": "import torch, net_parts\ndef build():\n"
    "    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))",
    "loss.py": "import torch, loss_parts\nloss = torch.nn.CrossEntropyLoss()",
    "feed.py": "import torch\ndef loader():\n    import feed_parts\n    y = torch.arange(4) % 2\n"
    "    batch = {'x': torch.ones(4, 3), 'labels': y, 'other': 1 - y}\n"
    "    return torch.utils.data.DataLoader([batch], batch_size=None)",
    **dict.fromkeys(("net_parts.py", "loss_parts.py", "feed_parts.py"), ""),
}
FLAGS = {"torch_model": "net.py:build", "torch_loss": "loss:loss", "data": "feed.py:loader"}


def test_every_command_notices_every_change(workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    flags = FLAGS | {"contenders": ["pure_torch"], "rounds": 1, "device": "cpu"}
    old, out = api.execute("run", flags, "out", False)
    assert api.execute("run", {}, out, True)[0].complete

    frozen = plan("pure_torch", **FLAGS, freeze="0", samples=None, batch_size=128)
    new = old.model_copy(update={"workload": workload_facts(frozen)})
    with pytest.raises(BadInput, match=r"freeze \(nothing against 0\)"):
        between_runs(store.load(out), new)

    for name in ("net_parts.py", "loss_parts.py", "feed_parts.py"):
        Path(name).write_text("import time")
    changed = "the model, or a file.*the loss, or a file.*the loader, or a file"
    with pytest.raises(BadInput, match=f"Cannot resume.*{changed}"):
        api.execute("run", {}, out, True)
    with pytest.raises(BadInput, match=f"stored run differs in {changed}"):
        api.execute("explain", {"contenders": [str(out)]}, "why", False)
    with pytest.raises(BadInput, match=changed):
        between_runs(store.load(out), api.execute("run", flags, "new", False)[0])


def test_other_operations_are_other_work_unless_a_package_has_changed():
    old, new = results({"a": steady(1)}), results({"a": steady(1)})
    for run, fingerprint in ((old, "1"), (new, "2")):
        run.workload.model.fingerprint, run.workload.model.traced_with = fingerprint, "these"
    with pytest.raises(BadInput, match="the model's operations"):
        between_runs(old, new)
    new.workload.model.traced_with = "upgraded"
    assert "the model's operations" in between_runs(old, new).differences[0]


def test_an_older_run_compares_by_what_it_recorded(tmp_path):
    path = Path("tests/fixtures/a58172f/results-loader.json")
    old, new = store.load(path), store.load(path)
    new.workload.code = {"loader": "now recorded"}
    assert between_runs(old, new).changes
    stored = json.loads(path.read_text())
    stored["flags"]["freeze"] = "body"
    (tmp_path / "results.json").write_text(json.dumps(stored))
    with pytest.raises(BadInput, match=r"freeze \(body against nothing\)"):
        between_runs(store.load(tmp_path), new)
