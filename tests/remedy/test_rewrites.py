"""Every rewrite computes what the node did, for any input."""

import itertools
import os
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from bisect_ort.generator import PROOF_MAKERS, random_case
from bisect_ort.graph.edits import add_initializer
from bisect_ort.graph.walk import operator_of, rename_in_node
from bisect_ort.rewrites.known import RUNTIME_OPERATORS
from bisect_ort.rewrites.registry import FUSION, MENDS, REWRITES, VERSION
from bisect_ort.rewrites.site import Refusal
from build_samples import noise, parse
from helpers import IS_RIG, ROOT
from proving import agree

ATTEMPTS = 3000
VOLUME = noise(1, 1, 2, 2, 3)
NBITS = "com.microsoft.MatMulNBits<K=16, N=1, block_size=16"
MANY = int(os.environ.get("RANDOM_NODES", 8 if IS_RIG else 30))
# Releases differ in what these operators mean. Each meaning has a variant, and one of them must be proved.
BY_RELEASE = ("attention_as_products", "standard_attention_as_products", "grouped_attention_as_products")


def with_constant_inputs(case):
    model = case.draft()
    for name, feed in case.runs[0].items():
        add_initializer(model, name, feed.load())
    return case.with_model(model)


def with_bounded_integers(case):
    """Each wide integer input goes through int8 first, which proves that it is small."""
    model = case.draft()
    for name, feed in case.runs[0].items():
        if feed.dtype in (np.int32, np.int64):
            rename_in_node(model.graph.node[-1], {name: f"{name} again"})
            wide = onnx.helper.np_dtype_to_tensor_dtype(feed.dtype)
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [f"{name} small"], [f"{name} again"], to=wide))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [name], [f"{name} small"], to=3))
    return case.with_model(model)


def rewritten_nodes(workshop, rewrite, first_seed):
    """Random cases to which the rewrite applies, each with its seed and what the rewrite makes of it."""
    operators = [name for name in rewrite.chains or rewrite.operators if name in PROOF_MAKERS]
    operators = operators if rewrite.operators else [name for name in PROOF_MAKERS if "(" not in name]
    assert operators, f"Add a maker for {rewrite.name} to bisect_ort/generator/."
    for seed in range(first_seed, first_seed + ATTEMPTS):
        case = random_case(operators[seed * 37 % len(operators)], seed)
        case = with_constant_inputs(case) if rewrite.name == "fold_constants" else case
        case = with_bounded_integers(case) if rewrite.name == "small_integers_in" else case
        edited = workshop.workpiece(case).rewritten(case.model.graph.node[-1:], [rewrite])  # an error fails the test
        if edited.nodes:
            yield seed, case, edited.case


def is_defined_unlike_its_kernels(rewrite, case):
    """Whether the proof may rightly refuse ONNX's definition, which is then compared with the same onnx's reference.

    Definitions and kernels of Attention differ from release to release in which keys a mask or `is_causal` hides, and
    in what a query gets that sees none.
    """
    node = case.model.graph.node[0]
    hides_keys = any(node.input[3:4]) or any(each.name == "is_causal" for each in node.attribute)
    return rewrite.name == "by_definition" and operator_of(node) == "Attention" and hides_keys


def is_beyond_the_evaluators(rewrite, case, reason):
    """Whether a proof fails for what runs the nodes, and not for the rewrite. `--fix` then goes on to another."""
    operator, dtype = case.operators[0], next(iter(case.runs[0].values())).dtype if case.runs[0] else None
    return (
        "nothing here can" in reason
        # Where the CPU provider has no kernel of that type, infinity gets past a missing bound.
        or (operator == "Clip" and dtype != np.float32 and "in place of inf" in reason.replace("-", ""))
        # The CPU provider has other formulas for float64 than for float32, and so has onnx.reference in 1.19.
        or (operator in ("Softplus", "LogSoftmax") and dtype == np.float64)
        or (
            operator == "ReduceLogSumExp" and "nan in place of inf" in reason
        )  # it subtracts infinity from itself in 1.24
        # Where a window holds only minus infinity, the CPU provider of 1.24 gives an index that points nowhere.
        or (operator == "MaxPool" and bool(re.search(r"in place of -\d+ on nothing but minus infinity", reason)))
        # Only onnx.reference has PRelu in float64, and it also takes slopes that do not broadcast.
        or (operator == "PRelu" and dtype == np.float64 and "no longer runs" in reason)
        or (rewrite.name == "in_float64" and "the model's own values" not in reason)  # it is the more exact one
    )


