import signal
import subprocess
import sys
from pathlib import Path

import pytest

from suite.cli import main
from suite.plan import machine
from tests.running import epochbench

SAMPLE = Path("suite/data/sample").absolute()
FIXTURE = Path("tests/fixtures/results-v1.json").absolute()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --device cuda:99", "no contender finds such a GPU"),
        ("run --device tpu", "Give auto, cpu"),
        ("run jax", "Choose from: pure_torch"),
        ("run --batch-size 0", "--batch-size cannot be 0"),
        ("run --batch-size 32,,64", "empty value"),
        ("run --precision float32,half", "--precision cannot be half"),
        ("run --resolution soon", "such as 5%"),
        ("run --resolution 0.5", "can mean 0.5% or 50%"),
        ("run --data nowhere", "nowhere does not exist"),
        ("run --data cut", "train-images-idx3-ubyte.gz is damaged or cut off"),
        ("run --model resnet", "resnet20"),
        ("run --resume", "nothing to resume"),
        ("run --resume --out mistyped", "mistyped has nothing to resume"),
        ("run pure_torch --fail-slower 5", "Give two"),
        ("run --torch-model net.py", "FILE.py:FUNCTION"),
        ("run --mode guess", "'training' or 'inference'"),
        ("run --mode inference --optimizer sgd", "--optimizer has no effect in inference"),
        ("run --mode inference --samples 64", "too few for one batch of 128"),
        ("pipelines --mode inference", "no input pipeline"),
        ("run --batch-size max,32", "for one workload"),
        ("run --batch-size max --rounds 3", "cannot obey --rounds"),
        ("run --batch-size max --memory-limit 4", "such as 4GB"),
        ("run --batch-size max --device cpu --memory-limit 900TB", "could make this machine swap"),
        ("run --memory-limit 1GB", "is for --batch-size max"),
        ("check --batch-size max", "or for run max"),
        ("explain --batch-size 32,64", "one workload"),
        ("explain --replicas 2", "on one device"),
        ("explain results/nowhere", "no results at"),
        ("claims speed", "Choose from: addendum"),
        ("claims --batch-size 64", "Leave it out"),
        ("data sample --normalize 0.5,0.5,0.5/0.5,0.5,0.5", "3 values for images with 1 channel"),
        ("run --schedule soon", "'turns' or 'serial'"),
        ("run --samples 10000000000", "Lower --samples"),
        ("run --data ~nosuchuser/x.csv", "does not exist"),
        ("run --model ~nosuchuser/x.toml", "no such model"),
        ("run pure_torch:python=~nosuchuser/python", "not a program"),
        ("data --normalize 0/1e-50", "1e-15 or more"),
        ("data --normalize 1e300/1", "beyond 1e15"),
        ("run --data LONG", "too long"),
        ("run --model LONG", "too long"),
        ("run --torch-model LONG:build", "too long"),
        ("run --out LONG", "too long"),
        ("data --export LONG", "too long"),
        ("report LONG", "too long"),
        ("report nowhere", "no results at nowhere"),
    ],
)
def test_one_message_and_status_2(arguments, message, tmp_path, monkeypatch, capfd):
    (tmp_path / "cut").mkdir()
    for path in SAMPLE.glob("train*"):
        size = 100_000 if "images" in path.name else None
        (tmp_path / "cut" / path.name).write_bytes(path.read_bytes()[:size])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["epochbench", *arguments.replace("LONG", "a" * 300).split()])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit) as ended:
        main()
    printed = capfd.readouterr()
    assert (ended.value.code, printed.out) == (2, "")
    assert message in printed.err and len(printed.err.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["cut"]


@pytest.mark.skipif(machine.may_have_accelerator(), reason="this machine may have a GPU")
def test_cuda_without_a_gpu():
    assert epochbench("run", "--device", "cuda").returncode == 2


def test_help_lists_the_options_and_report_needs_no_framework(tmp_path):
    hide = (
        "import sys; sys.modules.update(torch=None, keras=None, tensorflow=None, torchvision=None)"
    )
    command = [sys.executable, "-c", f"{hide}; from suite.cli import main; main()"]
    assert "steps_per_execution=N" in subprocess.check_output(
        [*command, "run", "--help"], text=True
    )
    subprocess.check_output([*command, "report", FIXTURE, "--html", tmp_path / "page.html"])
    assert "pure_torch" in (tmp_path / "page.html").read_text()


def test_running_out_of_memory_gives_one_message(tmp_path):
    fault = "import suite.data.convert as c; c.measure = lambda *_: bytearray(1 << 60)"
    program = f"{fault}; from suite.cli import main; main()"
    command = [sys.executable, "-c", program, "data", "--samples", "7"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "Out of memory" in done.stderr
