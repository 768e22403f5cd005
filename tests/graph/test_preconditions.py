import numpy as np
import pytest

from bisect_ort.graph.preconditions import violations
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


@pytest.mark.parametrize(("channels", "found"), [(3, set()), (4, {"y"})])
def test_a_quantized_convolution_needs_a_bias_for_each_channel(channels, found):
    text = "g (uint8[1,1,2] x, uint8[N,1,1] w) => (uint8[1,?,2] y) { y = QLinearConv(x, s, z, w, s, z, s, z, bias) }"
    model = parse(text, s=np.float32(1), z=np.uint8(0), bias=np.int32([1, 2, 3]))
    assert violations(case_of(model, x=np.ones((1, 1, 2), np.uint8), w=np.ones((channels, 1, 1), np.uint8))) == found


@pytest.mark.parametrize(("inverse", "parts", "found"), [(1, 2, set()), (1, 1, {"y"}), (0, 1, set())])
def test_a_one_sided_inverse_transform_needs_complex_numbers(inverse, parts, found):
    model = parse(f"g (float[1,3,N] x) => (float[1,?,?] y) {{ y = DFT<inverse={inverse}, onesided=1>(x) }}")
    assert violations(case_of(model, x=noise(1, 3, parts))) == found


@pytest.mark.parametrize(
    ("mask", "found"),
    [
        *((fitting, set()) for fitting in [(3, 5), (1, 3, 5), (2, 3, 5), (1, 2, 3, 5)]),
        *((unfitting, {"y"}) for unfitting in [(2, 5), (1, 5), (2, 1, 5), (3, 3, 5), (2, 2, 3, 5)]),
    ],
)
def test_the_mask_of_an_attention_must_fit_its_heads_and_queries(mask, found):
    text = f"""g (float[1,2,3,4] q, float[1,2,5,4] k, float{list(mask)} m) => (float[1,2,3,4] y) {{
        y = Attention(q, k, k, m) }}"""
    case = case_of(parse(text, 23), q=noise(1, 2, 3, 4), k=noise(1, 2, 5, 4), m=noise(*mask))
    assert violations(case) == found


@pytest.mark.parametrize(("width", "found"), [(1, set()), (2, {"y"})])
def test_the_input_of_a_recurrent_node_must_be_as_wide_as_its_weights(width, found):
    text = "g (float[2,3,N] x) => (float[2,1,3,4] y) { y = RNN<hidden_size=4>(x, w, r) }"
    assert violations(case_of(parse(text, w=noise(1, 4, 1), r=noise(1, 4, 4)), x=noise(2, 3, width))) == found


@pytest.mark.parametrize(
    ("columns", "bias", "scales", "found"),
    [(12, 12, 12, set()), (12, 12, 1, set()), (12, 12, 11, {"y"}), (12, 13, 1, {"y"}), (3, 3, 1, {"y"})],
)
def test_a_quantized_attention_needs_a_bias_and_a_scale_for_each_column_and_columns_for_each_head(
    columns, bias, scales, found
):
    model = parse(
        "g (uint8[1,3,4] x) => (float[1,3,?] y) { y = com.microsoft.QAttention<num_heads=2>(x, w, bias, s, scales) }",
        w=np.ones((4, columns), np.uint8),
        bias=np.ones(bias, np.float32),
        s=np.float32(1),
        scales=np.ones(scales, np.float32),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    assert violations(case_of(model, x=np.ones((1, 3, 4), np.uint8))) == found


@pytest.mark.parametrize(("width", "found"), [(8, set()), (4, {"y"})])
def test_the_heads_of_queries_and_keys_must_have_one_size(width, found):
    text = """g (float[1,1,16] q, float[1,4,N] k) => (float[1,1,?] y) {
        y = Attention<q_num_heads=8, kv_num_heads=4>(q, k, k) }"""
    assert violations(case_of(parse(text, 23), q=noise(1, 1, 16), k=noise(1, 4, width))) == found


@pytest.mark.parametrize(("onesided", "parts", "found"), [(1, 1, set()), (1, 2, {"y"}), (0, 2, set())])
def test_a_one_sided_short_time_transform_needs_a_real_signal(onesided, parts, found):
    text = f"g (float[1,8,N] x) => (float[1,?,?,2] y) {{ y = STFT<onesided={onesided}>(x, step, window) }}"
    assert violations(case_of(parse(text, step=np.int64(2), window=noise(4)), x=noise(1, 8, parts))) == found
