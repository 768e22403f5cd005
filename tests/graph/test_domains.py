import pytest

from bisect_ort.graph.domains import violations
from build_samples import noise, parse
from in_process import case_of


@pytest.mark.parametrize(
    ("node", "smallest"),
    [("ConvTranspose<strides=[2], output_shape=[20]>(x, w)", 9), ("MaxPool<kernel_shape=[4], pads=[1,0]>(x)", 3)],
)
def test_an_input_that_the_attributes_do_not_allow_is_out_of_the_domain(node, smallest):
    model = parse(f"g (float[1,1,N] x) => (float[1,1,?] y) {{ y = {node} }}", w=noise(1, 1, 3))
    found = [violations(case_of(model, x=noise(1, 1, size))) for size in (smallest - 1, smallest)]
    assert found == [{"y"}, set()]
