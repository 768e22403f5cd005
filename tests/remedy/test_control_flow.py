"""Rewrites of the nodes that own a body."""

import numpy as np
import onnx
import pytest

from bisect_ort.graph.edits import constant_node
from bisect_ort.graph.walk import nodes_in
from bisect_ort.remedy.proof.changes import changed_places
from bisect_ort.rewrites.registry import REWRITES
from build_samples import noise, parse
from helpers import with_functions
from proving import agree

BRANCHES = """<then_branch = t () => (float[?,2] none, float[4,2] a) { none = Slice(x, zero, zero)\n a = Sin(x) },
    else_branch = e () => (float[4,2] b, float[4,2] c) { b = Neg(x)\n c = Cos(x) }>"""


def with_empty_branch(workshop, go=True):
    text = f"g (float[4,2] x, bool go) => (float[?,2] rest, float[4,2] y) {{ rest, y = If(go) {BRANCHES} }}"
    model = parse(text)
    model.graph.node[0].attribute[0].g.node[0].CopyFrom(constant_node("none", noise(0, 2)))
    return workshop.case(model, x=noise(4, 2), go=np.array(go))


@pytest.mark.parametrize("go", [True, False])
def test_a_compress_behind_an_if_changes_no_result(workshop, go):
    before = with_empty_branch(workshop, go)
    after = workshop.rewritten("keep_every_row", before)
    assert after.operators.count("Compress") == 1
    assert agree(workshop.outputs(after), workshop.outputs(before))
    assert workshop.proof(before, after).comparisons > 1


def test_the_branches_are_no_part_of_what_must_be_proved(workshop):
    before = with_empty_branch(workshop)
    places = changed_places(before, workshop.rewritten("keep_every_row", before))
    assert {node.op_type for place in places for node in place.old.nodes} == {"Identity"}


def test_a_change_inside_a_branch_of_such_an_if_is_still_found(workshop):
    before = with_empty_branch(workshop)
    model = workshop.rewritten("keep_every_row", before).draft()
    next(node for node in nodes_in(model.graph) if node.op_type == "Sin").op_type = "Tan"
    assert "in place of" in workshop.proof(before, before.with_model(model))


def test_an_if_in_a_function_keeps_its_branches(workshop):
    body = f"Choose (x, go, zero) => (rest, y) {{ rest, y = If(go) {BRANCHES} }}"
    main = """g (float[4,2] data, bool flag) => (float[?,2] p, float[4,2] q) {
        start = Constant<value=int64[1]{0}>()\n p, q = local.Choose(data, flag, start) }"""
    before = workshop.case(with_functions(main, body), data=noise(4, 2), flag=np.array(True))
    piece = workshop.workpiece(before)
    perhaps = next(each for each in REWRITES if each.name == "keep_every_row" and "may be" in each.description)
    after = piece.rewritten(piece.nodes.values(), [perhaps]).case
    assert "Compress" in after.operators
    assert agree(workshop.outputs(after), workshop.outputs(before))


def test_a_constant_if_is_replaced_by_its_branch(workshop):
    text = f"g (float[4,2] x) => (float[?,2] rest, float[4,2] y) {{ rest, y = If(go) {BRANCHES} }}"
    before = workshop.case(parse(text, zero=np.int64([0]), go=np.array(False)), x=noise(4, 2))
    after = workshop.rewritten("inline_constant_branch", before)
    assert after.operators == ["Neg", "Cos"]
    assert workshop.proof(before, after).comparisons


@pytest.mark.parametrize("condition", ["more = Less(peak, limit)", "low = Less(peak, limit)\n more = And(low, c)"])
def test_a_loop_gets_a_scalar_condition(workshop, condition):
    text = f"""g (float[3] x) => (float[3] y) {{ y = Loop(trips, go, x) <body = b (int64 i, bool[1] c, float[3] s)
        => (bool[1] more, float[3] next) {{ next = Add(s, s)\n peak = ReduceMax(next)\n {condition} }}> }}"""
    model = parse(text, trips=np.int64(9), go=np.array([True]), limit=np.float32(10))
    before = workshop.case(model, x=np.float32([1, 0.5, -2]))
    after = workshop.rewritten("scalar_condition", before)
    onnx.checker.check_model(after.model, full_check=True)
    assert workshop.outputs(after)[0].tolist() == [16, 8, -32]
    assert workshop.proof(before, after).comparisons
