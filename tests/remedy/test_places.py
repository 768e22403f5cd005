from helpers import report_in
from in_memory import MemoryRunner, blaming, chain, run_in_memory


def test_a_place_with_the_pattern_that_passes_is_no_place():
    result = run_in_memory(chain(*["Cosh", "Sin"] * 4), MemoryRunner(blaming("v1", "v5", "v7")), all=True)
    assert len(result.faults) == 1
    assert [place["output"] for place in report_in()["places"]] == ["v1", "v5", "v7"]
