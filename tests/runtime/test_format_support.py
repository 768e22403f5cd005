import pytest

from bisect_ort.runtime.format_support import release_that_loads


@pytest.mark.parametrize(
    ("opset", "ir_version", "current", "expected"),
    [
        (22, 10, "1.17.3", "The first release that loads it is 1.21."),
        (17, 11, "1.20.1", "The first release that loads it is 1.23."),
        (17, 8, "1.24.4", None),
        (99, 10, "1.24.4", None),
    ],
)
def test_only_a_later_release_that_is_known_to_load_a_model_is_named(opset, ir_version, current, expected):
    assert release_that_loads(opset, ir_version, current) == expected
