"""The repro shows the user's bug and no other, is as small as it can be, and is named as the user's model has it."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bisect_ort import BadInputError
from bisect_ort.graph.domains import violations
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.load import load_model
from bisect_ort.slicing.sequences import last_that_holds
from build_samples import noise, parse
from helpers import on_release, reduce, report_in, repro_inputs, save
from in_memory import MemoryReference, MemoryRunner, chain, error, run_in_memory
from test_shrinking import needs, simplified
from test_slices import case_of, record


def with_functions(graph, *functions):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    text = "\n".join([graph, *(f"{header} {function}" for function in functions)])
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17, "local" : 1]> {text}')


def test_no_edit_makes_a_scale_zero():
    model = parse("g (int8[2] q) => (float[2] y) { y = DequantizeLinear(q, scale) }", scale=np.float32(0.03))
    best = simplified(case_of(model, q=np.int8([5, 7])), lambda _, outputs: np.abs(outputs["y"].load()).max() < 0.5)
    assert onnx.numpy_helper.to_array(best.model.graph.initializer[0]) > 0


@pytest.mark.parametrize(
    ("node", "smallest"),
    [("ConvTranspose<strides=[2], output_shape=[20]>(x, w)", 9), ("MaxPool<kernel_shape=[4], pads=[1,0]>(x)", 3)],
)
def test_an_input_that_the_attributes_do_not_allow_is_out_of_the_domain(node, smallest):
    model = parse(f"g (float[1,1,N] x) => (float[1,1,?] y) {{ y = {node} }}", w=noise(1, 1, 3))
    found = [violations(case_of(model, x=noise(1, 1, size))) for size in (smallest - 1, smallest)]
    assert found == [{"y"}, set()]


def test_an_edit_that_leads_to_a_bug_with_another_cure_is_undone():
    def behave(case, trial):
        is_plain = all(np.array_equal(feed.load(), np.ones(4)) for feed in case.runs[0].values())
        is_cured = ("ForOnes" if is_plain else "Real") in trial.target.disabled_optimizers
        return (
            error()
            if "Cosh" in case.operators and not is_cured and trial.target.optimization_level != "disable"
            else None
        )

    (fault,) = run_in_memory(chain("Neg", "Cosh"), MemoryRunner(behave, optimizers=("Real", "ForOnes"))).faults
    assert report_in()["diagnosis"]["optimizers"] == fault.workaround["disabled_optimizers"] == ["Real"]
    assert repro_inputs()["v1"].tolist() == [0, 0, 0, 0]


def test_an_expected_output_that_a_new_process_does_not_give_again_is_not_published():
    def leftover_memory_for_ones(case):
        is_plain = any(np.array_equal(feed.load(), np.ones(4)) for feed in case.runs[0].values())
        return {"Cosh": np.zeros_like} if is_plain else {}

    reference = MemoryReference(in_new_process=leftover_memory_for_ones)
    result = run_in_memory(chain("Neg", "Cosh"), MemoryRunner(wrong={"Cosh": np.sinh}), reference=reference)
    assert result.faults[0].operators == ["Cosh"] and repro_inputs()["v1"].tolist() != [1, 1, 1, 1]


def test_a_case_that_fails_only_in_a_used_process_is_kept_and_the_search_does_not_start_over():
    def behave(case, trial):
        needed = {"Cosh", "Atan"} if trial.fresh else {"Cosh"}
        return error() if needed <= set(case.operators) else None

    runner = MemoryRunner(behave)
    result = run_in_memory(chain(*["Sin"] * 5, "Atan", "Cosh", *["Sin"] * 200), runner, diagnose=False)
    assert result.faults[0].operators == ["Atan", "Cosh"]
    assert [node.op_type for node in onnx.load("out/unconfirmed/model.onnx").graph.node] == ["Cosh"]
    assert "in unconfirmed/, failed during the search but not in a new process: Cosh '/net/Cosh_6'" in result.summary
    first_confirmation = next(number for number, (case, _) in enumerate(runner.asked) if case.file)
    assert max(case.node_count for case, _ in runner.asked[first_confirmation:]) < 20


@given(st.integers(2, 70), st.data())
def test_going_back_finds_the_last_case_that_holds(length, data):
    last, asked = data.draw(st.integers(0, length - 2)), []
    assert last_that_holds(range(length), lambda item: asked.append(item) or item <= last) == last
    assert 0 not in asked and length - 1 not in asked and len(asked) <= 12


def test_the_first_wrong_tensor_is_hunted_though_it_becomes_a_nan():
    runner = MemoryRunner(wrong={"Cosh": lambda values: np.full_like(values, np.inf)})
    assert run_in_memory(chain("Neg", "Cosh", "Sin", "Neg"), runner).faults[0].operators == ["Cosh"]
    report = report_in()
    assert (report["original_failure"]["sort"], report["failure"]["sort"]) == ("nan", "values")
    assert report["mismatch"]["first_divergence"] == "v2"


WRONG_THEN_NAN = "flipped = Transpose(X)\n product = MatMul(flipped, vector)\n root = Sqrt(product)\n"
IN_BODIES = {
    "If": f"""Y = If(go) <then_branch = t () => (float[6] root) {{ {WRONG_THEN_NAN} }},
        else_branch = e () => (float[6] product) {{ product = Neg(start) }}>""",
    "Loop": f"""Y = Loop(trips, go, start) <body = b (int64 i, bool c, float[6] s) => (bool c, float[6] next) {{
        {WRONG_THEN_NAN} next = Add(root, s) }}>""",
}


@on_release("1.32.0")
@pytest.mark.parametrize("owner", IN_BODIES)
def test_the_first_wrong_tensor_inside_a_body(owner):
    text = f"g (float[4,6] X, bool go) => (float[6] Y) {{ {IN_BODIES[owner]} }}"
    model = parse(text, vector=np.float32([1, -1, 0, 0]), start=noise(6), trips=np.int64(2))
    values = np.float32([[9, 10, 11, 12, 13, 14], [4, 3, 5, 1, 2, 0], [1] * 6, [2] * 6])
    (fault,) = reduce(model, inputs={"X": values, "go": np.array(True)}, diagnose=False).faults
    report = report_in()
    assert (report["original_failure"]["sort"], report["failure"]["sort"]) == ("nan", "values")
    assert (fault.operators, report["mismatch"]["first_divergence"]) == (["Transpose", "MatMul"], "product")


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


@on_release("1.32.0")
def test_a_fault_in_a_function_in_a_branch_loses_both_and_keeps_its_names():
    model = with_functions(
        """g (bool go, int32[2,2] X) => (float[4] Y) <float s = {0.5}, int32 z = {0}, int64[1] t = {4}> {
            Y = If(go) <then_branch = a () => (float[4] p) { [unpack] p = local.Unpack(X, s, z, t) },
                else_branch = b () => (float[4] q) { q = Constant<value = float[4] {1, 2, 3, 4}>() }> }""",
        "Unpack (x, s, z, t) => (y) { [real] d = DequantizeLinear(x, s, z)\n [flat] r = Reshape(d, t)\n y = Sin(r) }",
    )
    result = reduce(model, diagnose=False)
    assert result.faults[0].operators == ["DequantizeLinear", "Reshape"]
    assert "Reshape 'flat' in the function 'Unpack', called by Unpack 'unpack'" in result.summary


NESTED = with_functions(
    """g (float[2] x, bool go) => (float[2] y) {
        [first] a = local.Outer<slope = 0.5>(x, go)\n [second] y = local.Outer(a, go) }""",
    """Outer <slope: float = 0.25> (p, go) => (q) { [inner] r, same = local.Inner<alpha: float = @slope>(p)
        q = If(go) <then_branch = t () => (float[2] v) { v = Add(r, same) },
            else_branch = e () => (float[2] v) { v = Neg(r) }> }""",
    "Inner <alpha> (p) => (q, r) { [leaky] q = LeakyRelu<alpha: float = @alpha>(p)\n r = Identity(p) }",
)


def test_inlined_functions_compute_the_same_and_each_call_is_told_apart():
    flat = flattened(NESTED)
    onnx.checker.check_model(flat.model, full_check=True)
    assert record(case_of(flat.model, x=np.float32([-4, 4]), go=np.array(True)))[0]["y"].load().tolist() == [-7.5, 16]
    assert [str(flat.place_of(node)) for node in flat.model.graph.node if node.op_type == "LeakyRelu"] == [
        f"LeakyRelu 'leaky' in the function 'Inner', called by Inner 'inner' in the function 'Outer', called by {call}"
        for call in ("Outer 'first'", "Outer 'second'")
    ]


@on_release("1.32.0", "1.24.4")
def test_all_finds_two_faults_in_one_function():
    model = with_functions(
        "g (float[4] X) => (float[4] Y) { Y = local.Both(X) }",
        """Both (X) => (Y) { low = Constant<value = double {0.25}>()\n high = Constant<value = double {1.5}>()
            one = Constant<value = float {1}>()\n four = Constant<value = float {4}>()
            wide = Cast<to=11>(X)\n positive = Relu(wide)\n bounded = Clip(positive, low, high)
            back = Cast<to=1>(bounded)\n bent = Tanh(back)\n same = Cast<to=1>(bent)
            inverse = Div(one, four)\n scaled = Mul(same, inverse)\n Y = Neg(scaled) }""",
    )
    faults = reduce(model, all=True, diagnose=False).faults
    assert sorted(fault.operators for fault in faults) == [["Cast", "Div", "Mul"], ["Relu", "Clip"]]


def in_branches(call, depth):
    for _ in range(depth):
        call = f"q = If(p) <then_branch = t () => (bool q) {{ {call} }}>"
    return call


@pytest.mark.parametrize(
    ("bodies", "complaint"),
    [
        ([in_branches("q = local.F1(p)", 13), in_branches("q = Not(p)", 12)], "subgraphs more than 24 deep"),
        (["q = local.F1(p)", "q = local.F0(p)"], "calls itself"),
        ([f"r = local.F{n + 1}(p)\n q = local.F{n + 1}(r)" for n in range(30)], "more than 2,000,000 nodes"),
        ([f"q = local.F{n + 1}(p)" for n in range(70)], "calls of functions more than 64 deep"),
    ],
    ids=range(4),
)
def test_the_limits_hold_through_functions(bodies, complaint):
    functions = [f"F{number} (p) => (q) {{ {body} }}" for number, body in enumerate(bodies)]
    with pytest.raises(BadInputError, match=complaint):
        load_model(save(with_functions("g (bool x) => (bool y) { y = local.F0(x) }", *functions)), Path())


def test_a_tensor_is_not_called_the_first_to_diverge_if_an_earlier_one_is_off_too():
    wrong = {"Sin": lambda values: np.sin(values) * np.float32(1.005), "Cosh": np.sinh}
    assert run_in_memory(chain("Sin", "Cosh"), MemoryRunner(wrong=wrong)).faults[0].operators == ["Cosh"]
    assert report_in()["mismatch"]["first_divergence"] is None


def test_a_failure_that_needs_its_function_keeps_its_names_and_can_be_anonymized():
    model = with_functions(
        "g (float[2] x) => (float[2] y) { [call] y = local.Secret(x) }",
        "Secret (p) => (q) { [narrow] c = Cast<to=7>(p)\n [mix] q = Add(p, c) }",
    )
    assert "Add 'mix' in the function 'Secret', called by Secret 'call'" in reduce(model, diagnose=False).summary
    assert reduce(model, anonymize=True, diagnose=False, overwrite=True).status == "reduced"
    assert "Secret" not in Path("out/issue.md").read_text("utf-8") + Path("out/repro/repro.json").read_text()
