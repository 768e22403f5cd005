from pathlib import Path

import numpy as np
import pytest

from bisect_ort.graph.case import Case
from bisect_ort.graph.placement import read_placement, with_loggable_names
from bisect_ort.graph.walk import nodes_in
from bisect_ort.runtime.ort_log import LogFacts, read_log
from bisect_ort.runtime.providers import CPU
from build_samples import noise, parse
from helpers import branching

SIZES = """g (float[N,4] X, int64[N,4] mask) => (float[?,?] Y) {{
    dims = Shape(X)\n rows = Gather(dims, first)\n {} }}"""


def left_of(model, on_cpu, kept=(), made=()):
    """The outputs of the nodes that count as left, if the session has put those that give `on_cpu` there."""
    case = with_loggable_names(Case(model, [], Path()))
    nodes = {CPU: list(made), "Other": []}
    for node in nodes_in(case.model.graph):
        nodes[CPU if node.output[0] in on_cpu else "Other"].append(f"{node.op_type} ({node.name})")
    names = [node.name for node in nodes_in(case.model.graph) if node.output[0] in kept]
    logged = LogFacts(node_counts={name: len(own) for name, own in nodes.items()}, nodes=nodes, kept_on_cpu=names)
    return [left.node.output[0] if left.node else left.op_type for left in read_placement(case, logged).left]


def with_sizes(nodes, **weights):
    return parse(SIZES.format(nodes), first=np.int64([0]), **weights)


def test_arithmetic_on_sizes_is_not_left():
    model = with_sizes("both = Concat<axis=0>(rows, first)\n Y = Reshape(X, both)")
    assert left_of(model, {"rows", "both"}) == []


def test_sizes_that_the_provider_has_worked_on_are_still_sizes_unless_it_made_a_tensor_of_them():
    model = with_sizes("both = Concat<axis=0>(rows, first)\n zeros = ConstantOfShape(both)\n Y = Sin(zeros)")
    assert left_of(model, {"both", "Y"}) == ["Y"]


def test_a_node_that_takes_sizes_and_data_is_left():
    model = with_sizes("both = Concat<axis=0>(rows, first)\n Y = Reshape(X, both)")
    assert left_of(model, {"rows", "both", "Y"}) == ["Y"]


def test_a_shape_that_takes_a_copy_of_the_tensor_is_left():
    assert left_of(with_sizes("Y = Neg(X)"), {"dims", "rows"}) == ["dims"]


def test_a_large_weight_is_no_size():
    assert left_of(with_sizes("Y = Gather(table, rows)", table=noise(50, 4)), {"rows", "Y"}) == ["Y"]


def test_a_mask_that_the_session_keeps_beside_the_sizes_is_not_left():
    model = with_sizes("moved = Add(mask, rows)\n Y = Cast<to=1>(moved)")
    assert left_of(model, {"rows", "moved", "Y"}, kept={"rows", "moved", "Y"}) == []


def test_a_mask_that_is_made_of_an_input_before_the_provider_starts_is_not_left():
    model = with_sizes("moved = Transpose(mask)\n weights = Cast<to=1>(moved)\n Y = Selu(weights)")
    assert left_of(model, {"moved", "weights", "Y"}) == ["Y"]


def test_data_that_the_session_keeps_beside_the_sizes_is_left():
    model = with_sizes("factor = Cast<to=1>(rows)\n scaled = Mul(X, factor)\n Y = Tanh(scaled)")
    on_cpu = {"rows", "factor", "scaled", "Y"}
    assert left_of(model, on_cpu, kept=on_cpu) == ["scaled", "Y"]


def test_a_node_that_an_optimizer_made_is_left_and_a_cast_for_the_cpu_is_not():
    made = ["Gelu (Gelu)", "Cast (InsertedPrecisionFreeCast_X)"]
    assert left_of(with_sizes("Y = Neg(X)"), set(), made=made) == ["Gelu"]


@pytest.mark.parametrize("name", ["", "same", "two\nlines", " 名前 ", 'a"b'])
def test_a_node_in_a_body_is_found_whatever_it_is_called(name):
    model = branching("float[2] x, bool go", "")
    for node in nodes_in(model.graph):
        node.name = name
    assert left_of(model, {"a"}) == ["a"]


def test_names_that_tell_the_nodes_apart_stay_and_the_users_own_file_is_run():
    case = Case(with_sizes("Y = Neg(X)"), [], Path(), file=Path("model.onnx"))
    assert with_loggable_names(case) is case


def test_the_log_says_which_nodes_were_kept_on_the_cpu():
    line = "ORT optimization- Force fallback to CPU execution for node: /a/Gather 1 because the CPU execution path is"
    assert read_log(line).kept_on_cpu == ["/a/Gather 1"]
