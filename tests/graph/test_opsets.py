import pytest

from bisect_ort.graph.opsets import at_older_opset, last_opset_without, opsets_before_revisions
from build_samples import parse
from helpers import with_functions


def test_each_earlier_revision_ends_one_opset_before_the_next():
    assert opsets_before_revisions("Conv", 22) == [21, 10]


def test_an_operator_is_missing_up_to_the_opset_before_its_first():
    assert last_opset_without("Gelu") == 19


@pytest.mark.parametrize(("node", "wanted"), [("Gelu(X)", 19), ("Softmax(X)", 12), ("ReduceMean(X, X)", 17)])
def test_a_node_that_would_mean_something_else_keeps_the_model_at_its_opset(node, wanted):
    assert at_older_opset(parse(f"g (float[2] X) => (float[2] Y) {{ Y = {node} }}", 20), wanted) is None


def test_functions_go_down_with_their_model():
    model = with_functions("g (float[2] X) => (float[2] Y) { Y = local.Bend(X) }", "Bend (a) => (b) { b = Sin(a) }")
    assert at_older_opset(model, 15).functions[0].opset_import[0].version == 15
