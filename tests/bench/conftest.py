"""`tox -e bench`: runs the engine once, before pytest-benchmark is shown its trials."""

import hashlib
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from suite import BadInput, StorageError, api
from suite.cli.exits import OUT_OF_MEMORY
from suite.cli.flags import QUICK, TIMING, WORKLOAD
from suite.results.sharing import shareable
from suite.studies.commands import Interrupted, as_text, succeeded
from suite.studies.outputs import data_files, refuse_overwriting

FLAGS = (*WORKLOAD, *TIMING, QUICK)
OUTCOME, CASES = pytest.StashKey(), pytest.StashKey()


def pytest_addoption(parser):
    group = parser.getgroup("epochbench")
    for flag in FLAGS:
        kind = {"action": "store_true"} if flag.type is bool else {"type": flag.type}
        group.addoption(flag.spelling, default=None, help=flag.help.replace("%", "%%"), **kind)
    group.addoption("--contender", action="append", help="Give it once for each contender.")
    group.addoption("--out", type=Path, help="The folder for results.json and report.html.")
    group.addoption("--resume", action="store_true", help="Continue the results in --out.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session):
    config = session.config
    if config.option.collectonly:
        return
    if config.getoption("benchmark_cprofile"):
        pytest.exit(
            "--benchmark-cprofile would profile only the replay of times measured elsewhere. "
            "Use: python -m cProfile -m pure_torch",
            returncode=2,
        )
    if config.getoption("benchmark_histogram") and not all(map(find_spec, ("pygal", "pygaljs"))):
        pytest.exit(
            "--benchmark-histogram needs two more packages. Use the charts in report.html, or "
            f"run: {sys.executable} -m pip install pygal pygaljs",
            returncode=2,
        )
    given = {flag.name: config.getoption(flag.name) for flag in FLAGS}
    given["contenders"] = config.getoption("contender")
    try:
        if saved := config.getoption("benchmark_json"):
            models = (given[key] or "" for key in ("model", "torch_model", "keras_model"))
            named = [
                Path(re.sub(r":\w+$", "", each)) for text in models for each in text.split(",")
            ]
            refuse_overwriting([saved], [*named, *data_files(given["data"])])
        config.stash[OUTCOME] = api.execute("run", given, config.option.out, config.option.resume)
    except (BadInput, StorageError) as error:
        pytest.exit(str(error), returncode=2 if isinstance(error, BadInput) else 1)
    except MemoryError:
        pytest.exit(OUT_OF_MEMORY, returncode=1)
    except Interrupted as stop:
        pytest.exit(f"Interrupted. Continue with --out {stop.folder} --resume", returncode=130)


def pytest_generate_tests(metafunc):
    document, _ = metafunc.config.stash.get(OUTCOME, (None, None))
    runs = shareable(document).all_runs().values() if document else ()
    # --benchmark-compare matches by id, so the id must tell workloads apart.
    cases = {f"{c.name}-{workload_id(run)}": (run, c) for run in runs for c in run.contenders}
    metafunc.config.stash[CASES] = cases
    metafunc.parametrize("case", list(cases), indirect=True)


@pytest.fixture
def case(request):
    return request.config.stash[CASES][request.param]


def workload_id(results):
    workload = results.workload
    digest = hashlib.sha256(repr(workload.identity()).encode()).hexdigest()[:6]
    parts = [workload.model.name, f"b{workload.batch_size}", workload.precision, results.device]
    suffix = "-unchecked" if results.unchecked or results.skip_parity else ""
    return "-".join([*parts, digest]) + suffix


def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info["node"] = "HOST"  # Saved results get shared.
    if OUTCOME in config.stash:
        machine_info["accelerator"] = config.stash[OUTCOME][0].machine.accelerator
        # pytest-benchmark warns if this differs from that of a saved benchmark.
        runs = config.stash[OUTCOME][0].all_runs().values()
        used = {contender.options["malloc"] for run in runs for contender in run.contenders}
        machine_info["allocators"] = sorted(used)


def pytest_sessionfinish(session):
    outcome = session.config.stash.get(OUTCOME, None)
    if outcome and session.exitstatus == 0 and not succeeded(outcome[0]):
        session.exitstatus = 1


def pytest_unconfigure(config):
    if OUTCOME in config.stash:
        document, folder = config.stash[OUTCOME]
        text = as_text(document, config.option.verbose >= 0, folder)  # tox gives -q.
        print(f"\n{text}\nResults and report.html are in {folder}")
