"""What is made for sharing holds nothing of a user's data. Each private name has the marker."""

import base64
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import suite
from suite import api
from suite.cli import show
from suite.engine import verify
from suite.results.sharing import shareable
from suite.workers.handle import WorkerFailed
from tests.fake_results import results, steady
from tests.running import interpreter
from tests.stand_in import pass_parity

MARKER = "secret"
PATTERN = np.kron(np.eye(4, dtype=np.uint8) * 251, np.ones((2, 2), np.uint8))
FIXTURES = Path("tests/fixtures")


@pytest.fixture
def private(tmp_path_factory):
    """Flags for images and for a table."""
    root = tmp_path_factory.mktemp("data") / f"{MARKER} ward"
    for row in range(12):
        (folder := root / f"{MARKER}-scans" / f"{MARKER}-class{row % 2}").mkdir(0o777, True, True)
        Image.fromarray(PATTERN).save(folder / f"{MARKER}, patient {row}.png")
    (folder / f"{MARKER}-notes.txt").write_text("notes")
    rows = [f"{row},{row * 0.7},{MARKER}-cell{row % 3},{MARKER}-{row % 2}" for row in range(30)]
    header = ",".join(f"{MARKER}_{name}" for name in ("key", "dose", "kind", "outcome"))
    (root / f"{MARKER}.csv").write_text("\n".join([header, *rows]))
    (model := root / "net.toml").write_text(Path("suite/models/files/builtin/mlp.toml").read_text())
    contenders = ["pure_torch", f"pure_torch:python={interpreter(root / 'python', '')}"]
    common = {"contenders": contenders, "model": model, "device": "cpu", "rounds": 2}
    columns = {"label": f"{MARKER}_outcome", "drop": f"{MARKER}_key"}
    return {
        "images": common | {"data": root / f"{MARKER}-scans"},
        "table": common | {"data": root / f"{MARKER}.csv"} | columns,
        "sweep": common | {"data": root / f"{MARKER}.csv", "model": f"{model},mlp"} | columns,
    }


def reported(folder, capsys, *stored, share_data=False):
    """All that `report` writes for sharing."""
    kinds = ("html", "markdown", "csv") if len(stored) == 1 else ("html", "markdown")
    files = {"csv": None} | {kind: folder / f"shared.{kind}" for kind in kinds}
    capsys.readouterr()
    with pytest.raises(SystemExit):
        show.report(*[*stored, None][:2], files, None, share_data, as_json=True, verbose=True)
    return [capsys.readouterr().out, *(files[kind].read_text() for kind in kinds)]


def pictures(text):
    found = re.findall(r"iVBORw0KGgo[A-Za-z0-9+/=]+", text)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script")
@pytest.mark.parametrize(
    ("command", "kind"),
    [
        *(("run", "images"), ("run", "table"), ("run", "sweep")),
        *(("pipelines", "images"), ("tune", "table"), ("claims", "images")),
        ("explain", "table"),
    ],
)
def test_no_marker_is_in_what_is_shared(command, kind, private, workers, tmp_path, capsys):
    def fail_once(job):
        workers.before = lambda job: None
        image = next(private["images"]["data"].rglob("*.png"))
        raise WorkerFailed("failed", f"NotFoundError: {image}; No such file or directory")

    workers.before = fail_once
    workers.changes["pure_torch"] = {"dropout_rates": []}
    flags = private[kind] | ({"contenders": ["workers"]} if command == "claims" else {})
    document, out = api.execute(command, flags, tmp_path / "out", False)
    assert MARKER in str(document), "the terminal is for the user alone"
    files = [path for path in out.rglob("*") if path.is_file()]
    texts = [path.read_text() for path in files] + reported(tmp_path, capsys, out)
    assert len(files) >= 2 and not any(MARKER in str(path.relative_to(out)) for path in files)
    assert not [text for text in texts if MARKER in text or pictures(text)]
    assert api.execute(command, {}, out, True)[0].complete
    assert MARKER not in (out / "report.html").read_text()


def test_a_flag_shares_the_data_and_built_in_data_needs_none(private, workers, tmp_path):
    api.execute("run", private["images"] | {"share_data": True}, tmp_path / "own", False)
    page = (tmp_path / "own" / "report.html").read_text()
    assert f"{MARKER}-class0" in page and np.array_equal(pictures(page)[0], PATTERN)
    for number, data in enumerate(("sample", "synthetic:28x28:10")):
        flags = {"data": data, "samples": 64, "rounds": 1, "device": "cpu"}
        document, out = api.execute("run", flags, tmp_path / str(number), False)
        assert len(pictures((out / "report.html").read_text())) == 10
        assert suite.load(out) == document


