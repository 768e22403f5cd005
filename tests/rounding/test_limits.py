"""The proof and the judge of a provider's results share one rule, and the proof's limits are the stricter ones."""

import ml_dtypes
import numpy as np
import pytest

from bisect_ort.failure.precision import BY_NAME
from bisect_ort.rounding.limits import epsilon_of, errors_between, limits_for_a_proof, limits_for_kernels


@pytest.mark.parametrize("terms", [1, 10**6])
@pytest.mark.parametrize("dtype", [*map(np.dtype, [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])], ids=str)
def test_a_proof_allows_less_than_a_provider_gets(dtype, terms):
    proof = limits_for_a_proof(dtype, epsilon_of(dtype), terms, is_approximated=False, extra=0)
    assert 0 < proof.relative < limits_for_kernels(BY_NAME[dtype.name], 1).relative / 4


def test_equal_infinities_and_two_nans_have_no_error_and_a_lone_one_an_infinite_error():
    got, want = np.float32([np.nan, np.inf, np.nan, np.inf, 1.5]), np.float32([np.nan, np.inf, 1, -np.inf, 1])
    assert errors_between(got, want).tolist() == [0, 0, np.inf, np.inf, 0.5]
