"""`tox -e gpu`: what the owner of an NVIDIA GPU should run, in twenty minutes and into one file."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from suite.plan import machine
from suite.report.page import interval, ratio
from suite.results.privacy import scrub
from suite.results.schema import Results
from suite.storage import write_text

#: Each tuned contender, what it is compared with, and the speed-up that it must reach on an H100.
TARGETS = (
    ("pure_torch:tuned", "pure_torch", 4),
    ("keras_torch:tuned", "keras_torch", 8),
    ("keras_jax:tuned", "keras_jax:pipeline=host", 2),
    ("keras_tf:tuned", "keras_tf", None),
)
#: The time that an interrupted command gets to end its workers and print what it has.
_GRACE_S = 15


@dataclass(frozen=True)
class Step:
    name: str
    arguments: list[str]
    #: The largest share of the whole time that it may take.
    share: float = 1.0


def steps(device: str, folder: Path) -> list[Step]:
    """Return the steps, the most useful first, since a slow machine may not finish them all."""
    tuned = [target[0] for target in TARGETS]
    timed = [name for target in TARGETS for name in target[:2]]
    timing = ["--device", device, "--rounds", "3", "--epochs", "2", "--out", str(folder / "run")]
    check = ["check", "--device", device, "--data", "sample"]
    largest = ["--device", device, "--batch-size", "max", "--memory-limit", "2GB"]
    loader = "pure_torch:tuned,pipeline=per_sample,workers=2,pin_memory"
    return [
        Step("installation", ["doctor"], 0.1),
        Step("speed", ["run", *timed, *timing], 0.65),
        Step("resnet20 with SGD", [*check, *tuned, "--model", "resnet20", "--optimizer", "sgd"]),
        *(Step(p, [*check, *tuned, "--precision", p]) for p in ("bfloat16", "float16", "tf32")),
        Step("other pipelines", [*check, loader, "keras_tf:pipeline=host"]),
        Step("inference", [*check, *tuned, "--mode", "inference"]),
        Step("explain", ["explain", "--device", device, "--out", str(folder / "explain")]),
        Step("largest batch", ["run", "pure_torch", *largest, "--out", str(folder / "max")]),
        Step("compile in pure_torch", [*check, "pure_torch:tuned,compile"]),
        Step(
            "channels last",
            [*check, "pure_torch:tuned,layout=channels_last", "--precision", "bfloat16"],
        ),
        Step("compile in keras_torch", [*check, "keras_torch:tuned,compile"]),
    ]


def run_step(step: Step, limit_s: float) -> dict[str, Any]:
    """Run the step's command within the time limit, and return its entry for the report."""
    record: dict[str, Any] = {"name": step.name, "arguments": step.arguments}
    if limit_s <= 0:
        return record | {"outcome": "not run: out of time"}
    began = time.monotonic()
    command = [sys.executable, "-m", "suite", *step.arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            output, messages = process.communicate(timeout=limit_s)
            outcome = "failed" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcome = "not finished: out of time"
            process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
            try:
                output, messages = process.communicate(timeout=_GRACE_S)
            except subprocess.TimeoutExpired:
                process.kill()
                output, messages = b"", b""
    try:
        document = json.loads(output)
    except ValueError:
        document = None
    # An unavailable contender does not fail the command, and must not seem to have passed.
    left_out = [c["name"] for c in (document or {}).get("contenders", ()) if c["status"] != "ok"]
    return record | {
        "outcome": f"{outcome}, without {', '.join(left_out)}" if left_out else outcome,
        "seconds": round(time.monotonic() - began),
        "messages": messages.decode(errors="replace").splitlines()[-20:],
        "output": document,
    }


def speed_ups(document: dict[str, Any] | None) -> list[str]:
    results = Results.model_validate(document) if document else None
    lines = []
    for tuned, stock, target in TARGETS:
        speed_up = results.comparison(stock, tuned) if results else None
        text = "not measured"
        if speed_up:
            bounds = interval(speed_up.low, speed_up.high)
            text = f"{ratio(speed_up.ratio)} times as fast (95% interval {bounds})"
        wanted = f"; the target on an H100 is {target}" if target else ""
        lines.append(f"{tuned} against {stock}: {text}{wanted}")
    return lines


def _commit() -> str | None:
    try:
        command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda[:N]; cpu tries this script out.")
    parser.add_argument("--max-minutes", type=float, default=20)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.json"))
    given = parser.parse_args()
    if given.device.startswith("cuda") and not machine.has_nvidia_driver():
        parser.error("this machine has no NVIDIA driver. Use `tox -e bench`.")
    budget_s = 60 * given.max_minutes
    deadline = time.monotonic() + budget_s - _GRACE_S
    report: dict[str, Any] = {"commit": _commit(), "speed_ups": speed_ups(None), "steps": []}
    with tempfile.TemporaryDirectory() as folder:
        for step in steps(given.device, Path(folder)):
            print(f"{step.name}: ", end="", flush=True)
            record = run_step(step, min(step.share * budget_s, deadline - time.monotonic()))
            print(record["outcome"])
            report["steps"].append(record)
            if step.name == "speed":
                report["speed_ups"] = speed_ups(record.get("output"))
            write_text(given.out, scrub(json.dumps(report, indent=1)))
    print(*report["speed_ups"], f"The file to send back is {given.out}.", sep="\n")
    outcomes = {record["name"]: record["outcome"] for record in report["steps"]}
    failed = any(outcome.startswith("failed") for outcome in outcomes.values())
    return int(failed or not outcomes.get("speed", "").startswith("passed"))


if __name__ == "__main__":
    sys.exit(main())
