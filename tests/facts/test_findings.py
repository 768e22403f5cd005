import pytest

from bisect_ort.errors import UnconfirmedError
from bisect_ort.facts.endings import Inconclusive
from bisect_ort.facts.findings import FURTHER_FAULTS, Findings
from bisect_ort.reduction.locate import locate
from bisect_ort.settings.options import Options
from in_memory import MemoryRunner, chain, error, first_fault


def located(*operators):
    """The fault of a model in which the last operator fails."""
    runner = MemoryRunner(lambda case, trial: error() if operators[-1] in case.operators else None)
    return locate(*first_fault(chain(*operators), runner))


@pytest.mark.parametrize(("operator", "number"), [("Cosh", 1), ("Atan", None)])
def test_the_same_message_is_the_same_fault_only_in_the_same_operator(operator, number):
    findings = Findings((first := located("Neg", "Cosh")).subject)
    findings.add(first)
    assert findings.number_of(located("Neg", "Neg", operator)) == number


def test_a_limit_before_any_fault_is_inconclusive():
    findings = Findings(located("Cosh").subject)
    findings.stop("reproduce", Options())
    assert isinstance(findings.ending, Inconclusive)


def test_a_limit_after_a_fault_says_what_was_asked_for_and_not_done():
    findings = Findings((fault := located("Cosh")).subject)
    findings.add(fault)
    findings.stop("search", Options(all=True, fix=True))
    assert findings.notes == [FURTHER_FAULTS]
    assert "limit" in findings.remedies.no_fix.reason


def test_only_a_first_fault_that_does_not_show_again_ends_the_run():
    findings = Findings((fault := located("Cosh")).subject)
    with pytest.raises(UnconfirmedError), findings.searching():
        raise UnconfirmedError
    findings.add(fault)
    with findings.searching():
        raise UnconfirmedError
    assert "failed once" in findings.notes[0]
