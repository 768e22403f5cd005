"""A run without a fix says why each rewrite that suits the operator was not used."""

import logging

import pytest

from bisect_ort.remedy import repair_search
from bisect_ort.rewrites.registry import REWRITES, Mend, Rewrite
from bisect_ort.rewrites.site import Refusal, require
from build_samples import noise, parse
from helpers import report_in
from in_memory import MemoryRunner, chain, failing_on, run_in_memory


def for_cosh(name, build, operators=("Cosh",)):
    return Rewrite(name, "Does something.", (), False, operators, build)


def tried_with(monkeypatch, rewrites, mends=()):
    monkeypatch.setattr(repair_search, "REWRITES", rewrites)
    monkeypatch.setattr(repair_search, "MENDS", mends)
    assert run_in_memory(chain("Neg", "Cosh"), MemoryRunner(failing_on("Cosh")), fix=True).fixed is None
    return [(each["change"], each["result"]) for each in report_in()["no_fix"]["tried"]]


def twice_negated(site):
    return site.again(site.op("Neg", site.op("Neg", site.input(0))))


def test_suited_rewrites_come_first_with_their_reasons_and_general_ones_are_counted(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "bisect_ort")
    rewrites = [
        for_cosh("general", twice_negated, ()),
        for_cosh("general_and_unfit", lambda site: require(False, "it is odd"), ()),
        for_cosh("unrelated", twice_negated, ("Sinh",)),
        for_cosh("unfit", lambda site: site.constant(site.input(0))),
        for_cosh("useless", twice_negated),
        for_cosh("wrong", lambda site: site.op("Exp", site.input(0))),
    ]
    monkeypatch.setattr(repair_search, "MOST_FAILURES", (30, 0, 0, 0, 0))
    (useless, wrong, unfit, general) = tried_with(monkeypatch, rewrites)
    assert useless == ("useless", "the repro fails the same way")
    assert wrong[0] == "wrong"
    assert " in place of " in wrong[1]
    assert unfit == ("unfit", "the Cosh stays as it is, since its input is not a constant")
    assert general == ("1 change meant for any operator", "nothing gets better")
    assert "With general_and_unfit, the Cosh stays as it is, since it is odd." in caplog.messages
    assert "With general, the repro fails the same way." in caplog.messages


def test_a_rewrite_that_the_search_never_reached_says_so(monkeypatch):
    monkeypatch.setattr(repair_search, "MOST_FAILURES", (1, 0, 0, 0, 0))
    first, second = tried_with(monkeypatch, [for_cosh(name, twice_negated) for name in ("first", "second")])
    assert first == ("first", "the repro fails the same way")
    assert second == ("second", "nothing was run, since the search had reached its limit on attempts")


def test_a_rewrite_that_raises_is_not_taken_for_one_that_does_not_apply(monkeypatch, rewrite_errors):
    torn = Mend("torn", "Raises.", (), False, lambda *_: {}["key"])
    tried = dict(tried_with(monkeypatch, [for_cosh("broken", lambda site: site.inputs[5])], [torn]))
    assert tried["broken"].startswith("bisect-ort's own code raised IndexError on Cosh")
    assert tried["torn"].startswith("bisect-ort's own code raised KeyError on the model")
    assert {message.split()[3] for message in rewrite_errors} == {"broken,", "torn,"}
    rewrite_errors.clear()


@pytest.mark.parametrize(
    ("name", "nodes", "reason"),
    [
        ("tile_as_expand", "Y = Tile(X, secret)", "its input repeats is not a constant"),
        ("slice_as_gather", "Y = Slice(X, one, one)", "axis 0 of its input data has no fixed size"),
        ("round_by_floor", "Y = Round<ties=1>(X)", "the rewrites do not know its attribute ties"),
        ("merge_transposes", "Y = Transpose(X)", "it is not the end of Transpose(Transpose(x))"),
    ],
)
def test_a_guard_gives_a_plain_reason_without_the_names_of_values(workshop, name, nodes, reason):
    text = f"g (float[N] X, int64[1] secret) => (float[?] Y) <int64[1] one = {{1}}> {{ {nodes} }}"
    piece = workshop.workpiece(workshop.case(parse(text), X=noise(2)))
    with pytest.raises(Refusal) as refusal:
        piece.replacement(piece.nodes["Y"], [each for each in REWRITES if each.name == name])
    assert str(refusal.value) == reason