def test_a_folder_with_a_built_in_name_is_private(private, workers, tmp_path, monkeypatch):
    private["images"]["data"].rename(tmp_path / "mnist")
    monkeypatch.chdir(tmp_path)
    _, out = api.execute("run", private["images"] | {"data": "mnist"}, "out", False)
    assert not pictures((out / "report.html").read_text())


@pytest.mark.parametrize("name", ["results-v1-images.json", "study-sweep-v1.json"])
def test_old_results_open_whole_and_are_shared_without_their_data(name, tmp_path, capsys):
    path = FIXTURES / name
    assert MARKER in str(suite.load(path))
    texts = reported(tmp_path, capsys, path)
    texts += reported(tmp_path, capsys, path, path) if "study" not in name else []
    assert not [text for text in texts if MARKER in text or pictures(text)]
    assert all(MARKER in text for text in reported(tmp_path, capsys, path, share_data=True))


names = st.text("ab ,.'()-é", max_size=6).map(lambda text: f"{MARKER}{text}{MARKER}")


@given(
    st.lists(names, min_size=1, max_size=4), st.sampled_from(["'{}'", "{}; gone", "({})", "x={}"])
)
def test_no_part_of_a_path_is_left_in_a_message(parts, sentence):
    run = results({"a": steady(1)})
    run.contenders[0].failures = [f"It failed: {sentence.format('/' + '/'.join(parts) + '.JPG')}"]
    shown = shareable(run)
    assert shown.contenders[0].failures == [f"It failed: {sentence.format('PATH')}"]
    assert shareable(shown) == shown


FAILING = f"""
import os, sys
from suite.workers import jobs
def run(self, emit):
    if os.environ.get("CRASH"):
        print("cannot parse {MARKER}-record", file=sys.stderr, flush=True)
        os._exit(1)
    raise KeyError("{MARKER}-record")
jobs.TimeEpochs.run = run
"""


@pytest.mark.parametrize(
    ("crashes", "summary"), [("", "KeyError, whose message"), ("1", "crashed with exit status 1")]
)
def test_no_message_of_a_worker_is_shared(crashes, summary, private, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CRASH", crashes)
    monkeypatch.setattr(verify.Verifier, "verify", pass_parity)
    python = interpreter(tmp_path / "python", FAILING)
    flags = {"contenders": [f"pure_torch:python={python}"], "share_data": bool(crashes)}
    document, out = api.execute("run", private["table"] | flags, tmp_path / "out", False)
    assert f"{MARKER}-record" in document.contenders[0].reason
    texts = reported(tmp_path, capsys, out)
    texts += [] if crashes else [(out / n).read_text() for n in ("results.json", "report.html")]
    assert summary in texts[0] and not [text for text in texts if MARKER in text]


def test_a_failure_in_parity_and_an_unused_input_are_not_shared(workers, tmp_path, monkeypatch):
    failure = WorkerFailed("failed", f"KeyError: {MARKER}-record", summary="KeyError")
    monkeypatch.setattr(verify.Verifier, "verify", lambda _, p, c, *__: ((e, failure) for e in c))
    (tmp_path / "net.py").write_text("import torch\ndef build(): return torch.nn.Linear(3, 2)")
    x = np.random.default_rng(0).random((8, 3))
    flags = {"data": ({"x": x, f"{MARKER}_dose": x}, np.arange(8) % 2), "device": "cpu"}
    flags |= {"extra_inputs": f"{MARKER}_dose", "torch_model": f"{tmp_path}/net.py:build"}
    document, out = api.execute(
        "run", flags | {"contenders": ["pure_torch"]}, tmp_path / "o", False
    )
    assert f"takes no {MARKER}_dose" in " ".join(document.warnings)
    assert not [n for n in ("results.json", "report.html") if MARKER in (out / n).read_text()]


def test_an_older_runs_failures_are_not_shared(tmp_path, capsys):
    stored = json.loads((FIXTURES / "a58172f" / "results-loader.json").read_text())
    stored["contenders"][0]["failures"] = [f"UnknownError: {MARKER}-record"]
    stored["warnings"].append(f"The torch model takes no {MARKER}_dose.")
    (tmp_path / "results.json").write_text(json.dumps(stored))
    assert not [text for text in reported(tmp_path, capsys, tmp_path) if MARKER in text]
