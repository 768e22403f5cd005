from dataclasses import replace
from pathlib import Path

import pytest

from bisect_ort.facts.changed_settings import Workaround
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.compare import Difference
from bisect_ort.report.records import read_report
from bisect_ort.report.remedy_wording import workaround_check
from bisect_ort.report.summary import summarize_without_repro
from in_memory import MemoryRunner, chain, run_in_memory


def test_the_first_line_calls_an_unstable_model_that():
    run_in_memory(chain("Neg"), MemoryRunner())
    worst = Difference("Y", 0, "values", error=1, scale=1)
    report = replace(read_report(Path("out")), status="drift", mismatch=Mismatch(worst, is_unstable=True))
    lines = summarize_without_repro(report, Path("out")).splitlines()
    assert "rounding alone changes its output grossly" in lines[0]
    assert "agrees" not in " ".join(lines)


@pytest.mark.parametrize(
    ("workaround", "said"),
    [
        (Workaround(agreement="unstable"), "numerically unstable"),
        (Workaround(agreement="drift", unfinished=[Unfinished("parts", "A loop was left.")]), "A loop was left."),
    ],
)
def test_a_workaround_is_not_said_to_pass_beyond_what_was_shown(workaround, said):
    assert said in workaround_check(workaround)
    assert "passes" not in workaround_check(workaround)


@pytest.mark.parametrize(
    ("settings", "status"), [({"max_trials": 1, "tries": 2}, "inconclusive"), ({"max_trials": 1}, "passes")]
)
def test_a_limit_before_the_second_run_is_no_pass(settings, status):
    result = run_in_memory(chain("Neg"), runner := MemoryRunner(), **settings)
    assert (sum(len(case.runs) for case, _ in runner.asked) > 1) == (status == "passes")
    assert result.status == status
    assert ("--resume goes on" in result.summary) == result.failed