def proved_variants(workshop, name, case):
    piece = workshop.workpiece(case)
    for edited in (piece.rewritten(piece.nodes.values(), [each]) for each in REWRITES if each.name == name):
        if edited.nodes and not isinstance(proof := workshop.proof_past_known_bugs(case, edited.case), str):
            yield proof, edited.case


def check_on_random_nodes(workshop, rewrite, wanted, first_seed=0):
    """Each is proved as in `--fix`, on hostile values and at other sizes, and compared once more without that code."""
    proved, wrong = 0, []
    for seed, case, after in rewritten_nodes(workshop, rewrite, first_seed):
        proof, about = (
            workshop.proof_past_known_bugs(case, after),
            f"seed {seed}, {onnx.printer.to_text(case.model.graph)[-400:]}",
        )
        if isinstance(proof, str) and rewrite.name in BY_RELEASE:
            proof, after = next(proved_variants(workshop, rewrite.name, case), (proof, after))
        if isinstance(proof, str) and is_defined_unlike_its_kernels(rewrite, case):
            feeds = {name: feed.load() for name, feed in case.runs[0].items()}
            want, got = (ReferenceEvaluator(each.model).run(None, feeds) for each in (case, after))
            wrong += [] if agree(got, want) else [f"{about}: gave {got}, not {want}"]
            continue
        if isinstance(proof, str):
            wrong += [] if is_beyond_the_evaluators(rewrite, case, proof) else [f"{about}: {proof}"]
            continue
        is_whole = all(0 not in feed.shape and np.isfinite(feed.load()).all() for feed in case.runs[0].values())
        # The CPU provider computes a Shrink of float64 in float32.
        evaluator = workshop.on_onnx_reference if case.operators == ["Shrink"] else workshop
        want, got = (evaluator.outputs(each) if is_whole else None for each in (case, after))
        wrong += (
            [f"{about}: gave {got}, not {want}"] if got and want and not agree(got, want, case.runs[0].values()) else []
        )
        if (proved := proved + 1) == wanted:
            break
    assert not wrong, "\n".join(wrong)
    assert proved >= min(wanted, 10), f"Only {proved} random nodes got past the guard and were proved."


# The others need an invalid model, several nodes or a body, and have tests of their own.
RANDOMLY_TESTED = [
    each
    for each in REWRITES
    if each.name not in ("cast_as_declared", "store_known_sizes", "without_the_container")
    and not {"If", "Loop"}.intersection(each.operators)
]
every_rewrite = pytest.mark.parametrize("rewrite", RANDOMLY_TESTED, ids=lambda rewrite: rewrite.name)


def one_node(node, like, opset=17, **weights):
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(like.dtype)).lower()
    model = parse(f"g ({element}{list(like.shape)} X) => (float[1] Y) {{ Y = {node} }}", opset, **weights)
    model.graph.output[0].ClearField("type")
    model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in ("com.microsoft", "ours"))
    return model


@every_rewrite
def test_a_rewrite_computes_the_same(workshop, rewrite):
    check_on_random_nodes(workshop, rewrite, 3)


@pytest.mark.slow
@every_rewrite
def test_a_rewrite_computes_the_same_on_many_more_nodes(workshop, rewrite):
    check_on_random_nodes(workshop, rewrite, MANY if rewrite.operators else 3 * MANY, first_seed=100)


