import numpy as np

from bisect_ort.graph.coverage import bodies_in, with_counters
from build_samples import noise, parse
from in_process import case_of, record


def test_the_counters_count_through_nested_loops_and_scans():
    text = """g (float[3,2] rows, int64 trips) => (float[2] y) {
        y, z = Scan<num_scan_inputs=1, body = s (float[2] state, float[2] row) => (float[2] sum, float[2] each) {
            sum = Loop(trips, "", state) <body = l (int64 i, bool c, float[2] v) => (bool c, float[2] w) {
                late = Greater(i, zero)
                w = If(late) <then_branch = t () => (float[2] p) { p = Add(v, row) },
                    else_branch = e () => (float[2] q) { q = Neg(v) }> }>
            each = Neg(row) }>(start, rows) }"""
    model = parse(text, start=noise(2), zero=np.int64(0))
    assert [body.attribute for body in bodies_in(model)] == ["body", "body", "then_branch", "else_branch"]
    for trips, counts in ((4, [3, 12, 9, 3]), (0, [3, 0, 0, 0])):
        (outputs,) = record(case_of(with_counters(model), rows=noise(3, 2), trips=np.array(trips)))
        assert [feed.load().tolist() for feed in outputs.values()] == [counts]
