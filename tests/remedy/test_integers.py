"""Sums of integers stay exact in float32, and a rewrite refuses where they would not."""

import numpy as np
import pytest

from build_samples import parse


def product_of(workshop, terms):
    model = parse(
        f"g (uint8[1,{terms}] X) => (int32[1,1] Y) {{ Y = MatMulInteger(X, W, , zero) }}",
        W=np.zeros((terms, 1), np.uint8),
        zero=np.uint8(255),
    )
    return workshop.rewritten("integer_sums_in_float32", workshop.case(model, X=np.full((1, terms), 255, np.uint8)))


@pytest.mark.parametrize(("terms", "products"), [(258, 1), (259, 2), (4111, 2), (4113, 4), (33025, 4)])
def test_the_largest_sum_of_each_length_is_exact(workshop, terms, products):
    after = product_of(workshop, terms)
    assert after.operators.count("MatMul") == products
    assert workshop.outputs(after)[0].item() == -255 * 255 * terms


def test_a_sum_that_float32_could_round_is_refused(workshop):
    assert product_of(workshop, 65537) is None