@pytest.mark.parametrize("positions", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_resize_by_gathering_takes_the_same_element_at_every_tie(workshop, positions, rounding):
    text = f"""g (float[W] X, int64[1] size) => (float[?] Y) {{
        Y = Resize<coordinate_transformation_mode="{positions}", nearest_mode="{rounding}">(X, "", "", size) }}"""
    case = workshop.case(parse(text), X=noise(20), size=np.int64([6]))
    after = workshop.rewritten("resize_by_gathering", case)
    sizes = itertools.product([7, 14, 20], [2, 6, 19, 38, 39])
    runs = [workshop.case(None, X=noise(old), size=np.int64([new])).runs[0] for old, new in sizes]
    got, want = (
        [run["Y"].digest for run in workshop.harness.reference.record(each.with_runs(runs))] for each in (after, case)
    )
    assert got == want


@pytest.mark.parametrize(
    ("name", "node", "values", "right"),
    [
        ("stable_softplus", "Softplus(X)", np.float64([-40, 800]), [np.exp(-40), 800]),
        ("clip_as_comparisons", "Clip(X)", np.float32([-np.inf, np.inf]), [-3.4028235e38, 3.4028235e38]),
        ("pool_as_slices", "AveragePool<kernel_shape=[2]>(X)", np.float16([[[60000, 60000]]]), [[[60000]]]),
        ("whole_power_in_floats", "Pow(X, odd)", np.float32([-1, 1]), [-1, 1]),
        ("triangle_as_mask", "com.microsoft.Trilu(X)", np.int32([[1, 2], [3, 4]]), [[1, 2], [0, 4]]),
    ],
)
def test_the_right_value_where_that_is_easily_missed(workshop, name, node, values, right):
    after = workshop.rewritten(name, workshop.case(one_node(node, values, odd=np.int64(2**24 + 1)), X=values))
    with np.errstate(all="ignore"):
        (got,) = ReferenceEvaluator(after.model).run(None, {"X": values})  # float16 overflows there
    np.testing.assert_allclose(got, right, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "node", "like"),
    [
        ("by_definition", "ReduceL2(X)", np.float64([1, 2])),
        ("vector_product_as_sum", "MatMul(X, X)", np.int64([1, 2])),
        ("stable_softplus", "Softplus<beta=2.0>(X)", noise(2)),
        ("as_vectors", "Softplus<axis=1>(X)", noise(2, 2)),
        ("dequantize_as_arithmetic", "com.microsoft.DequantizeLinear<block_size=2>(X, scale)", np.int8([1, 2])),
        ("quantize_as_arithmetic", "QuantizeLinear<precision=10>(X, scale)", noise(2)),
        ("stable_softplus", "com.microsoft.Softplus(X)", noise(2)),
        ("gelu_as_arithmetic", "ours.Gelu(X)", noise(2)),
        ("gelu_as_arithmetic", "FastGelu(X)", noise(2)),
        ("in_float32", "ours.Neg(X)", np.float16([1])),
        ("name_the_window", 'MaxPool<kernel_shape=[2], auto_pad="SAME_UPPER">(X)', noise(1, 1, 4)),
        ("name_the_window", "MaxPool<kernel_shape=[2], strides=[1], dilations=[1], pads=[0,0]>(X)", noise(1, 1, 4)),
        ("pool_in_two_dimensions", "MaxPool<kernel_shape=[2,2]>(X)", noise(1, 1, 4, 4)),
        ("pool_in_two_dimensions", 'MaxPool<kernel_shape=[1,1,2], auto_pad="VALID", ceil_mode=1>(X)', VOLUME),
        ("pool_by_gathering", 'MaxPool<kernel_shape=[1,1,2], auto_pad="VALID", ceil_mode=1>(X)', VOLUME),
        ("pool_by_gathering", "MaxPool<kernel_shape=[65]>(X)", noise(1, 1, 70)),
        ("depth_as_channels", "Conv(X, X)", noise(1, 1, 2, 2)),
        ("fold_around_elements", "GatherElements(X, X)", np.zeros((1, 2, 3), np.int64)),
        ("fold_sample_axes", "NegativeLogLikelihoodLoss(X, labels)", noise(1, 2, 1)),
        ("equality_as_logic", "Equal(X, X)", np.int32([1])),
        ("power_in_one_type", "Pow(X, scale)", noise(2)),
        ("whole_power_in_floats", "Pow(X, scale)", noise(2)),
        ("whole_power_in_floats", "Pow(X, X)", np.int32([1, 2])),
        ("cast_through_float64", "Cast<to=1>(X)", np.int64([1])),
        ("training_norm_as_arithmetic", "BatchNormalization(X, scale, scale, scale, scale)", noise(2, 1)),
        ("bias_afterwards", "Conv(X, X)", noise(1, 1, 2)),
        ("bias_afterwards", "Gemm<beta=0.5>(X, X, X)", np.int32([[1]])),
        ("zeros_for_optional_inputs", "Gemm(X, X, X)", noise(1, 1)),
        ("zeros_for_optional_inputs", "Pad(X, labels)", np.array([True])),
        ("drop_zero_inputs", "Gemm(X, X, scale)", noise(1, 1)),
        ("time_first", "RNN(X, X, X)", noise(1, 1, 1)),
        ("recurrence_as_loop", 'RNN<direction="up">(X, X, X)', noise(1, 1, 1)),
        ("recurrence_as_loop", 'GRU<activations=["Tanh"]>(X, X, X)', noise(1, 3, 1)),
        ("recurrence_as_loop", 'RNN<activations=["Gelu"]>(X, X, X)', noise(1, 1, 1)),
        ("recurrence_as_loop", 'RNN<activations=["Affine"]>(X, X, X)', noise(1, 1, 1)),
        ("data_cut_to_indices", "GatherElements(X, X)", np.zeros((2, 3), np.int64)),
        ("elements_of_a_vector", "GatherElements(X, X)", np.zeros(2, np.int64)),
        ("integers_by_selection", "Abs(X)", noise(2)),
        ("unpack_the_weights", f"{NBITS}, bits=3>(X, X, X)", noise(1, 16)),
        ("unpack_the_weights", f"{NBITS}>(X, X, X, , X)", noise(1, 16)),
        ("unpack_the_weights", f"{NBITS}, accuracy_level=4>(X, X, X)", noise(1, 16)),
        ("old_resize_by_gathering", "Resize(X, , X)", noise(1)),
        ("in_few_axes", "Tile(X, labels)", noise(*[1] * 8)),
        ("in_few_axes", "Neg(X)", noise(*[1] * 9)),
        ("in_float64", "Softplus(X)", noise(2)),
        ("integer_mean_as_sum", "ReduceMean(X)", noise(2)),
        ("store_empty_results", "Neg(X)", noise(2)),
        ("region_pool_by_masks", "MaxRoiPool<pooled_shape=[1,1]>(X, X)", np.ones((1, 1, 1, 5))),
        ("blocks_by_gathering", "Col2Im(X, two, two)", np.ones((1, 4, 1), np.int64)),
    ],
    ids=[
        "a definition that calculates in float32",
        "a sum that rounds integers",
        "an attribute that the operator lacks",
        "one that it would hand on",
        "one that only ONNX's operator of that name has",
        "one that the rewrite does not look at",
        "ONNX Runtime's domain",
        "a custom domain",
        "ONNX's domain for ONNX Runtime's operator",
        "a custom operator in another type",
        "a window that auto_pad places",
        "a window that is named",
        "a pool in two dimensions",
        "planes with ceil_mode and auto_pad",
        "windows with ceil_mode and auto_pad",
        "a window too long to gather",
        "a convolution in two dimensions",
        "elements along three axes",
        "a loss with one axis of samples",
        "an equality of numbers",
        "a power in one type",
        "an exponent that may be a fraction",
        "a power of integers",
        "integers that would be rounded twice",
        "a norm that is not training",
        "no bias",
        "a bias of integers that is scaled",
        "a bias that is there",
        "zeros that are no numbers",
        "a bias that is not zero",
        "a recurrence with the time first",
        "an unknown direction",
        "too few activations",
        "an unknown activation",
        "an activation without defaults",
        "indices that span the data",
        "elements of a vector",
        "floats, whose zero has a sign",
        "packed numbers that cross bytes",
        "packed weights with group indices",
        "a packed product that rounds its input",
        "a Resize of today",
        "no more axes than the limit",
        "many axes without a chain",
        "a kernel that is less exact in float64",
        "a mean of floats",
        "a result that has elements",
        "regions in float64",
        "blocks of integers",
    ],
)
def test_a_rewrite_refuses_what_it_does_not_know(workshop, name, node, like):
    model = one_node(node, like, 23, scale=np.float32(2), two=np.int64([2, 2]), labels=np.int64([[0]]))
    assert workshop.rewritten(name, workshop.case(model, X=like)) is None


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("fold_around_elements", "Y = ScatterElements(X, short, part)"),
        ("fold_sample_axes", "loss, Y = SoftmaxCrossEntropyLoss(X, labels)"),
    ],
)
def test_no_axes_are_folded_where_a_result_would_lose_elements(workshop, name, node):
    weights = {"short": np.int64([[[[0]]]]), "part": noise(1, 1, 1, 1), "labels": np.int64([[[0]]])}
    model = parse(f"g (float[1,2,1,W] X) => (float[1,2,1,W] Y) {{ {node} }}", **weights)
    assert workshop.rewritten(name, workshop.case(model, X=noise(1, 2, 1, 3))) is None


