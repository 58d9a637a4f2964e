"""Forms of events that a small model on a CPU does not give: XLA's fusions, and a GPU's kernels."""

import contextlib

import pytest

from suite.contract.profile import Place
from suite.frameworks.torch.profiler import read_events
from suite.profiling import xla
from suite.profiling.profiler import Profiler, Recording
from suite.profiling.scopes import Scopes
from suite.profiling.spans import Span, share_time
from tests.running import plan

MODULE = """HloModule step
%light (a: f32[4]) -> f32[4] {
  %a = f32[4]{0} parameter(0)
  %sine = f32[4]{0} sine(%a), metadata={op_name="epochbench0x/sin"}
  ROOT %tanh = f32[4]{0} tanh(%sine), metadata={op_name="epochbench0x/epochbench1x/tanh"}
}
%heavy (b: f32[4]) -> f32[] {
  %b = f32[4]{0} parameter(0)
  %negate = f32[4]{0} negate(%b), metadata={op_name="epochbench0x/neg"}
  ROOT %dot.3 = f32[] dot(%negate, %negate), metadata={op_name="transpose(epochbench1x)/dot"}
}
ENTRY %main (x: f32[4]) -> f32[] {
  %x = f32[4]{0} parameter(0)
  %copy.1 = f32[4]{0} copy(%x)
  %fusion.1 = f32[4]{0} fusion(%copy.1), kind=kLoop, calls=%light
  ROOT %fusion.2 = f32[] fusion(%fusion.1), kind=kOutput, calls=%heavy
}
"""


@pytest.fixture
def scopes():
    scopes = Scopes(lambda label: contextlib.nullcontext(), plan().workload, "torch")
    assert [scopes.index(Place(name, "Layer")) for name in "ab"] == [0, 1]
    return scopes


def kernel(name, start=0, end=1):
    return xla.Event(start, end, name, "main", {"hlo_module": "step", "hlo_op": name})


def spans_of(events, scopes, *modules):
    programs = [("step", xla.Program(xla.parse_module(text))) for text in (MODULE, *modules)]
    return list(xla.kernel_spans(events, programs, scopes))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fusion.1", ("fusion", (0, 1), False)),  # Fused layers share it.
        ("fusion.2", ("dot", (1,), True)),  # A matrix product outweighs the rest.
        ("copy.1", ("copy", (0,), False)),  # It belongs to the layer that needs it.
        ("unknown", ("unknown", (), False)),
    ],
)
def test_a_kernel_finds_its_layers(name, expected, scopes):
    (span,) = spans_of([kernel(name)], scopes)
    assert (span.name, span.places, span.backward) == expected


def test_programs_that_disagree_attribute_nothing(scopes):
    other = MODULE.replace("transpose(epochbench1x)", "epochbench0x")
    assert spans_of([kernel("fusion.2")], scopes, other)[0].places == ()


def test_a_task_in_the_thread_pool_counts_while_it_runs(scopes):
    events = [
        kernel("fusion.2", 0, 2),
        xla.Event(1, 1, "ThreadpoolListener::Record", "main", {"_p": 7}),
        xla.Event(5, 5, "ThreadpoolListener::StartRegion", "pool", {"_c": 7}),
        xla.Event(9, 9, "ThreadpoolListener::StopRegion", "pool", {}),
    ]
    spans = spans_of(events, scopes)
    assert [(span.start, span.end, span.places) for span in spans] == [(0, 2, (1,)), (5, 9, (1,))]


def test_on_a_gpu_the_kernels_count_and_not_their_launches(scopes):
    def event(cat, name, ts, dur, id, **args):
        args["External id"] = id
        return {"cat": cat, "name": name, "ts": ts, "dur": dur, "tid": 1, "args": args}

    number = {"Sequence number": 4}
    events = [
        event("user_annotation", "epochbench1x", 0, 10, 1),
        event("cpu_op", "aten::mm", 1, 5, 2, **number),
        event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", 20, 10, 3, **number),
        event("cpu_op", "aten::mm", 21, 5, 4),
        event("kernel", "sgemm", 40, 100, 2),
        event("kernel", "sgemm", 140, 200, 4),
    ]
    shares = share_time(read_events(events, scopes, on_gpu=True).spans)
    kernels = {(s.name, s.places, s.backward): 1e6 * t for s, t in shares.items() if s.computes}
    assert kernels == pytest.approx({("mm", (1,), False): 100, ("mm", (1,), True): 200})


def test_a_profiler_that_sees_no_operation_gives_no_profile():
    class Blind(Profiler):
        def recording(self, folder):
            return contextlib.nullcontext()

        def read(self, folder):
            return Recording([Span(0, 1, "launch", computes=False)])

    assert Blind().profile(lambda epochs, clock: (clock.start(), clock.stop(0)), 1) is None
