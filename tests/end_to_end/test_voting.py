"""Real faults of the evaluators: whichever side is wrong, the right one is neither blamed nor "fixed"."""

import sys

import pytest

from build_samples import noise, parse
from helpers import on_release, reduce, report_in

pytestmark = pytest.mark.slow

CLIPPED_GRU = parse(
    "g (float[5,2,4] x) => (float[5,1,2,4] y) { y = GRU<hidden_size=4, clip=0.5>(x, w, r) }",
    w=noise(1, 12, 4, seed=1),
    r=noise(1, 12, 4, seed=2),
)
COUNTED_POOL = parse("""g (float[1,2,6,6] x) => (float[1,2,4,4] y) {
    y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x) }""")


@on_release("1.32.0")
@pytest.mark.parametrize(("model", "voter"), [(CLIPPED_GRU, "attribute clip"), (COUNTED_POOL, "pad_for_ceil_mode")])
def test_a_fault_of_onnx_reference_is_not_blamed_on_the_cpu_provider(model, voter):
    result = reduce(model, reference="onnx", fix=True)
    diagnosis = report_in()["diagnosis"]
    assert (diagnosis["blame"], result.fixed) == ("reference", None)
    assert voter in diagnosis["sentence"]
    assert diagnosis["report_to"].startswith("ONNX,")


@pytest.mark.extended
@on_release("1.32.0")
def test_a_reference_with_a_fault_that_a_later_release_has_mended_loses(environment_with):
    result = reduce(COUNTED_POOL, reference_python=environment_with("onnxruntime", "1.24.4"), fix=True)
    assert (report_in()["diagnosis"]["blame"], result.fixed) == ("reference", None)


@pytest.mark.extended
@on_release("1.32.0")
def test_a_reference_that_is_right_stands_though_onnx_reference_shares_the_fault(environment_with):
    python = environment_with("onnxruntime", "1.24.4")
    result = reduce(COUNTED_POOL, python=python, reference_python=sys.executable, fix=True)
    assert (report_in()["diagnosis"]["blame"], bool(result.fixed)) == ("kernel", True)
