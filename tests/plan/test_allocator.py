"""Every contender gets the steady allocator, unless it asks for the system's."""

import contextlib
import ctypes
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from suite.contract import Implementation, Unavailable, allocator
from suite.contract.registry import BUILT_IN
from suite.report.run_page import untimed_costs
from suite.workers.jobs import TimeEpochs
from suite.workers.peak_memory import PeakMemory
from suite.workers.process import run_job
from tests.fake_results import results, steady
from tests.running import plan

glibc = pytest.mark.skipif(not allocator.AVAILABLE, reason="needs glibc")


class PageFaults(TimeEpochs):
    """Of filling and freeing 200 MB for the second time, in the main thread and in four others."""

    def run(self, emit):
        import resource

        def faults(_):
            for _ in range(2):
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
                blocks = [b"x" * size for size in [10**7] * 10 + [10**8]]
                del blocks
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        found = [faults(None)]
        with contextlib.ExitStack() as threads:
            for _ in range(4):
                found += threads.enter_context(ThreadPoolExecutor(1)).map(faults, [None])
        return found


@glibc
@pytest.mark.fresh_workers
def test_stock_contenders_keep_freed_memory():
    assert {c.options["malloc"] for c in plan(*BUILT_IN).contenders} == {"keep"}
    assert Implementation("other", (), "torch").defaults() == {"malloc": "keep"}
    planned = plan("pure_torch", "pure_torch:malloc=system")
    kept, returned = (run_job(PageFaults(planned.assignment(c), 1)) for c in planned.contenders)
    assert min(returned) > 10 * (max(kept) + 1)


class Fragmenting(TimeEpochs):
    """Frees every other block, and then needs larger ones, which the holes cannot hold."""

    def run(self, emit):
        memory = PeakMemory(steady=bool(self.environment))
        blocks = [b"x" * size for size in [40 * 10**6, 10**6] * 5]
        del blocks[::2]
        blocks += [b"x" * size for size in [50 * 10**6] * 5]
        while memory.steady and memory.most_in_use < 250 * 10**6:
            time.sleep(0.01)
        del blocks
        return memory.peak(), memory.needed()


@glibc
@pytest.mark.fresh_workers
def test_the_memory_that_is_needed_is_what_the_systems_allocator_takes():
    planned = plan("pure_torch", "pure_torch:malloc=system")
    jobs = [Fragmenting(planned.assignment(contender), 1) for contender in planned.contenders]
    (kept, needed), (system, system_needed) = (run_job(job, timeout_s=60) for job in jobs)
    assert kept > 1.4 * system
    assert needed == pytest.approx(system, rel=0.1) and system_needed == system


def test_the_report_shows_the_memory_that_is_needed_or_says_that_it_cannot():
    run = results({"new": steady(1), "old": steady(2)})
    for contender in run.contenders:
        contender.options = {"malloc": "keep"}
    for trial in run.contenders[0].trials:
        trial.needed_bytes = 6 * 10**8
    section = untimed_costs(run)
    assert [row[3] for row in section.table.rows] == ["600 MB", "1.0 GB"]
    assert section.notes == ["The memory of old includes what the steady allocator kept."]


def test_without_glibc_the_results_do_not_say_keep():
    code = (
        "import platform; platform.libc_ver = lambda: ('', '')\n"
        "from tests.running import plan\n"
        "stock, asking = plan('pure_torch', 'keras_tf:malloc=keep').contenders\n"
        "print(stock.options['malloc'], stock.unavailable, asking.unavailable)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "system None malloc=keep needs glibc\n"


def test_an_allocator_that_refuses_is_not_passed_over(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=lambda *_: 0))
    with pytest.raises(Unavailable, match="malloc=system"):
        allocator.hold_steady()


def test_the_report_gives_the_setting_and_names_who_went_without():
    run = results({"a": steady(1), "b": steady(2)})
    run.contenders[0].options, run.contenders[1].options = {"malloc": "keep"}, {"malloc": "system"}
    text = " ".join(str(run).split())
    assert "MALLOC_TOP_PAD_=67108864" in text and "b ran with the system's allocator" in text