@pytest.mark.parametrize("node", ["Pad(X, pads, , axes)", "Unsqueeze(X, axes)", "ReduceSum(X, axes)"])
def test_axes_that_come_at_run_time_are_counted_from_the_front(workshop, node):
    model = parse(
        f"g (float[2,3,4] X, int64[2] axes) => (float[1] Y) {{ Y = {node} }}", 18, pads=np.int64([1, 0, 2, 3])
    )
    model.graph.output[0].ClearField("type")
    case = workshop.case(model, X=noise(2, 3, 4), axes=np.int64([-1, 1]))
    assert agree(workshop.outputs(workshop.rewritten("positive_axes", case)), workshop.outputs(case))


@pytest.mark.parametrize(
    ("variant", "source", "nodes", "reason"),
    [
        ("int32", "float", "Y = Neg(X)", "holds no integers"),
        ("int32", "int32", "Y = Neg(X)", "not narrower"),
        ("int32", "int64", "Y = Neg(X)", "inputs are not proved to fit"),
        ("int32", "int32", "wide = Cast<to=7>(X)\n Y = Div(wide, wide)", "inputs are not proved to fit"),
        ("int32", "uint16", "wide = Cast<to=7>(X)\n Y = Mul(wide, wide)", "results are not proved to fit"),
        ("int32", "int8", "wide = Cast<to=7>(X)\n Y = ReduceMax(wide)", "results are not proved to fit"),
        ("float32", "int16", "wide = Cast<to=7>(X)\n Y = Mul(wide, wide)", "results are not proved to fit"),
        ("float32", "int8", "wide = Cast<to=7>(X)\n Y = Div(wide, wide)", "not be exact"),
    ],
)
def test_integers_are_not_narrowed_without_a_proof_that_they_fit(workshop, variant, source, nodes, reason):
    model = parse(f"g ({source}[N] X) => ({'int64' if 'wide' in nodes else source}[?] Y) {{ {nodes} }}")
    piece = workshop.workpiece(workshop.case(model))
    rewrites = [each for each in REWRITES if each.name == "small_integers_in" and variant in each.description]
    with pytest.raises(Refusal, match=reason):
        piece.replacement(piece.nodes["Y"], rewrites)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 1, 2])
