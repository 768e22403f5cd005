"""With no inputs given, the tool finds some that the model accepts, and that reach all of it."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bisect_ort import BadInputError
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.failure.classify import classify
from bisect_ort.graph.case import Case
from bisect_ort.graph.coverage import bodies_in, with_counters
from bisect_ort.inputs.axes import evaluate
from bisect_ort.inputs.gather import gather_inputs
from bisect_ort.inputs.generate import Steering
from bisect_ort.trials.runner import Observation, Run
from build_samples import noise, parse
from helpers import SAMPLES, cli, reduce, report_in, save
from in_memory import MemoryRunner, subject_of, trials_for
from test_slices import case_of, record


class InProcessReference:
    """The real CPU provider, for speed without its sandbox."""

    def run(self, case, seconds, *, keep_outputs, fresh=False):
        try:
            return Run(Observation(), record(case))
        except Exception as error:
            return Run(Observation(classify(str(error), "run")), [])


def explored(model, *sources, **steering):
    """The inputs of each set by its description, and the coverage."""
    inputs = gather_inputs(model, sources, Steering(**steering), [].append)
    case = Case(model, inputs.runs, Path())
    explorer = Explorer(trials_for(MemoryRunner(), case, reference=InProcessReference()), subject_of(case, inputs))
    sets = list(explorer.usual())
    assert not any(each.rejection for each in sets)
    return {
        each.description: {name: feed.load() for name, feed in each.runs[0].items()} for each in sets
    }, explorer.coverage()


@pytest.mark.parametrize(
    ("declared", "nodes", "weights", "shape"),
    [
        ("N", "y = Reshape(x, w)", {"w": np.int64([3, 7])}, (21,)),
        ("b,t,d", "y = MatMul(x, w)", {"w": noise(40, 2)}, (1, 16, 40)),
        ("b,h,w,c", "t = Transpose<perm=[0,3,1,2]>(x)\n y = Conv(t, w)", {"w": noise(2, 5, 3, 3)}, (1, 64, 64, 5)),
        ("b,s", "u = Unsqueeze(x, a)\n y = Conv(u, w)", {"a": np.int64([1]), "w": noise(1, 1, 400)}, None),
        (
            "b,f,t",
            "c = Conv<strides=[2], pads=[1,1]>(x, w)\n y = Add(c, p)",
            {"w": noise(2, 80, 3), "p": noise(2, 150)},
            (1, 80, 300),
        ),
        ("b,3,h,w", "f = Flatten(x)\n y = Gemm(f, w)", {"w": noise(3 * 20 * 20, 2)}, (1, 3, 20, 20)),
    ],
    ids=["an error's numbers", "a weight", "through a transpose", "audio", "a strided position table", "two sides"],
)
def test_sizes_are_found(declared, nodes, weights, shape):
    model = parse(f"g (float[{declared}] x) => (float y) {{ {nodes} }}", **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    found = explored(model)[0]["generated inputs"]["x"].shape
    assert found == shape if shape else found[1] >= 400


def test_an_integer_divisor_is_not_zero():
    assert reduce(parse("g (int64[8] a, int64[8] b) => (int64[8] y) { y = Div(a, b) }"), tries=1).status == "passes"


def test_dimensions_can_be_expressions():
    sizes = {"past": 4, "s0": 6}
    texts = ("past + 1", "2*s0 - past", "floor(s0/4)", "past", "other / 2", "exit()", "s0 / 0", "(" * 999)
    assert [evaluate(text, sizes) for text in texts] == [5, 8, 1, None, None, None, None, None]


def decoder(mask="attention_mask", past="past_key_values_0", present="present_0"):
    """As torch exports one: no two dimensions share a name, and the mask covers the cache and the new tokens."""
    return parse(
        f"""g (int64[s1,s2] input_ids, int64[s3,s4] {mask}, float[s5,s6,3] {past})
            => (float[?,?,4] y, float[?,?,3] {present}) {{
            new = Gather(table, input_ids)\n {present} = Concat<axis=1>({past}, new)
            weights = Cast<to=1>({mask})\n column = Unsqueeze(weights, last)
            both = Concat<axis=2>({present}, column)\n y = Neg(both) }}""",
        table=noise(50, 3),
        last=np.int64([2]),
    )


@pytest.mark.parametrize("names", [(), ("arg1", "arg2", "cat_1")], ids=["usual names", "no telling names"])
def test_a_decoder_is_run_with_an_empty_cache_and_then_with_its_own(names):
    model = decoder(*names)
    mask, past = (value.name for value in model.graph.input[1:])
    sets, coverage = explored(model)
    first, step = sets["generated inputs"], sets["a second step on the cache of the first"]
    assert (first[past].shape, first[mask].shape) == ((1, 0, 3), (1, 16))
    assert (step["input_ids"].shape, step[mask].shape) == ((1, 1), (1, 17))
    np.testing.assert_array_equal(step[past], noise(50, 3)[first["input_ids"]])
    assert {len(value) for value in sets["a batch of two"].values()} == {2} and coverage.never_ran == []


def test_what_the_user_set_stays_as_it_is():
    sets, _ = explored(decoder(), {"input_ids": np.int64([[5, 6, 7]])}, dimensions={"s6": 2})
    ((description, feeds),) = sets.items()
    assert description == "your inputs and generated ones"
    assert (feeds["input_ids"].tolist(), feeds["attention_mask"].shape) == ([[5, 6, 7]], (1, 5))


def branching(inputs, condition, **weights):
    return parse(
        f"""g ({inputs}) => (float[?] y) {{ {condition}
            y = If(go) <then_branch = t () => (float[?] a) {{ b = Sin(x)\n a = Neg(b) }},
                else_branch = e () => (float[?] c) {{ c = Cos(x) }}> }}""",
        **weights,
    )


@pytest.mark.parametrize(
    "model",
    [
        branching("float[4] x, bool flag", "go = Identity(flag)"),
        branching("float[4] x, int64 mode", "go = Equal(mode, seven)", seven=np.int64(7)),
        branching("float[4] x", "top = ReduceMax<keepdims=0>(x)\n go = Greater(top, high)", high=np.float32(50)),
        branching("float[N] x", "n = Size(x)\n go = Greater(n, many)", many=np.int64(100)),
    ],
    ids=["a flag", "a mode", "the values", "a size"],
)
def test_both_branches_are_run(model):
    sets, coverage = explored(model)
    assert len(sets) == 2 and coverage.never_ran == []


def test_the_counters_count_through_nested_loops_and_scans():
    text = """g (float[3,2] rows, int64 trips) => (float[2] y) {
        y, z = Scan<num_scan_inputs=1, body = s (float[2] state, float[2] row) => (float[2] sum, float[2] each) {
            sum = Loop(trips, "", state) <body = l (int64 i, bool c, float[2] v) => (bool c, float[2] w) {
                late = Greater(i, zero)
                w = If(late) <then_branch = t () => (float[2] p) { p = Add(v, row) },
                    else_branch = e () => (float[2] q) { q = Neg(v) }> }>
            each = Neg(row) }>(start, rows) }"""
    model = parse(text, start=noise(2), zero=np.int64(0))
    assert [body.attribute for body in bodies_in(model)] == ["body", "body", "then_branch", "else_branch"]
    for trips, counts in ((4, [3, 12, 9, 3]), (0, [3, 0, 0, 0])):
        (outputs,) = record(case_of(with_counters(model), rows=noise(3, 2), trips=np.array(trips)))
        assert [feed.load().tolist() for feed in outputs.values()] == [counts]


def test_a_pass_on_the_users_inputs_says_what_never_ran():
    save(branching("float[4] x, bool flag", "go = Identity(flag)"))
    np.savez("model.npz", x=noise(4), flag=np.array(False))
    done = cli("check", "model.onnx", "--ep", "cpu", "--junit", "junit.xml", "--out", "out")
    said = "Tried your inputs. 2 nodes never ran: the then_branch of If '/net/If_1'."
    assert (
        done.returncode == 0
        and said in done.stdout
        and said in ElementTree.parse("junit.xml").find(".//system-out").text
    )
    coverage = report_in("out/" + json.loads(Path("out/summary.json").read_text())["models"][0]["folder"])["coverage"]
    assert coverage["inputs"] == [{"description": "your inputs", "shapes": [{"x": [4], "flag": []}]}]
    assert [(body["body"], body["nodes"]) for body in coverage["never_ran"]] == [("then_branch", 2)]


@pytest.mark.parametrize("every_fault", [False, True])
def test_a_real_fault_in_the_other_branch_is_found_and_its_workaround_verified_there(every_fault):
    text = """g (bool use_cache, float[4,6] x) => (float[6] y) { y = If(use_cache) <
        then_branch = t () => (float[6] p) { f = Transpose(x)\n p = MatMul(f, v) },
        else_branch = e () => (float[6] q) { q = Neg(start) }> }"""
    result = reduce(parse(text, v=noise(4), start=noise(6)), all=every_fault)
    (fault,) = result.faults
    assert fault.operators == ["Transpose", "MatMul"] and "another branch (use_cache = True)" in result.summary
    assert fault.workaround["disabled_optimizers"] == ["MatmulTransposeFusion"]


def test_if_no_size_works_there_is_no_bug_report_but_advice():
    text = """g (float[2] other, float[1,N] x) => (float y) {
        n = Size(x)\n k = Mod(n, m)\n j = Sub(k, r)\n i = Mul(j, m)\n y = Gather(other, i) }"""
    model = parse(text, m=np.int64(1009), r=np.int64(777))
    with pytest.raises(BadInputError, match=r"axis 1 \(N\) of 'x'.*--shape x=1,SIZE"):
        reduce(model, tries=1)
    assert not Path("out").exists() and reduce(model, shapes={"x": (1, 777)}, tries=1).status == "passes"


@pytest.mark.slow
def test_a_baseline_says_when_the_reference_fails_on_the_generated_inputs_too():
    flags = ("--ep", "cpu", "--no-diagnose", "--baseline", "known.json", "--update-baseline")
    done = cli("check", SAMPLES / "skip_layer_norm_rank.onnx", *flags)
    said = "on generated inputs that the reference fails on too"
    assert said in done.stdout and said in json.loads(Path("known.json").read_text())["failures"][0]["note"]
