"""What is no kernel's fault, and what is no pass. The CPU provider plays a target whose nodes are edited."""

import numpy as np
import pytest
from onnx import helper

from bisect_ort.graph.edits import constant_node
from bisect_ort.graph.walk import copy_of, graphs_in, replace_items
from build_samples import noise, parse
from helpers import report_in
from in_memory import MemoryReference, MemoryRunner, chain, run_in_memory
from in_process import case_of
from planting import InProcess, Optimizing, verdict_on


def editing(op_type, *steps):
    """Puts these operators, each with a constant, before the first input of every node of that type."""

    def edit(case):
        model = case.draft()
        for graph in reversed(list(graphs_in(model.graph))):
            nodes = []
            for node in map(copy_of, graph.node):
                for number, (step, constant) in enumerate(steps if node.op_type == op_type else ()):
                    name = f"{node.output[0]}/{number}"
                    nodes.append(constant_node(f"{name}/constant", np.array(constant, np.float32)))
                    nodes.append(helper.make_node(step, [node.input[0], f"{name}/constant"], [name]))
                    node.input[0] = name
                nodes.append(node)
            replace_items(graph.node, nodes)
        return case.with_model(model)

    return edit


SATURATING_CAST = editing("Cast", ("Max", 0), ("Min", 255))
BUCKETS = """g (float[8] x) => (uint8[8] y, float[8] z) {{ scaled = Mul(x, gain)\n bucket = Cast<to=2>(scaled)
    is_small = Less(x, limit)\n y = Where(is_small, zero, bucket)\n z = {}(x) }}"""


def buckets(limit, other="Sin"):
    model = parse(BUCKETS.format(other), gain=np.float32(50), limit=np.float32(limit), zero=np.uint8(0))
    return model, np.linspace(-3, 4, 8, dtype=np.float32)


def test_a_cast_out_of_range_that_is_discarded_is_no_fault():
    model, x = buckets(limit=0)

    def drifting(case):  # so that the parts are checked
        return editing("Sin", ("Add", 3e-4))(SATURATING_CAST(case))

    assert verdict_on(case_of(model, x=x), drifting) == "passes"


def test_a_discarded_cast_hides_no_fault():
    model, x = buckets(limit=0, other="Exp")
    runner = Optimizing(edit=lambda case: editing("Exp", ("Add", 0.1))(SATURATING_CAST(case)))
    result = run_in_memory(model, runner, values=x, reference=InProcess(), diagnose=False)
    assert result.faults[0].operators == ["Exp"]


def test_a_cast_out_of_range_that_reaches_an_output_is_the_models_fault():
    model, x = buckets(limit=-9)
    (fault,) = run_in_memory(model, Optimizing(edit=SATURATING_CAST), values=x, reference=InProcess()).faults
    assert (fault.operators, report_in()["diagnosis"]["blame"]) == (["Cast"], "model")
    assert "Clip the values before the Cast" in fault.cause


@pytest.mark.parametrize(("last", "verdict"), [("Mul", "fault"), ("Add", "passes")])
def test_a_function_that_loses_small_values_fails_only_if_an_output_needs_them(last, verdict):
    text = f"g (float[8] x) => (float[8] y, float[8] z) {{ small = Tanh(x)\n y = {last}(small, big)\n z = Sin(big) }}"

    def edit(case):  # the Sin drifts, so that the parts are checked
        return editing("Sin", ("Add", 4e-4))(editing("Tanh", ("Mul", 0))(case))

    model = parse(text, big=np.full(8, 1, np.float32))
    assert verdict_on(case_of(model, x=noise(8) / 1e6), edit) == verdict


def test_a_quotient_of_rounding_noise_is_no_fault_and_is_called_unstable():
    """The target is one rounding off, which leaves a divisor that is a thousand times smaller than the reference's."""
    text = """g (float[4] x) => (float[4] y) { a = Add(x, x)\n noise = Sub(a, twice)
        rest = Add(noise, tiny)\n y = Div(x, rest) }"""
    x = np.float32([0.5, 0.6, 0.7, 0.8])
    model = parse(text, twice=2 * x, tiny=np.full(4, 1.001 * 2**-23, np.float32))
    runner = Optimizing(edit=editing("Sub", ("Sub", 2**-23)))
    result = run_in_memory(model, runner, values=x, reference=InProcess())
    assert (result.status, report_in()["mismatch"]["is_unstable"]) == ("drift", True)
    assert "neither result can be vouched for" in result.summary
    assert "agrees" not in result.summary


def test_an_overflow_between_two_right_nodes_is_a_failure():
    text = "g (float16[4] x) => (float16[4] y) { square = Mul(x, x)\n y = Mul(square, small) }"
    model, x = parse(text, small=np.float16(0.01)), np.float16([300, 1, 2, 3])
    result = run_in_memory(model, MemoryRunner(), values=x, reference=InProcess(), diagnose=False)
    assert result.faults[0].operators == ["Mul", "Mul"]


def test_an_allowance_that_cannot_be_measured_is_no_pass_and_no_bug_report():
    runner = MemoryRunner(wrong={"Cosh": lambda x: np.cosh(x) * np.float32(1.05)})
    result = run_in_memory(chain("Neg", "Cosh"), runner, reference=MemoryReference(lacks=("RandomUniformLike",)))
    assert (result.status, result.faults) == ("inconclusive", [])
    assert [each["work"] for each in report_in()["unfinished"]] == ["allowance"]


@pytest.mark.slow
@pytest.mark.parametrize(("growth", "verdict"), [(1.0, "passes"), (1.03, "inconclusive")])
def test_iterations_that_were_not_tried_block_a_pass_if_a_fault_could_hide_there(growth, verdict):
    text = """g (float[4] x) => (float[4] y) { y = Loop(trips, go, x) <body = b (int64 i, bool c, float[4] s)
        => (bool more, float[4] next) { more = Identity(c)\n shifted = Sub(s, x)\n grown = Mul(shifted, growth)
        next = Add(grown, x) }> }"""
    model = parse(text, trips=np.int64(250), go=np.array(True), growth=np.float32(growth))
    assert verdict_on(case_of(model, x=1 + np.abs(noise(4))), editing("Add", ("Add", 2e-6))) == verdict
