from helpers import report_in
from in_memory import EIGHT_NODES, MemoryRunner, blaming, chain, error, failing_on, first_fault, locate, run_in_memory


def sizes_asked(runner):
    return [case.node_count for case, _ in runner.asked]


def test_a_named_node_is_tried_before_any_further_large_trial():
    runner = MemoryRunner(blaming("v201"))
    result = run_in_memory(chain(*["Neg"] * 200, "Cosh", *["Neg"] * 100), runner, diagnose=False)
    assert result.faults[0].operators == ["Cosh"]
    assert report_in()["repro"]["is_tied"]
    assert [size for size in sizes_asked(runner) if size > 1] == [301]
    assert {name: 1 for name, phase in report_in()["phases"].items() if phase["large_trials"]} == {"reproduce": 1}


def test_a_neighbour_that_fails_alike_does_not_take_the_named_nodes_place():
    def behave(case, trial):
        outputs = {node.output[0] for node in case.model.graph.node}
        return blaming("v51" if {"v1", "v51"} <= outputs else "v53")(case, trial)

    run_in_memory(chain("Sin", *["Neg"] * 49, "Cosh", "Neg", "Cosh"), MemoryRunner(behave), diagnose=False)
    assert [node["output"] for node in report_in()["repro"]["nodes"]] == ["v1", "v51"]


def test_an_error_is_located_at_the_nodes_that_it_needs():
    fault = locate(*first_fault(EIGHT_NODES, MemoryRunner(failing_on("Sin", "Tanh"))))
    assert fault.located.operators == ["Sin", "Tanh"]
    assert fault.search.anchor == "v6"


def test_each_smaller_case_is_kept_as_it_is_found():
    kept = []
    locate(*first_fault(EIGHT_NODES, MemoryRunner(failing_on("Cosh"))), kept.append)
    sizes = [fault.best.node_count for fault in kept]
    assert sizes == sorted(sizes, reverse=True)
    assert (sizes[0], sizes[-1]) == (8, 1)


def test_a_flaky_error_gets_more_tries():
    runner = MemoryRunner(lambda case, trial: error() if "Cosh" in case.operators and not trial.attempt % 2 else None)
    assert locate(*first_fault(EIGHT_NODES, runner)).oracle.tries > 1
