"""The learner finds a planted rule from generated nodes, and that rule holds for nodes that it has not seen."""

import pytest

from bisect_ort.generator import survey_case
from bisect_ort.known.learning import as_seen, learn, meets
from bisect_ort.known.matching import Matcher
from bisect_ort.known.records import KnownNode


def examples(operator, seeds):
    matchers = (Matcher(survey_case(operator, seed), is_as_fed=True) for seed in seeds)
    return [
        [each.traits_of(node) for node in match] for each in matchers for match in each.places_of([KnownNode(operator)])
    ]


@pytest.mark.parametrize(
    ("operator", "rule", "aspects"),
    [
        ("Abs", ["highest rank >= 5"], ["rank"]),
        ("MatMul", ["input 1 rank <= 1"], ["rank"]),
        ("MatMul", ["input 1 rank <= 1", "input 1 elements >= 2"], ["rank"]),
        ("MaxPool", ["attribute ceil_mode = 1", "static shapes = yes"], ["attribute:ceil_mode"]),
        ("Softmax", ["any operand empty = yes"], ["size"]),
    ],
)
def test_a_planted_rule_is_found(operator, rule, aspects):
    planted, seen = [KnownNode(operator, rule)], examples(operator, range(90))
    failing = [each for each in seen if meets(planted, each)]
    learnt = learn([KnownNode(operator)], failing[:1], failing[1:], [x for x in seen if x not in failing], aspects)
    unseen = examples(operator, range(1000, 1060))
    assert any(meets(planted, each) for each in unseen)
    assert [meets(learnt, each) for each in unseen] == [meets(planted, each) for each in unseen], learnt


def test_one_example_is_not_generalized_to_other_types_and_ranks():
    first, *others = examples("Abs", range(40))
    learnt = as_seen([KnownNode("Abs")], [first], [])
    alike = [all(each[0][name] == first[0][name] for name in ("input 0 type", "highest rank")) for each in others]
    assert [meets(learnt, each) for each in others] == alike
    assert not all(alike)


def test_one_example_keeps_the_odd_value_that_its_trigger_names():
    reshapes = examples("Reshape", range(60))
    first = next(each for each in reshapes if each[0]["input 1 has a negative"] == "yes")
    assert "input 1 has a negative = yes" in as_seen([KnownNode("Reshape")], [first], ["values"])[0].when
    assert "input 1 has a negative = yes" not in as_seen([KnownNode("Reshape")], [first], ["rank"])[0].when
