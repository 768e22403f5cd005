"""One experiment may stand for other nodes only if they compute the same."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from bisect_ort.graph.likeness import outline, static_fingerprint
from bisect_ort.graph.value_facts import Facts
from build_samples import noise, parse
from in_process import case_of

INPUTS = "float[5,5] x, float[5,5] other, float[9,9] larger, float16[5,5] half"
WEIGHTS = {"w": noise(9, 9), "v": -noise(9, 9), "rows": np.int64([0]), "columns": np.int64([1])}


def pair(first, second):
    """Returns the two nodes that make `a` and `b`, and the facts of their model."""
    model = parse(f"g ({INPUTS}) => (a, b) {{ a = {first}\n b = {second} }}", **WEIGHTS)
    return *model.graph.node, Facts(case_of(model))


@pytest.mark.parametrize(
    ("first", "second", "same_fingerprint", "same_outline"),
    [
        ("Abs(x)", "Abs(other)", True, True),
        ("MatMul(larger, w)", "MatMul(larger, v)", True, True),
        ("Abs(x)", "Abs(larger)", False, True),
        ("Mul(x, x)", "Mul(x, other)", False, True),
        ("Elu<alpha=0.5>(x)", "Elu<alpha=2.0>(x)", False, True),
        ("ReduceSum(x, rows)", "ReduceSum(x, columns)", False, True),
        ("Abs(x)", "Abs(half)", False, False),
        ("Trilu(x)", "Trilu<upper=0>(x)", False, False),
        ("Trilu(x)", "com.microsoft.Trilu(x)", False, False),
        ("MatMul(larger, w)", "MatMul(larger, larger)", False, False),
    ],
)
def test_what_each_key_tells_apart(first, second, same_fingerprint, same_outline):
    *nodes, facts = pair(first, second)
    assert (len({static_fingerprint([node], facts) for node in nodes}) == 1) == same_fingerprint
    assert (len({outline(node, facts.types, WEIGHTS) for node in nodes}) == 1) == same_outline


def test_a_fingerprint_ignores_what_an_exporter_notes_on_a_node():
    first, second, facts = pair("Abs(x)", "Abs(other)")
    first.name = first.doc_string = "layer 1"
    first.metadata_props.add(key="namespace", value="layer 1")
    assert static_fingerprint([first], facts) == static_fingerprint([second], facts)


def test_a_table_in_an_attribute_is_no_weight():
    *nodes, facts = pair("ai.onnx.ml.LabelEncoder(x)", "ai.onnx.ml.LabelEncoder(x)")
    for seed, node in enumerate(nodes):
        node.attribute.append(helper.make_attribute("keys_tensor", numpy_helper.from_array(noise(100) + seed)))
    assert len({static_fingerprint([node], facts) for node in nodes}) == 2
