import pytest

from bisect_ort.facts.covered import NotCompared
from bisect_ort.facts.endings import Passes, weakest
from bisect_ort.facts.findings import Finding, Findings
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.compare import Difference
from in_memory import MemoryRunner, chain, error, first_fault, locate


def located(*operators):
    """The fault of a model in which the last operator fails."""
    runner = MemoryRunner(lambda case, trial: error() if operators[-1] in case.operators else None)
    return locate(*first_fault(chain(*operators), runner))


@pytest.mark.parametrize(("operator", "number"), [("Cosh", 1), ("Atan", None)])
def test_the_same_message_is_the_same_fault_only_in_the_same_operator(operator, number):
    findings = Findings((first := located("Neg", "Cosh")).subject)
    findings.faults.append(Finding(first, ()))
    assert findings.number_of(located("Neg", "Neg", operator)) == number


@pytest.mark.parametrize("status", ["passes", "drift", "random"])
@pytest.mark.parametrize("blocks_a_pass", [True, False])
def test_work_that_the_verdict_needs_makes_any_pass_inconclusive(status, blocks_a_pass):
    left = Unfinished("parts", "A loop was not searched to its end.", blocks_a_pass)
    ending = weakest([Passes(status), Passes().after(Passes(unfinished=(left,))), Passes(unfinished=(left,))])
    findings = Findings(located("Cosh").subject, ending=ending)
    assert findings.unfinished == (left,)
    assert findings.status_without_faults == ("inconclusive" if blocks_a_pass else status)


def test_an_unstable_output_outweighs_any_other_pass():
    unstable = Passes("drift", Mismatch(Difference("Y", 0, "values"), is_drift=True, is_unstable=True))
    others = [Passes("random"), Passes(not_compared=NotCompared("no kernel.", False))]
    together = weakest([*others, unstable])
    assert (together.status, together.agreement) == ("drift", "unstable")
