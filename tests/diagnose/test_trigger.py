"""The trigger says what about the nodes makes them fail, and the twin shows it."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import in_process
from bisect_ort.diagnose.combining import as_one_variation, several_changes
from bisect_ort.diagnose.form_variations import with_further_inputs
from bisect_ort.diagnose.operand_variations import with_other_optional_values, without_inner_empties
from bisect_ort.diagnose.size_rules import size_rule
from bisect_ort.diagnose.trigger import SIMPLIFYING_KINDS
from bisect_ort.graph.data import data_tensors
from bisect_ort.trials.verdict import Verdict
from build_samples import noise, parse
from in_memory import MemoryRunner, error, run_in_memory


@pytest.mark.parametrize(
    ("values", "is_faulty", "text"),
    [
        (
            noise(3000),
            lambda x: x.size > 2048,
            "Atan fails with a size of 2,049 along axis 0 of 'x', and passes with 2,048.",
        ),
        (noise(2, 2, 2, 2, 2, 2), lambda x: x.ndim >= 5, "Atan fails at rank 6, and passes at rank 4."),
        (noise(0, 3), lambda x: not x.size, "Atan fails with an empty tensor"),
        (
            np.float32([900, 1]),
            lambda x: x.max() > 88,
            "Atan fails on values as large as 900, and passes on values below 1.",
        ),
        (np.float32([-900, 1]), lambda x: x.min() < -88, "Atan fails on values as low as -900, and passes on values"),
        (
            np.float32([np.inf]),
            lambda x: np.isinf(x).any(),
            "Atan fails on NaN or infinity, and passes on finite values.",
        ),
    ],
    ids=["size", "rank", "empty", "large", "low", "infinite"],
)
def test_each_aspect_is_found(values, is_faulty, text):
    def behave(case, trial):
        fed = [feed.load() for feed in case.runs[-1].values()]
        return error() if "Atan" in case.operators and any(map(is_faulty, fed)) else None

    shape = ",".join(map(str, values.shape))
    model = parse(f"g (float[{shape}] x) => (float[{shape}] z) {{ y = Atan(x)\n z = Neg(y) }}")
    (fault,) = run_in_memory(model, MemoryRunner(behave), values=values).faults
    assert [each[: len(text)] for each in fault.trigger] == [text]


def test_a_further_zero_point_has_the_type_of_its_own_integers_and_the_shape_of_their_scale():
    model = parse(
        "g (uint8[1,2] x) => (float[1,3] y) { y = com.microsoft.MatMulIntegerToFloat(x, w, s, scales) }",
        w=np.ones((2, 3), np.int8),
        s=np.float32(1),
        scales=np.ones(3, np.float32),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    variations = with_further_inputs(in_process.case_of(model, x=np.ones((1, 2), np.uint8)))
    added = [data_tensors(each.case) for each in variations if each.failing.endswith(("4", "5"))]
    zeros = [(each.dtype, each.shape) for tensors in added for each in tensors if each.name.startswith("input_")]
    assert zeros == [(np.uint8, ()), (np.int8, (3,))]


def test_a_fault_that_nothing_changes_has_no_trigger_and_no_twin():
    model = parse("g (float[4] x) => (float[4] y) { y = Atan(x) }")
    (fault,) = run_in_memory(
        model, MemoryRunner(lambda case, trial: error() if "Atan" in case.operators else None)
    ).faults
    assert fault.trigger == []
    assert not Path("out/twin").exists()


def test_a_repro_that_shrinks_into_a_second_fault_is_made_again_with_the_trigger_of_the_first():
    def behave(case, trial):
        fed = case.runs[-1]["x"].load()
        has_second_fault = fed.size < 16  # no variation of a tiny tensor gets out of it
        return error() if "Atan" in case.operators and (np.isinf(fed).any() or has_second_fault) else None

    model, values = parse("g (float[999] x) => (float[999] y) { y = Atan(x) }"), noise(999)
    values[5] = np.inf
    (fault,) = run_in_memory(model, MemoryRunner(behave), values=values).faults
    assert fault.trigger == ["Atan fails on NaN or infinity, and passes on finite values."]
    written = onnx.numpy_helper.to_array(onnx.load_tensor(fault.repro / "test_data_set_0/input_0.pb"))
    assert np.isinf(written).any()
    assert 16 <= written.size <= 64


def test_a_size_is_no_trigger_if_cropping_has_only_cut_off_the_harmful_value():
    values = np.zeros((1, 16), np.float32)
    values[0, 12] = np.inf
    case = in_process.case_of(parse("g (float[1,16] x) => (float[1,16] y) { y = Atan(x) }"), x=values)

    def judge(varied):
        return Verdict.SAME if np.isinf(varied.runs[0]["x"].load()).any() else Verdict.PASS

    assert size_rule(judge, case) is None


def test_the_log_has_each_experiment_variation_and_condition(caplog):
    caplog.set_level("INFO", "bisect_ort")
    model = parse("g (float[2] x) => (float[2] y) { y = Atan(x) }")
    trigger_of(model, lambda case, fed: "Atan" in case.operators and np.isinf(fed[0]).any(), np.float32([np.inf, 1]))
    assert {
        "Experiment, optimization level disable: fails the same way.",
        'Variation from "on NaN or infinity" to "on finite values": passes.',
        "Trigger: Atan fails on NaN or infinity, and passes on finite values.",
    } <= set(caplog.messages)


def trigger_of(model, is_faulty, values):
    def behave(case, trial):
        return error() if is_faulty(case, [feed.load() for feed in case.runs[-1].values()]) else None

    return run_in_memory(model, MemoryRunner(behave), values=values).faults[0].trigger


@pytest.mark.parametrize(
    ("size", "is_faulty", "rule"),
    [
        (129, lambda size: size > 100 and size % 4, "only the multiples of 4 pass"),
        (7, lambda size: size > 4 and size % 4, "only the multiples of 4 pass"),
        (129, lambda size: size > 100 and size % 3 == 0, "That is no bound"),
    ],
)
def test_a_size_is_not_called_a_bound_if_larger_ones_pass(size, is_faulty, rule):
    model = parse(f"g (float[{size}] x) => (float[{size}] y) {{ y = Atan(x) }}")
    (text,) = trigger_of(model, lambda case, fed: "Atan" in case.operators and is_faulty(fed[0].size), noise(size))
    assert rule in text


def test_an_operand_that_is_broadcast():
    def is_faulty(case, fed):
        shapes = {tensor.shape for tensor in data_tensors(case)}
        return "Add" in case.operators and {len(shape) for shape in shapes} == {2} and len(shapes) > 1

    model = parse("g (float[4,3] x) => (float[4,3] y) { y = Add(x, row) }", row=noise(1, 3))
    assert any("broadcast from" in text for text in trigger_of(model, is_faulty, noise(4, 3)))


def variations_of(kind, model, **feeds):
    return [(each.aspect, each.case) for each in kind(in_process.case_of(model, **feeds))]


def test_an_optional_output_is_left_out():
    text = "g (float[1,1,4] x) => (float[1,1,2] y) { y, at = MaxPool<kernel_shape=[2], strides=[2]>(x) }"
    ((aspect, case),) = variations_of(with_other_optional_values, parse(text), x=noise(1, 1, 4))
    assert (aspect, list(case.model.graph.node[0].output)) == ("optional", ["y"])


def test_another_output_stands_in_for_the_only_one_that_is_read():
    text = "g (float[1,1,4] x) => (int64[1,1,2] at) { y, at = MaxPool<kernel_shape=[2], strides=[2]>(x) }"
    ((_, case),) = variations_of(with_other_optional_values, parse(text), x=noise(1, 1, 4))
    assert in_process.record(case)[0]["y"].shape == (1, 1, 2)


def test_a_required_input_is_not_left_out():
    model = parse("g (float[4] x) => (float[4] y) { y = Add(x, x) }")
    assert variations_of(with_other_optional_values, model, x=noise(4)) == []


def test_a_tensor_that_is_empty_because_of_values_gets_elements():
    text = "g (float[4] x) => (int64[1,?] y) { over = Greater(x, five)\n y = NonZero(over) }"
    kind = partial(without_inner_empties, record=in_process.record)
    ((aspect, case),) = variations_of(kind, parse(text, five=np.float32(5)), x=noise(4))
    assert (aspect, in_process.record(case)[0]["y"].shape) == ("size", (1, 4))


def test_a_further_kind_is_tried_if_the_usual_ones_find_nothing():
    def is_faulty(case, fed):
        return {"Atan", "Neg"} <= set(case.operators) and all(value.name != "y" for value in case.model.graph.output)

    model = parse("g (float[4] x) => (float[4] z) { y = Atan(x)\n z = Neg(y) }")
    assert trigger_of(model, is_faulty, noise(4)) == [
        "Atan + Neg fails when 'y' can be fused away, and passes when it is an output."
    ]


def test_two_reasons_to_fail_are_both_named_and_no_other_change():
    def is_faulty(case, fed):
        return "Atan" in case.operators and (fed[0].ndim > 4 or np.isinf(fed[0]).any())

    model = parse("g (float16[1,1,1,1,1] x) => (float16[1,1,1,1,1] y) { y = Atan(x) }")
    case = in_process.case_of(model, x=np.full([1] * 5, np.inf, np.float16))

    def judge(varied):
        return Verdict.SAME if is_faulty(varied, [varied.runs[0]["x"].load()]) else Verdict.PASS

    found = as_one_variation(several_changes(judge, case, SIMPLIFYING_KINDS))
    assert (found.aspect, found.failing) == ("rank", "at rank 5 and on NaN or infinity")
    assert judge(found.case) is Verdict.PASS
    assert found.case.runs[0]["x"].dtype == np.float16
