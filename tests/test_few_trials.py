"""What a search costs, counted in trials. Times are measured by the benchmarks."""

import numpy as np
import pytest

from build_samples import noise, parse
from helpers import RELU_CLIP, on_release, reduce, relu_clip_nodes, report_in
from in_memory import MemoryRunner, chain, error, run_in_memory

LONG = 2500


def blaming(*names):
    """Each of these nodes fails, and the first that runs is named."""

    def behave(case, trial):
        failing = [node.output[0] for node in case.model.graph.node if node.output[0] in names]
        return error(f"while running Cosh node. Name:'{failing[0]}' Status Message: no luck") if failing else None

    return behave


def sizes_asked(runner):
    return [case.node_count for case, _ in runner.asked]


def test_a_named_node_is_tried_before_any_further_large_trial():
    runner = MemoryRunner(blaming("v201"))
    result = run_in_memory(chain(*["Neg"] * 200, "Cosh", *["Neg"] * 100), runner, diagnose=False)
    assert result.faults[0].operators == ["Cosh"] and report_in()["repro"]["is_tied"]
    assert [size for size in sizes_asked(runner) if size > 1] == [301]
    assert {name: 1 for name, phase in report_in()["phases"].items() if phase["large_trials"]} == {"reproduce": 1}


def test_a_neighbour_that_fails_alike_does_not_take_the_named_nodes_place():
    def behave(case, trial):
        outputs = {node.output[0] for node in case.model.graph.node}
        return blaming("v51" if {"v1", "v51"} <= outputs else "v53")(case, trial)

    run_in_memory(chain("Sin", *["Neg"] * 49, "Cosh", "Neg", "Cosh"), MemoryRunner(behave), diagnose=False)
    assert [node["output"] for node in report_in()["repro"]["nodes"]] == ["v1", "v51"]


def test_a_long_model_that_drifts_is_cleared_in_few_trials():
    runner = MemoryRunner(wrong={"Cosh": lambda values: np.cosh(values) * np.float32(1.002)})
    assert run_in_memory(chain("Cosh", *["Neg"] * LONG), runner).status == "drift"
    assert runner.runs <= 60


def test_a_fault_behind_the_drift_of_a_long_model_is_found_in_its_pack():
    wrong = {"Cosh": lambda values: np.cosh(values) * np.float32(1.002), "Atan": np.sin}
    result = run_in_memory(chain("Cosh", *["Neg"] * LONG, "Atan", "Neg"), MemoryRunner(wrong=wrong), diagnose=False)
    assert result.faults[0].operators == ["Atan"]


@pytest.mark.slow
def test_many_slices_that_only_magnify_rounding_share_their_trials():
    steps = "\n".join(f"a{n} = Mul(X, one)\n f{n} = Floor(a{n})\n s{n + 1} = Add(s{n}, f{n})" for n in range(60))
    model = parse(f"g (float[4] X) => (float[4] s60) {{ s0 = Neg(X)\n {steps} }}", one=np.float32(1))
    runner = MemoryRunner(wrong={"Mul": lambda a, b: np.nextafter(a * b, np.float32(0))})
    assert run_in_memory(model, runner, values=np.float32([1, 2, 3, 4])).status == "drift"
    assert runner.runs < 150


@on_release("1.32.0", "1.24.4")
@pytest.mark.slow
@pytest.mark.parametrize("job", ["all", "fix"])
def test_fifty_places_of_one_fault_are_found_from_the_first(job):
    nodes = "".join(f"{relu_clip_nodes(f'v{n}', f'r{n}')} v{n + 1} = Sin(r{n})\n" for n in range(50))
    result = reduce(
        parse(f"g (float[4] v0) => (float[4] v50) {{ {nodes} }}", **RELU_CLIP), inputs={"v0": noise(4)}, **{job: True}
    )
    assert len(result.faults) == 1 and result.trials <= 150
    assert len(report_in()["places"] if job == "all" else report_in()["fix"]["changes"][0]["nodes"]) == 50


def test_a_place_with_the_pattern_that_passes_is_no_place():
    result = run_in_memory(chain(*["Cosh", "Sin"] * 4), MemoryRunner(blaming("v1", "v5", "v7")), all=True)
    assert len(result.faults) == 1 and [place["output"] for place in report_in()["places"]] == ["v1", "v5", "v7"]
