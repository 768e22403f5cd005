import pytest

from bisect_ort.diagnose.diagnose import diagnose
from bisect_ort.reduction.confirm import confirm
from build_samples import parse
from helpers import report_in
from in_memory import EIGHT_NODES, MemoryRunner, chain, error, failing_on, first_fault, locate, run_in_memory


def stale(case):
    """The failure needs the dynamic input, so that the passes cannot mend the declaration by accident."""
    return bool(case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param)


@pytest.mark.parametrize(("is_the_cause", "blame"), [(True, "model"), (False, "kernel")])
def test_a_stale_shape_is_blamed_only_if_the_failure_goes_with_it(is_the_cause, blame):
    def behave(case, trial):
        declares = any(value.type.tensor_type.shape.dim for value in case.model.graph.output)
        return error() if "Cosh" in case.operators and (declares or not is_the_cause) else None

    model = parse("g (float[N] x) => (float[8] y) { y = Cosh(x) }")
    (fault,) = run_in_memory(
        model, MemoryRunner(lambda case, trial: behave(case, trial) if stale(case) else None)
    ).faults
    assert report_in()["diagnosis"]["blame"] == blame
    assert ("'y' as float32[8], but the value is float32[4]" in fault.cause) == is_the_cause


def test_alternatives_are_found_whatever_their_order():
    def behave(case, trial):
        is_cured = {"B", "D"} & set(trial.target.disabled_optimizers) or trial.target.optimization_level == "disable"
        return None if is_cured or "Cosh" not in case.operators else error()

    run_in_memory(chain("Cosh"), MemoryRunner(behave, optimizers=tuple("ABCDE")))
    assert sorted(report_in()["diagnosis"]["optimizers"]) == ["B", "D"]


@pytest.mark.parametrize(("cured_at", "blame"), [("disable", "optimizer"), (None, "kernel")])
def test_the_cause_follows_from_the_experiments(cured_at, blame):
    runner = MemoryRunner(failing_on("Cosh", unless=lambda trial: trial.target.optimization_level == cured_at))
    harness, fault = first_fault(EIGHT_NODES, runner)
    *_, cause = diagnose(harness, *confirm(harness, locate(harness, fault)))
    assert cause.diagnosis.blame == blame


def test_a_fault_without_a_repro_gets_no_cause():
    run_in_memory(EIGHT_NODES, MemoryRunner(lambda case, trial: None if case.file else failing_on("Cosh")(case, trial)))
    assert (report_in()["status"], report_in()["diagnosis"]) == ("unconfirmed", None)
