"""`--no-cpu-fallback --fix`, on a provider that takes what a test tells it to."""

import numpy as np
import onnx
import pytest
from onnx import helper

from bisect_ort.graph.walk import operators_in
from build_samples import noise, parse
from choosy import run_on_choosy
from helpers import report_in, with_functions

pytestmark = pytest.mark.slow


def around(nodes, opset=19, **weights):
    model = parse(f"g (float[N,2,3] X) => (float[] Y) {{ b = Tanh(X)\n {nodes}\n Y = Neg(c) }}", opset, **weights)
    model.ir_version = 10
    return model


def fixed(workshop, model, leaves, fails_on=lambda each: False):
    """The fixed model, or None."""
    case = workshop.case(model, X=noise(2, 2, 3))
    result, _ = run_on_choosy(workshop, case, leaves, fails_on, no_cpu_fallback=True, fix=True)
    return result.fixed and onnx.load(result.fixed)


def changes():
    return [change["rewrite"] for change in report_in()["fix"]["changes"]]


def still_left():
    return [group["op_type"] for group in report_in()["fix"]["moved"]["after"]["left_to_cpu"]]


def lacking(*op_types):
    return lambda each: each.op_type in op_types


def test_what_the_older_opset_lacks_is_decomposed_even_if_the_provider_has_it(workshop):
    model = around("s = Sin(b)\n c = RMSNormalization(s, gain)", 23, gain=noise(3))
    after = fixed(workshop, model, lambda each: each.op_type == "Sin" and each.opset > 21)
    assert after.opset_import[0].version == 21
    assert changes() == ["layer_norm_as_arithmetic", "lower_opset"]


def test_the_opset_goes_down_as_far_as_the_model_allows(workshop):
    """IsInf has taken float16 only since opset 20."""
    nodes = "s = Sin(b)\n half = Cast<to=10>(s)\n odd = IsInf(half)\n same = Identity(s)\n c = Where(odd, b, same)"
    newest = {"Sin": 21, "Identity": 18}
    after = fixed(workshop, around(nodes, 22), lambda each: each.opset > newest.get(each.op_type, 22))
    assert (after.opset_import[0].version, still_left()) == (21, ["Identity"])


def test_a_node_in_a_function_is_moved_there(workshop):
    graph = "g (float[N,2,3] X) => (float[N,2,3] Y) { a = local.Bend(X)\n Y = Neg(a) }"
    after = fixed(workshop, with_functions(graph, "Bend (a) => (b) { b = Sum(a, a) }"), lacking("Sum"))
    assert [node.op_type for node in after.functions[0].node] == ["Add"]


def test_what_a_rewrite_makes_is_moved_in_turn(workshop):
    assert fixed(workshop, around("c = LpPool<kernel_shape=[2]>(b)"), lacking("LpPool", "AveragePool"))
    assert (changes(), still_left()) == (["length_pool_as_average", "pool_as_slices"], [])


def test_a_form_that_the_provider_takes_and_fails_on_is_no_fix(workshop):
    assert fixed(workshop, around("c = Round(b)"), lacking("Round"), lacking("Floor")) is None
    first, *others = report_in()["no_fix"]["tried"]
    assert first["change"] == "round_by_floor for Round"
    assert first["result"] == "the whole model has an error at run beside those nodes"
    assert [each["change"] for each in others] == ["as_vectors for Round", "with_a_spare_row for Round"]


def test_a_move_that_fails_is_given_up_and_the_others_stay(workshop):
    assert fixed(workshop, around("r = Round(b)\n c = Sum(r, b)"), lacking("Round", "Sum"), lacking("Floor"))
    assert (changes(), still_left()) == (["sum_as_additions"], ["Round"])


def test_a_node_that_fails_once_it_is_taken_is_repaired_and_gets_a_repro(workshop):
    model = around("c = Reshape<allowzero=1>(b, flat)", 23, flat=np.int64([-1]))
    leaves = lambda each: each.op_type == "Reshape" and each.opset > 22  # noqa: E731
    assert fixed(workshop, model, leaves, lambda each: each.attribute("allowzero"))
    assert changes() == ["lower_opset", "drop_allowzero"]
    assert report_in("out/2")["failure"]["kind"] == "error"