def test_boxes_are_sampled_by_gathering_at_any_ratio(workshop, mode, samples):
    node = f'RoiAlign<mode="{mode}", sampling_ratio={samples}, output_height=2>(X, boxes, batch)'
    boxes, batch = np.float32([[0, 1, 4, 5], [2, 2, 3, 7]]), np.int64([0, 0])
    model = parse(f"g (float[1,2,8,8] X) => (float[2,2,2,1] Y) {{ Y = {node} }}", 16, boxes=boxes, batch=batch)
    case = workshop.case(model, X=noise(1, 2, 8, 8))
    rewritten = workshop.rewritten("roi_align_by_gathering", case)
    np.testing.assert_allclose(workshop.outputs(rewritten), workshop.outputs(case), atol=1e-5)


def test_blocks_are_added_up_in_three_dimensions(workshop):
    node, values = "Col2Im<dilations=[1,2,1], strides=[2,1,1], pads=[1,0,0,0,0,1]>(X, image, block)", noise(1, 8, 8)
    case = workshop.case(one_node(node, values, 18, image=np.int64([3, 4, 2]), block=np.int64([2, 2, 2])), X=values)
    want = ReferenceEvaluator(case.model).run(None, {"X": values})
    assert agree(workshop.outputs(workshop.rewritten("blocks_by_gathering", case)), want)


@pytest.mark.parametrize("mask", [[3, 2], [3, 2, 1, 0]], ids=["lengths", "lengths and starts"])
def test_attention_takes_its_sizes_and_the_kind_of_its_mask_at_run_time(workshop, mask):
    text = """g (float[?,?,?] X, float[?,?] W, int32[?] mask) => (float[?,?,?] Y) {
        Y = com.microsoft.Attention<num_heads=2>(X, W, bias, mask) }"""
    model = parse(text, bias=noise(12))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    case = workshop.case(model, X=noise(2, 3, 4), W=noise(4, 12), mask=np.int32(mask))
    assert agree(workshop.outputs(workshop.rewritten("attention_as_products", case)), workshop.outputs(case))


