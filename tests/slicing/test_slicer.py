"""Every slice is valid, and computes what the whole model does."""

import random
import warnings
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import in_memory
from bisect_ort.graph.case import arrays_in
from bisect_ort.graph.index import Index, sort_nodes
from bisect_ort.graph.operators import random_nodes
from bisect_ort.graph.slices import assign_stages
from bisect_ort.graph.walk import required_inputs
from bisect_ort.slicing import search
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.slicing.search import close_in, find_anchor
from bisect_ort.slicing.slicer import Slicer, slicers_for
from bisect_ort.trials.verdict import Verdict
from build_samples import noise, parse
from in_process import case_of, record


def slicer_of(case):
    return Slicer(Recorder(case, record), may_invent=False)


def assert_slice_agrees(case, kept, check):
    slicer = slicer_of(case)
    piece = slicer.build(kept)
    check(piece.model)
    got = record(piece)[0]
    want = record(slicer.build(slicer.index.operators, list(got)))[0]
    for name in got:
        for ours, theirs in zip(arrays_in(got[name].load()), arrays_in(want[name].load()), strict=True):
            if ours.dtype.kind == "f":  # ORT computes float16 in float32, and a cut rounds that
                np.testing.assert_allclose(ours, theirs, rtol=1e-2 if ours.itemsize == 2 else 1e-5, atol=1e-3)
            else:
                np.testing.assert_array_equal(ours, theirs)


@st.composite
def graphs(draw):
    values, lines = ["x", "w"], []
    for number in range(draw(st.integers(2, 12))):
        a, b = (draw(st.sampled_from(values)) for _ in "ab")
        v = f"v{number}"
        choices = [
            f"{v} = Add({a}, {b})",
            f"{v} = Tanh({a})",
            f'{v} = Clip({a}, "", top)',
            f"c{v} = Constant<value = float {{2}}>()\n {v} = Mul({a}, c{v})",
            f"l{v}, r{v} = Split<axis=1>({a})\n {v} = Concat<axis=1>(r{v}, l{v})",
            f"s{v} = SequenceConstruct({a}, {b})\n {v} = SequenceAt(s{v}, first)",
            f"""{v} = If(flag) <then_branch = t () => (float[?,4] t{v}) {{ t{v} = Sub({a}, {b}) }},
                else_branch = e () => (float[?,4] e{v}) {{ e{v} = Neg({b}) }}>""",
        ]
        lines.append(draw(st.sampled_from(choices)))
        values.append(v)
    text = f"g (float[N,4] x, bool flag) => (float[?,4] {values[-1]}) {{ {chr(10).join(lines)} }}"
    model = parse(text, w=noise(2, 4), top=np.float32(0.5), first=np.int64(0))
    return case_of(model, x=noise(2, 4, seed=1), flag=np.array(draw(st.booleans())))


def backend_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    for test in tests:
        if test.model is not None and len(test.model.graph.node) > 1:
            values = [value if isinstance(value, list) else np.asarray(value) for value in test.data_sets[0][0]]
            names = [value.name for value in required_inputs(test.model)]
            try:
                case = case_of(test.model, **dict(zip(names, values, strict=True)))
                whole = slicer_of(case)
                every_value = [name for position in whole.index.operators for name in whole.index.writes[position]]
                assert record(whole.build(whole.index.operators, every_value))
            except Exception:  # ORT cannot run it, or cannot return its values to Python
                continue
            if not random_nodes(whole.index):
                yield test.name, case


def search_chain(needed, length):
    """Returns the positions that are left, and the size of every slice that was tried."""
    lines = "\n".join(f"v{n + 1} = Neg(v{n})" for n in range(length))
    case = case_of(parse(f"g (float[2] v0) => (float[2] v{length}) {{ {lines} }}"), v0=noise(2))
    sizes = []

    def positions(piece):
        return {int(node.name.rpartition("_")[2]) for node in piece.model.graph.node}

    def judge(piece):
        sizes.append(piece.node_count)
        return Verdict.SAME if needed <= positions(piece) else Verdict.PASS

    problem = Problem(case, judge, record)
    slicers = slicers_for(problem, case)
    close_in(problem, slicers, find_anchor(problem, slicers[0]))
    return positions(problem.best), sizes


@settings(max_examples=80)
@given(graphs(), st.data())
def test_any_slice_of_a_random_graph(case, data):
    kept = data.draw(st.sets(st.sampled_from(Index(case.model.graph).operators), min_size=1))
    assert_slice_agrees(case, kept, lambda model: onnx.checker.check_model(model, full_check=True))


@pytest.mark.extended
def test_slices_of_the_onnx_backend_models():
    count = 0
    for name, case in backend_cases():
        operators, chance = Index(case.model.graph).operators, random.Random(name)
        for kept in (operators, operators[len(operators) // 2 :], chance.sample(operators, (len(operators) + 1) // 2)):
            assert_slice_agrees(case, kept, lambda model: onnx.shape_inference.infer_shapes(model, check_type=True))
        count += 1
    assert count > 150


def test_a_slice_keeps_constants_dynamic_dimensions_and_versions():
    text = 'g (float[N,4] x) => (float[N,4] y) { a = Neg(x)\n c = Constant<value = float {2}>()\n y = Clip(a, "", c) }'
    piece = slicer_of(case_of(parse(text, opset=13), x=noise(3, 4))).build([2])
    assert [(node.op_type, list(node.input)) for node in piece.model.graph.node] == [
        ("Constant", []),
        ("Clip", ["a", "", "c"]),
    ]
    assert piece.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"
    assert (piece.model.ir_version, piece.model.opset_import[0].version) == (8, 13)
    np.testing.assert_array_equal(piece.runs[0]["a"].load(), -noise(3, 4))


@given(graphs(), st.randoms())
def test_shuffled_nodes_are_sorted(case, chance):
    model = case.draft()
    nodes = list(case.model.graph.node)
    chance.shuffle(nodes)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    sort_nodes(model.graph)
    onnx.checker.check_model(model)
    assert len(model.graph.node) == len(nodes)


@given(graphs(), st.data())
def test_stages_run_in_order_and_never_mix(case, data):
    index = Index(case.model.graph)
    apart, done = data.draw(st.sets(st.sampled_from(index.operators))), set()
    for stage in assign_stages(index, apart):
        done.update(stage)
        assert len({position in apart for position in stage}) == 1
        assert all(done.issuperset(index.producers_for(position)) for position in stage)
    assert done == set(index.operators)


@settings(max_examples=15)
@given(st.sets(st.integers(0, 119), min_size=1, max_size=3), st.sampled_from([1, search.WORTH_SCOUTING]))
def test_the_search_finds_exactly_the_nodes_that_a_predicate_needs(needed, long):
    with mock.patch.object(search, "WORTH_SCOUTING", long):
        assert search_chain(needed, 120)[0] == needed


def test_a_long_model_is_loaded_only_a_few_times_over():
    left, sizes = search_chain({1700, 1701}, 2000)
    assert left == {1700, 1701}
    assert sum(sizes) < 4 * 2000


def test_the_values_for_many_slices_are_recorded_in_few_runs():
    asked = []
    recorder = Recorder(
        in_memory.case_of(in_memory.chain(*["Sin"] * 200)), lambda case: asked.append(case) or record(case)
    )
    names = [f"v{number}" for number in range(1, 201)]
    assert all(recorder.values([name]) for name in recorder.in_batches(names, lambda name: [name]))
    assert len(asked) == 3
