"""The edits that make a case smaller: control flow, rewiring, sizes and values."""

import numpy as np
import onnx

from bisect_ort.reduction.driver import is_one_minimal
from bisect_ort.reduction.passes.rewiring import bypass_nodes
from bisect_ort.slicing.problem import Problem, Traits
from bisect_ort.trials.verdict import Verdict
from build_samples import noise, parse
from helpers import endless_loop
from in_process import case_of, needs, record, simplified


def test_minimality_is_claimed_only_if_every_node_was_tried():
    def claims(case, **traits):
        return is_one_minimal(Problem(case, lambda candidate: Verdict.PASS, record, Traits(**traits)))

    loop = endless_loop(0)
    loop.graph.node[2].input[0] = "trips"
    loop.graph.initializer.append(onnx.numpy_helper.from_array(np.int64(2), "trips"))
    assert claims(case_of(loop, input=noise(2)))
    assert not claims(case_of(loop, input=noise(2)), is_blind=True)
    two = case_of(parse("g (float[2] x) => (float[2] y) { a = Neg(x)\n y = Sin(a) }"), x=noise(2))
    assert not is_one_minimal(Problem(two, lambda candidate: Verdict.PASS, record=lambda case: None))


def test_no_edit_makes_a_scale_zero():
    model = parse("g (int8[2] q) => (float[2] y) { y = DequantizeLinear(q, scale) }", scale=np.float32(0.03))
    best = simplified(case_of(model, q=np.int8([5, 7])), lambda _, outputs: np.abs(outputs["y"].load()).max() < 0.5)
    assert onnx.numpy_helper.to_array(best.model.graph.initializer[0]) > 0


def test_a_loop_goes_when_one_culprit_is_inside_it_and_one_outside():
    text = """g (float[2] x) => (float[?,2] y) { a = Atan(x)
        last, all = Loop(trips, "", a) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[2] u) {
            d = Identity(c)\n t = Cosh(s)\n u = Neg(t) }>\n y = Sin(all) }"""
    best = simplified(case_of(parse(text, trips=np.int64(3)), x=noise(2)), needs("Atan", "Cosh"))
    assert best.operators == ["Atan", "Cosh"]


def test_an_identity_in_a_body_goes():
    text = """g (float[2] x) => (float[2] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] u) {
            d = Identity(c)\n t = Cosh(s)\n u = Identity(t) }> }"""
    case = case_of(parse(text, trips=np.int64(2)), x=noise(2))
    want = record(case)[0]["y"].digest
    assert simplified(case, lambda _, outputs: "y" in outputs and outputs["y"].digest == want).operators == [
        "Loop",
        "Cosh",
    ]


def test_a_cut_becomes_a_constant_when_the_failure_needs_that():
    model = parse("g (float[2] x) => (float[2] y) { a = Sin(x)\n y = Cosh(a) }")

    def is_not_fed(case, outputs):
        return "Cosh" in case.operators and "a" not in case.runs[0]

    assert simplified(case_of(model, x=noise(2)), is_not_fed).operators == ["Cosh"]


def test_an_iteration_of_a_scan_is_hoisted():
    text = """g (float[2] start, float[5,2] rows) => (float[2] y) { y = Scan<num_scan_inputs=1,
        body = step (float[2] s, float[2] row) => (float[2] next) {
            bent = Cosh(row)\n next = Add(s, bent) }>(start, rows) }"""
    assert simplified(case_of(parse(text), start=noise(2), rows=noise(5, 2)), needs("Cosh")).operators == ["Cosh"]


def test_local_functions_are_inlined():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "mine" : 1]>
        g (float[2] x) => (float[2] y) { a = mine.block(x)\n y = mine.block(a) }
        <domain: "mine", opset_import: ["" : 17]> block (p) => (q) { r = Sin(p)\n s = Cosh(r)\n q = Neg(s) }""")
    best = simplified(case_of(model, x=noise(2)), needs("Cosh"))
    assert best.operators == ["Cosh"]
    assert not best.model.functions


def test_a_node_that_only_connects_two_others_is_bypassed():
    model = parse("g (float[2] x) => (float[2] y) { a = Cosh(x)\n b = Neg(a)\n c = Abs(b)\n y = Atan(c) }")

    def is_one_chain(case, outputs):
        return needs("Cosh", "Atan")(case, outputs) and len(case.model.graph.input) == 1

    assert simplified(case_of(model, x=noise(2)), is_one_chain).operators == ["Cosh", "Atan"]


def test_what_the_failure_does_not_need_is_dropped():
    model = parse(
        "g (float[2,2] x) => (float[2,2] y, float[2,2] z) { y = Gemm<alpha=2.0, transB=1>(x, w, b)\n z = Neg(x) }",
        w=noise(2, 2),
        b=noise(2),
    )
    model.doc_string = "notes"
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    best = simplified(case_of(model, x=noise(2, 2)), lambda case, _: b"transB" in case.serialized).model
    (node,) = best.graph.node
    assert ([a.name for a in node.attribute], list(node.input)) == (["transB"], ["x", "w"])
    assert (len(best.graph.output), len(best.opset_import), best.doc_string) == (1, 1, "")


def test_sizes_that_must_agree_shrink_together_down_to_the_one_that_triggers():
    text = "g (float[N,384] x) => (float[?,6,64] y) { p = MatMul(x, w)\n y = Reshape(p, heads) }"
    case = case_of(parse(text, w=noise(384, 384), heads=np.int64([-1, 6, 64])), x=noise(50, 384))

    def has_six_heads(case, outputs):
        return (
            needs("MatMul", "Reshape")(case, outputs)
            and len(case.model.graph.input) == 1
            and outputs["y"].shape[1] == 6
        )

    assert simplified(case, has_six_heads).element_count < 100


def test_only_the_elements_that_matter_stay():
    values = noise(20)
    case = case_of(parse("g (float[20] x) => (float[20] y) { y = Neg(x) }"), x=values)
    best = simplified(case, lambda _, outputs: -values[13] in outputs["y"].load())
    assert [value for value in best.runs[0]["x"].load() if value] == [values[13]]


def test_without_a_reference_or_a_message_values_are_only_selected():
    values = noise(300)
    case = case_of(parse("g (float[300] x) => (float[300] y) { y = Neg(x) }"), x=values)
    kept = simplified(case, needs("Neg"), is_blind=True).runs[0]["x"].load()
    assert kept.size < 10
    assert set(kept) <= set(values)


def test_a_node_is_bypassed_beside_a_value_of_an_optional_type():
    model = parse(
        """g (float[2] x) => (float[2] y, optional(float[2]) z) {
            a = Cosh(x)\n b = Neg(a)\n y = Atan(b)\n z = Optional(y) }"""
    )
    problem = Problem(
        case_of(model, x=noise(2)),
        lambda case: Verdict.SAME if "Cosh" in case.operators and "Atan" in case.operators else Verdict.PASS,
        record,
    )
    bypass_nodes(problem)
    assert problem.best.operators == ["Cosh", "Atan", "Optional"]
