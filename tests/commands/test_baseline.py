import json
from dataclasses import replace
from pathlib import Path

import pytest

from bisect_ort.commands.check.baseline import Baseline
from bisect_ort.commands.check.checked import Checked, FaultRecord
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.signature import Signature

FILE = Path("known.json")
AT_A_LIMIT = Unfinished("further_faults", "A limit was reached.", is_at_a_limit=True)


def fault(operator="Softsign", places=1, kind="error", trigger=()):
    return FaultRecord("Fails", "", Signature(kind, "run"), [operator], True, trigger=list(trigger), places=places)


def checked(*faults, unfinished=(), **fields):
    status, exit_code = ("failed", 1) if faults else ("passed", 0)
    return Checked("a.onnx", "a", status, exit_code, faults=list(faults), unfinished=list(unfinished), **fields)


def hiding(count):
    return [Unfinished("hidden_nodes", f"The search left out {count} nodes.")]


def update(result):
    Baseline(FILE, may_be_new=True).update([result], Path("out"))
    return [(entry["operators"][0], entry["places"]) for entry in json.loads(FILE.read_bytes())["failures"]]


def verdict(result):
    Baseline(FILE, may_be_new=False).excuse(result)
    return result.status, result.exit_code


@pytest.mark.parametrize(("places", "status"), [(1, "known"), (2, "known"), (3, "failed")])
def test_an_entry_excuses_no_more_places_than_it_has(places, status):
    update(checked(fault(places=2)))
    assert verdict(checked(fault(places=places)))[0] == status


def test_two_faults_that_fit_one_entry_share_its_places():
    update(checked(fault()))
    assert verdict(checked(fault(trigger=["rank"]), fault(trigger=["type"]))) == ("failed", 1)


def test_an_entry_without_a_count_excuses_any_and_gets_one_with_its_note_kept():
    update(checked(fault()))
    stored = json.loads(FILE.read_bytes())
    stored["failures"] = [{key: stored["failures"][0][key] for key in ("model", "signature", "operators")}]
    stored["failures"][0]["note"] = "Mine."
    FILE.write_text(json.dumps(stored))
    assert verdict(result := checked(fault(places=6))) == ("known", 0)
    assert "does not count its places" in result.message
    assert update(result) == [("Softsign", 6)]
    assert "Mine." in FILE.read_text()


@pytest.mark.parametrize("work", ["further_faults", "parts", "allowance", "overflow"])
def test_unfinished_work_makes_a_known_fault_inconclusive_and_leaves_the_file_alone(work):
    before, left = update(checked(fault(), fault("Cosh"))), [replace(AT_A_LIMIT, work=work)]
    assert verdict(checked(fault(), unfinished=left)) == ("inconclusive", 4)
    assert verdict(checked(fault("Atan"), unfinished=left)) == ("failed", 1)
    assert update(checked(fault("Atan"), unfinished=left)) == before


def test_work_that_the_verdict_does_not_need_changes_nothing():
    update(checked(fault()))
    assert verdict(checked(fault(), unfinished=[Unfinished("workaround", "None yet.", False, True)])) == ("known", 0)


def test_nodes_that_a_fault_hides_are_accepted_until_there_are_others_and_no_entry_is_dropped_for_them():
    update(checked(fault(), fault("Cosh")))
    assert verdict(checked(fault(), unfinished=hiding(2))) == ("inconclusive", 4)
    assert update(checked(fault(), unfinished=hiding(2))) == [("Softsign", 1), ("Cosh", 1)]
    assert verdict(checked(fault(), unfinished=hiding(2))) == ("known", 0)
    assert verdict(checked(fault(), unfinished=hiding(3))) == ("inconclusive", 4)


@pytest.mark.parametrize(
    ("kind", "blind", "seeing"),
    [("mismatch", {"not_compared": "There is no reference."}, {}), ("fallback", {}, {"refuses_fallback": True})],
)
def test_a_failure_is_fixed_only_if_the_check_would_have_shown_it(kind, blind, seeing):
    before = update(checked(fault(kind=kind)))
    baseline = Baseline(FILE, may_be_new=False)
    assert [baseline.is_fixed(checked(**fields)) for fields in (blind, seeing)] == [False, True]
    assert [update(checked(**fields)) for fields in (blind, seeing)] == [before, []]
