import numpy as np
import pytest

from bisect_ort.inputs.nearby import resized


@pytest.mark.parametrize("row", [np.float32([1, 2, 3, 4]), np.float16([1, 2, 3, 4]), np.int64([5, 9, 2, 7])], ids=str)
def test_new_rows_differ_and_stay_in_range(row):
    grown = resized(row[None], 0, 3)
    assert (grown.dtype, grown[0].tolist()) == (row.dtype, row.tolist())
    assert len(np.unique(grown, axis=0)) == 3
    assert 0 < grown.min() <= grown.max() <= row.max()


def test_a_mask_is_only_repeated():
    assert resized(np.int64([[1, 1, 0]]), 0, 2).tolist() == [[1, 1, 0]] * 2
