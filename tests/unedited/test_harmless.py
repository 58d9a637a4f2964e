"""Running a script changes no file, and whatever it cannot do gets a message with its line."""

import http.server
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from suite.errors import BadInput
from tests.unedited.watching import LOOP, contents, watched, written

HARMFUL = """
import os, pathlib, shutil, h5py, safetensors.torch, time
out = pathlib.Path(__file__).parent / "out"
shutil.rmtree(out)
os.makedirs("out/logs")
def save():
    torch.save(model.state_dict(), "last.pt")
    torch.save(model.state_dict(), out / "a.pt")
    safetensors.torch.save_file(model.state_dict(), str(out.parent / "old.safetensors"))
    with h5py.File("old.h5", "w") as file, open(out.parent / "notes.txt", "a") as notes:
        file["step"] = 1
        notes.write("!")
    assert open("notes.txt").read().startswith("mine!") and sorted(os.listdir(out))[0] == "a.pt"
try:
    while True:
        step()
        save()
finally:
    save()
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("out/a.pt", "out/b.pt", "last.pt", "old.safetensors", "old.h5", "notes.txt"):
        (tmp_path / name).write_text("mine")
    written(tmp_path, LOOP, HARMFUL)
    return tmp_path


def test_a_script_that_empties_its_folder_and_always_saves_changes_nothing(project):
    before = contents(project)
    assert watched(project, LOOP, HARMFUL).lifted.source
    assert contents(project) == before


@pytest.mark.parametrize(
    "end", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_nor_when_the_command_is_ended_in_mid_training(project, end):
    before, command = contents(project), [sys.executable, "-m", "suite", "train.py"]
    with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, text=True) as running:
        assert any("watching train.py" in line for line in running.stderr)
        running.send_signal(end)
    assert contents(project) == before


_ACTS = """
import json, os, shutil, sys
folder, acts = os.getcwd(), json.loads(sys.argv[2])
if sys.argv[1] == "diverted":
    from suite.unedited.diverting import divert
    divert(folder, folder + "-downloads")
def write(path, mode):
    with open(path, mode) as file:
        file.write(mode)
deeds = {
    "w": lambda a, b: write(a, "w"), "a": lambda a, b: write(a, "a"),
    "x": lambda a, b: write(a, "x"), "read": lambda a, b: open(a).read(),
    "list": lambda a, b: sorted(os.listdir(a)), "link": lambda a, b: os.path.islink(a),
    "walk": lambda a, b: sorted(name for _, _, names in os.walk(a) for name in names),
    "mkdir": lambda a, b: os.makedirs(a, exist_ok=True), "rmtree": lambda a, b: shutil.rmtree(a),
    "remove": lambda a, b: os.path.isfile(a) and os.remove(a),
    "copy": lambda a, b: a != b and bool(shutil.copyfile(a, b)),
    "move": lambda a, b: os.path.isfile(a) and not os.path.isdir(b) and os.replace(a, b),
}
for deed, absolute, *paths in acts:
    try:
        print(deeds[deed](*(os.path.join(folder, each) if absolute else each for each in paths)))
    except OSError:
        print("fails")
"""


@pytest.mark.parametrize("seed", range(4))
def test_any_changes_look_to_the_script_as_if_they_were_real(seed, tmp_path):
    pick = random.Random(seed).choice
    paths = ["a", "b", "d", "d/a", "d/b", "d/e", "d/e/a", "n", "n/a", "../beside"]
    deeds = "w a x read read list link walk mkdir remove copy move".split() * 2 + ["rmtree"]  # noqa: SIM905
    acts = [(pick(deeds), pick([0, 1]), pick(paths), pick(paths)) for _ in range(300)]
    (tmp_path / "diverted/work/d/e").mkdir(parents=True)
    for name in ("a", "d/a", "d/e/a", "../beside"):
        (tmp_path / "diverted/work" / name).write_text(name)
    shutil.copytree(tmp_path / "diverted", tmp_path / "real")
    before, seen = contents(tmp_path / "diverted"), []
    for how in ("real", "diverted"):
        command = [sys.executable, "-c", _ACTS, how, json.dumps(acts)]
        variables = os.environ | {"TMPDIR": str(tmp_path)}
        seen.append(subprocess.check_output(command, cwd=tmp_path / how / "work", env=variables))
    assert [*zip(acts, seen[1].splitlines(), strict=True)] == [
        *zip(acts, seen[0].splitlines(), strict=True)
    ]
    assert contents(tmp_path / "diverted") == before != contents(tmp_path / "real")


def test_the_kernel_refuses_a_write_that_python_cannot_see(tmp_path):
    asks = "from suite.unedited.landlock import *; assert allow_writes_only_in([])"
    if subprocess.run([sys.executable, "-c", asks], capture_output=True).returncode:
        pytest.skip("needs Landlock")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(BadInput, match="CalledProcessError"):
        watched(tmp_path, "import subprocess; subprocess.check_call('echo >notes.txt', shell=True)")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_download_is_kept_and_nothing_is_sent_later(tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        script = f"""
        import contextlib, os, urllib.request
        assert os.environ["WANDB_MODE"] == "disabled"
        os.mkdir("checkpoints")
        if not os.path.exists("data/rows"):
            os.mkdir("data")
            urllib.request.urlretrieve("http://127.0.0.1:{server.server_port}/rows", "data/rows")
        open("data/rows").read()
        while True:
            step()
            with contextlib.suppress(OSError):
                urllib.request.urlopen("http://127.0.0.1:{server.server_port}/loss")
        """
        assert all(watched(tmp_path, LOOP, script).lifted.source for _ in range(2))
        server.shutdown()
    assert asked == ["/rows"] and [path.name for path in tmp_path.iterdir()] == ["train.py"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("x = 1\n1 / 0", r"ZeroDivisionError.*train.py, line 2: 1 / 0"),
        ("name = input()", r"asks for input \(train.py, line 1"),
        ("import argparse\nargparse.ArgumentParser().parse_args()", "arguments: unrec.*line 2"),
        ("print('hello')", "ends without having trained"),
        ("import os\nos.system('python other.py')", r"another process.*line 2"),
        (
            "import multiprocessing as m\ndef f(): ...\nm.Process(target=f).start()",
            r"another process.*line 3",
        ),
        (f"{LOOP}step(); step()", "too soon to be timed, after 2 updates"),
        (f"{LOOP}while True: model(torch.ones(4)).sum().backward()", "no optimizer uses them"),
    ],
)
def test_a_script_that_cannot_be_timed_gets_its_cause(script, words, tmp_path):
    with pytest.raises(BadInput, match=words):
        watched(tmp_path, script, arguments="--unknown")