def test_a_model_that_fails_is_repaired_and_then_moved(workshop):
    model = around("r = Reshape<allowzero=1>(b, flat)\n c = Sum(r, r)", flat=np.int64([-1]))
    assert fixed(workshop, model, lacking("Sum"), lambda each: each.attribute("allowzero"))
    assert (changes(), still_left()) == (["drop_allowzero", "sum_as_additions"], [])
    assert "Sum" not in operators_in(onnx.load("out/fixed/model.onnx"))


def test_a_form_that_is_wrong_only_on_nan_is_no_fix(workshop):
    def fails_on_nan(each):
        return each.op_type == "Less" and any(np.isnan(feed.load()).any() for feed in each.case.runs[0].values())

    assert fixed(workshop, around("odd = IsNaN(b)\n c = Where(odd, X, b)"), lacking("IsNaN"))
    assert fixed(workshop, around("odd = IsNaN(b)\n c = Where(odd, X, b)"), lacking("IsNaN"), fails_on_nan) is None


def takes_only_constant_repeats(each):
    return each.op_type == "Tile" and not each.is_stored(1)


def test_sizes_of_axes_that_never_change_become_a_constant(workshop):
    nodes = "dims = Shape<start=1>(X)\n repeats = Concat<axis=0>(one, dims)\n c = Tile(b, repeats)"
    assert fixed(workshop, around(nodes, one=np.int64([1])), takes_only_constant_repeats)
    assert (changes(), still_left()) == (["store_known_sizes"], [])


def test_the_size_of_a_dynamic_axis_does_not(workshop):
    assert fixed(workshop, around("dims = Shape(X)\n c = Tile(b, dims)"), takes_only_constant_repeats) is None


def test_a_weight_that_is_an_input_too_becomes_a_constant(workshop):
    model = around("c = Tile(b, repeats)", repeats=np.int64([1, 2, 1]))
    model.graph.input.append(helper.make_tensor_value_info("repeats", onnx.TensorProto.INT64, [3]))
    assert [value.name for value in fixed(workshop, model, takes_only_constant_repeats).graph.input] == ["X"]


def copies_after_moving(workshop, nodes, leaves, second_leaves):
    case = workshop.case(around(nodes), X=noise(2, 2, 3))
    result, _ = run_on_choosy(workshop, case, leaves, second_leaves=second_leaves, no_cpu_fallback=True, fix=True)
    return result.fixed and [(each["copies_before"], each["copies"]) for each in report_in()["fix"]["targets"]]


def test_a_move_that_costs_another_target_more_copies_than_it_saves_is_left_out(workshop):
    """The second target takes a Softsign, and none of the nodes that it could be written with."""
    nodes = "s = Sum(b, b)\n t = Sin(s)\n c = Softsign(t)"
    second_leaves = lambda each: each.op_type not in ("Tanh", "Neg", "Sum", "Add", "Sin", "Softsign")  # noqa: E731
    assert copies_after_moving(workshop, nodes, lacking("Sum", "Softsign"), lacking()) == [(4, 0), (0, 0)]
    assert copies_after_moving(workshop, nodes, lacking("Sum", "Softsign"), second_leaves) == [(4, 2), (0, 0)]


def test_the_nodes_that_only_another_target_leaves_are_moved_too(workshop):
    nodes = "s = Sum(b, b)\n t = Sin(s)\n c = Softsign(t)"
    assert copies_after_moving(workshop, nodes, lacking("Sum"), lacking("Softsign")) == [(2, 0), (2, 0)]


def test_an_operator_that_an_older_opset_has_under_another_name_stays_one_node(workshop):
    nodes = "image = Unsqueeze(b, first)\n c = GridSample(image, grid)"
    model = around(nodes, 20, first=np.int64([0]), grid=noise(1, 2, 2, 2))
    after = fixed(workshop, model, lambda each: each.op_type == "GridSample" and each.opset > 19)
    assert (changes(), operators_in(after)) == (["lower_opset"], operators_in(model))


@pytest.mark.parametrize(("source", "left"), [("ArgMax<axis=2>(b)", []), ("Cast<to=7>(b)", ["Mod"])])
def test_integers_are_narrowed_only_where_they_are_proved_to_fit(workshop, source, left):
    model = around(f"at = {source}\n rest = Mod(at, two)\n f = Cast<to=1>(rest)\n c = Sum(f, b)", two=np.int64(2))
    fixed(workshop, model, lambda each: each.op_type == "Sum" or (each.op_type == "Mod" and each.dtype == np.int64))
    assert still_left() == left
