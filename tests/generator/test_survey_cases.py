"""The models of a survey: valid, the same everywhere, varied in each aspect, and with finite results."""

import hashlib
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest

from bisect_ort.generator import LEFT_OUT, MAKERS, PROOF_MAKERS, survey_case
from bisect_ort.generator.wide_draw import MOST_ELEMENTS
from bisect_ort.graph.opsets import opset_of
from bisect_ort.graph.types import is_known, shape_of
from bisect_ort.graph.validity import checker_complaint

NEWEST_OPSET_CONSIDERED = 29
FORMULAS = sorted(MAKERS)
in_groups = pytest.mark.parametrize("formulas", [FORMULAS[first::12] for first in range(12)], ids=range(12))
# It is in ONNX's domain, but only ONNX Runtime defines it.
UNKNOWN_TO_ONNX = ("com.microsoft.", "SimplifiedLayerNormalization")


@cache
def cases_of(formula, count=150):
    return [survey_case(formula, seed) for seed in range(count)]


def feeds_of(case):
    return {name: feed.load() for name, feed in case.runs[0].items()}


def operands_of(case):
    return feeds_of(case) | {each.name: onnx.numpy_helper.to_array(each) for each in case.model.graph.initializer}


def share(cases, holds):
    return sum(bool(holds(case)) for case in cases) / len(cases)


def test_every_operator_has_a_maker_or_a_reason():
    names = {each.name for each in onnx.defs.get_all_schemas() if not each.domain}
    considered = {name for name in names if onnx.defs.has(name, NEWEST_OPSET_CONSIDERED)}
    assert considered - set(MAKERS) - set(LEFT_OUT) == set()
    assert not set(MAKERS) & set(LEFT_OUT)
    assert set(PROOF_MAKERS) < set(MAKERS)


@in_groups
def test_the_models_are_valid_and_their_outputs_are_typed_tensors(formulas):
    for formula in (each for each in formulas if not each.startswith(UNKNOWN_TO_ONNX)):
        for seed, case in enumerate(cases_of(formula, 2)):
            assert checker_complaint(case) is None, (formula, seed)
            assert all(is_known(each.type) and each.type.HasField("tensor_type") for each in case.model.graph.output)
            assert case.runs[0] or formula in ("RandomNormal", "RandomUniform"), (formula, seed)


@in_groups
def test_most_models_run_and_give_finite_results(workshop, formulas):
    """In a worker, since some crash the CPU provider of ONNX Runtime 1.24."""
    results = {formula: workshop.outputs(cases_of(formula, 2)[1]) for formula in formulas}
    assert share(results.values(), lambda outputs: outputs) > 0.7
    for formula, outputs in results.items():
        floats = (each for each in outputs or [] if each is not None and each.dtype.kind == "f")
        assert all(np.isfinite(each).all() for each in floats), formula


def test_a_seed_gives_the_same_model_again_and_another_seed_does_not():
    for formula in FORMULAS[::10]:
        first, again, other = (survey_case(formula, seed) for seed in (5, 5, 6))
        assert first.model == again.model != other.model
        assert [feed.checksum for feed in first.runs[0].values()] == [feed.checksum for feed in again.runs[0].values()]


def test_a_seed_gives_the_same_values_on_every_system():
    digest = hashlib.sha256()
    for formula in ("Add", "Conv", "Gather", "com.microsoft.RotaryEmbedding"):
        for name, array in operands_of(survey_case(formula, 1)).items():
            digest.update(repr((name, array.dtype.name, array.shape)).encode() + array.tobytes())
    assert digest.hexdigest()[:16] == "07c53ae89be57297"


def test_the_types_are_those_of_the_schema_and_half_are_float32():
    types = Counter(feeds_of(case)["x0"].dtype.name for case in cases_of("Identity"))
    assert 0.4 < types["float32"] / types.total() < 0.7
    assert {"float16", "float64", "int64", "int32", "int8", "uint8", "bool"} < set(types)


def test_ranks_and_sizes_vary():
    shapes = [feeds_of(case)["x0"].shape for case in cases_of("Identity")]
    assert {len(shape) for shape in shapes} == set(range(10))
    assert 0.05 < share(shapes, lambda shape: len(shape) > 5) < 0.2
    assert 0.05 < share(shapes, lambda shape: 0 in shape) < 0.2
    assert 0.03 < share(shapes, lambda shape: max(shape, default=0) > 100) < 0.15
    assert max(np.prod(shape) for shape in shapes) <= MOST_ELEMENTS


@pytest.mark.parametrize("formula", ["com.microsoft.MatMulIntegerToFloat", "LayerNormalization", "Slice", "DFT"])
def test_the_first_rank_past_four_is_not_skipped(formula):
    ranks = {operands_of(case)["x0"].ndim for case in cases_of(formula, 300)}
    assert {4, 5, 6} <= ranks


def test_each_revision_is_reached_at_the_lowest_ir_version():
    models = [case.model for case in cases_of("Pad")]
    assert {onnx.defs.get_schema("Pad", opset_of(each)).since_version for each in models} == {2, 11, 13, 18, 19, 21, 23}
    assert share(models, lambda model: 13 <= opset_of(model) <= 21) > 0.65
    versions = {opset_of(model): model.ir_version for model in models}
    assert [versions[opset] for opset in (13, 17, 21, 23)] == [7, 8, 10, 11]


def test_a_name_stands_for_one_size():
    named = 0
    for case in cases_of("Add"):
        sizes = {}
        for value in case.model.graph.input:
            for declared, size in zip(shape_of(value.type), case.runs[0][value.name].shape, strict=True):
                assert declared in (None, size) or sizes.setdefault(declared, size) == size
        named += bool(sizes)
    assert named > 15


def test_operands_are_fed_or_constant_and_weights_mostly_constant():
    assert {tuple(case.runs[0]) for case in cases_of("Add")} == {("x0",), ("x1",), ("x0", "x1")}
    assert 0.03 < share(cases_of("Conv", 80), lambda case: "x1" in case.runs[0]) < 0.3


def test_each_attribute_and_optional_input_is_present_and_absent():
    nodes = [case.model.graph.node[0] for case in cases_of("Conv", 80)]
    counts = Counter(each.name for node in nodes for each in node.attribute)
    assert set(counts) == set(onnx.defs.get_schema("Conv").attributes)
    assert max(counts.values()) < len(nodes)
    assert {len(node.input) for node in nodes} == {2, 3}


def test_a_shape_is_sometimes_computed_as_exporters_do(workshop):
    computed = [case for case in cases_of("Reshape", 60) if "Shape" in case.operators]
    assert 3 < len(computed) < 30
    assert all(set(case.operators) == {"Shape", "Gather", "Unsqueeze", "Concat", "Reshape"} for case in computed)
    assert share(computed, workshop.outputs) > 0.7


def test_two_nodes_share_a_value():
    sigmoid, product = survey_case("Mul(x, Sigmoid(x))", 0).model.graph.node
    assert set(product.input) == {sigmoid.input[0], sigmoid.output[0]}
