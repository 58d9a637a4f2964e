"""How events that overlap share the wall time, and how they are written for Perfetto."""

import gzip
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suite.profiling.spans import Span, share_time, trace_file

moments = st.integers(0, 40)
spans = st.lists(
    st.builds(
        lambda start, length, computes: Span(start, start + length, "op", computes=computes),
        moments,
        moments,
        st.booleans(),
    ),
    max_size=12,
)


@given(spans)
def test_each_moment_is_given_away_once(spans):
    expected = dict.fromkeys(spans, 0.0)
    for moment in range(80):
        open_ = [span for span in spans if span.start <= moment < span.end]
        around = sorted(open_, key=lambda span: (-span.start, span.end))
        owners = [span for span in open_ if span.computes] or around[:1]
        for owner in owners:
            expected[owner] += 1 / len(owners)
    assert share_time(spans) == pytest.approx(expected)


@given(spans)
def test_a_trace_holds_every_span_and_none_overlap_in_a_lane(spans):
    content = trace_file(spans, [{"layer": "a"}] * len(spans))
    events = [e for e in json.loads(gzip.decompress(content))["traceEvents"] if e["ph"] == "X"]
    assert sorted(e["dur"] / 1e6 for e in events) == sorted(s.end - s.start for s in spans)
    for a, b in pairwise(sorted((e["pid"], e["tid"], e["ts"], e["dur"]) for e in events)):
        assert a[:2] != b[:2] or a[2] + a[3] <= b[2]