@pytest.mark.parametrize("axis", [0, -1])
def test_a_split_is_sliced_whatever_its_rank(workshop, axis):
    text = f"""g (float[N] X, int64[R] shape) => (float[?,?] A, float[?,?] B) {{
        shaped = Reshape(X, shape)  A, B = Split<axis={axis}, num_outputs=2>(shaped) }}"""
    case = workshop.case(parse(text, 18), X=noise(15), shape=np.int64([3, 5]))
    assert agree(workshop.outputs(workshop.rewritten("split_as_slices", case)), workshop.outputs(case))


def test_no_empty_result_is_stored_for_inputs_of_open_sizes(workshop):
    model = parse("g (float[N,0] X) => (float[0] Y) { Y = ReduceMax<axes=[0], keepdims=0>(X) }")
    assert workshop.rewritten("store_empty_results", workshop.case(model, X=noise(2, 0))) is None


def test_nothing_is_made_for_an_output_that_is_not_read(workshop):
    model = parse("g (float[4] X) => (float[2] Y) { unread, Y = Split<num_outputs=2>(X) }", 18)
    after = workshop.rewritten("split_as_slices", case := workshop.case(model, X=noise(4)))
    assert after.operators.count("Slice") == 1
    assert not isinstance(workshop.proof(case, after), str)


def test_sizes_that_are_used_twice_at_every_step_are_followed_once(workshop):
    doubling = " ".join(f"twice{n} = Add(s{n}, s{n})\n s{n + 1} = Sub(twice{n}, s{n})" for n in range(40))
    model = parse(f"g (float[N,3] X) => (float[?] Y) {{ s0 = Shape<start=1>(X)\n {doubling}\n Y = Expand(X, s40) }}")
    piece = workshop.workpiece(workshop.case(model, X=noise(2, 3)))
    constant, _ = piece.replacement(piece.nodes["Y"], [each for each in REWRITES if each.name == "store_known_sizes"])
    assert onnx.numpy_helper.to_array(constant.attribute[0].t).tolist() == [3]


def test_a_rewrite_that_raises_is_passed_over(workshop, rewrite_errors):
    def build(site):
        raise TypeError

    piece = workshop.workpiece(workshop.case(one_node("Neg(X)", noise(2)), X=noise(2)))
    assert not piece.can_rewrite(piece.nodes["Y"], [replace(REWRITES[0], operators=(), build=build)])
    assert "TypeError on Neg" in rewrite_errors.pop()


def test_the_attributes_of_the_runtimes_own_operators_have_its_defaults():
    schemas = {f"{each.domain}.{each.name}".lstrip("."): each for each in get_all_operator_schema()}
    ours, theirs = {}, {}
    for operator, attributes in RUNTIME_OPERATORS.items():
        for name, default in attributes.items():
            if name in ("softcap", "smooth_softmax") and name not in schemas[operator].attributes:
                continue  # the lowest release that the package allows has neither
            stated = onnx.AttributeProto.FromString(schemas[operator].attributes[name]._default_value)
            if stated.type:
                ours[operator, name], theirs[operator, name] = default, onnx.helper.get_attribute_value(stated)
    assert ours == theirs
    assert len(ours) > 10


def test_every_operator_of_a_rewrite_exists():
    named = {operator for rewrite in REWRITES for operator in rewrite.operators}
    assert {each for each in named if each not in RUNTIME_OPERATORS and not onnx.defs.has(each)} == set()


@pytest.mark.parametrize("rewrite", [*REWRITES, *MENDS], ids=lambda each: each.name)
def test_a_rewrite_helps_with_aspects_that_exist(rewrite):
    manual = (ROOT / "docs/results.md").read_text("utf-8")
    for aspect in set(rewrite.helps_with) - {FUSION, VERSION, "opset"}:
        assert f"`{'attribute:NAME' if aspect.startswith('attribute:') else aspect}`" in manual


def test_the_manual_lists_every_rewrite():
    page = (ROOT / "docs" / "rewrites.md").read_text(encoding="utf-8")
    assert [each.name for each in (*REWRITES, *MENDS) if f"`{each.name}`" not in page] == []
