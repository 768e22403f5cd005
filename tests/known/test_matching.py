from pathlib import Path

import numpy as np
import pytest

from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Case, Feed
from bisect_ort.known.conditions import read_condition
from bisect_ort.known.matching import Matcher, joined_like, recognise
from bisect_ort.known.records import Form
from build_samples import noise, parse
from cataloguing import form, known
from helpers import with_functions


def case_of(model, **feeds):
    return Case(model, [{name: Feed.of(value) for name, value in feeds.items()}] if feeds else [], Path())


def trait_of(text, name, opset=17, feeds=None, **weights):
    matcher = Matcher(case_of(parse(text, opset, **weights), **feeds or {}), is_as_fed=True)
    return matcher.traits_of(matcher.nodes[-1])[name]


def outputs_matched(model, *forms):
    return [[node.output[0] for node in each.nodes] for each in Matcher(case_of(model)).matches(forms) if each.is_sure]


POOL = "g (float16[N,2,9] X) => (float16[?,?,?] Y) { Y = MaxPool<kernel_shape=[3], pads=[0,1]>(X) }"
VIEW = """g (float[N,6] X) => (float[?,?] Y) {
    batch = Shape<end=1>(X)\n shape = Concat<axis=0>(batch, last)\n Y = Reshape(X, shape) }"""
SELECTED = "g (float[N] X) => (float[?] Y) { found = NonZero(X)\n wide = Cast<to=1>(found)\n Y = Neg(wide) }"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("input 0 type", "float16"),
        ("highest rank", 3),
        ("opset revision", 12),
        ("attribute ceil_mode", 0),
        ("attribute auto_pad", "NOTSET"),
        ("largest of strides", 1),
        ("largest of pads", 1),
        ("uneven pads", "yes"),
        ("static shapes", "no"),
        ("output 1 given", "no"),
        ("input 1 rank", "absent"),
        ("input 0 last size", 9),
        ("input 0 elements", None),
        ("any operand empty", "no"),
    ],
)
def test_the_traits_of_a_node(name, value):
    assert trait_of(POOL, name) == value


@pytest.mark.parametrize(("pads", "value"), [("", "absent"), (", pads=[0,0]", "neutral"), (", pads=[0,1]", "given")])
def test_a_list_that_changes_nothing_is_told_from_one_that_does(pads, value):
    assert trait_of(POOL.replace(", pads=[0,1]", pads), "attribute pads") == value


def test_a_size_that_is_fed_is_known_and_leaves_the_shape_dynamic():
    feeds = {"X": np.zeros((0, 2, 9), np.float16)}
    names = ("input 0 elements", "any operand empty", "static shapes")
    assert [trait_of(POOL, name, feeds=feeds) for name in names] == [0, "yes", "no"]


@pytest.mark.parametrize(("last", "answer"), [(-1, "yes"), (6, None)])
def test_a_minus_one_is_seen_in_a_shape_that_is_built_at_run_time(last, answer):
    assert trait_of(VIEW, "input 1 has a negative", last=np.int64([last])) == answer


def test_what_nonzero_selects_can_be_empty():
    assert trait_of(SELECTED, "input 0 empty") == "yes"


def test_every_trait_that_a_node_lists_can_be_read_back():
    matcher = Matcher(case_of(parse(POOL)))
    traits = matcher.traits_of(matcher.nodes[0])
    conditions = [read_condition(f"{name} = {traits[name]}") for name in traits.names() if traits[name] is not None]
    assert len(conditions) > 25
    assert all(each.holds_for(traits[each.trait]) for each in conditions)


def test_a_condition_that_only_a_run_can_tell_makes_no_sure_match():
    (match,) = Matcher(case_of(parse(POOL))).matches([form("MaxPool", "highest rank <= 3", "input 0 elements >= 99")])
    assert (match.is_sure, match.open_conditions) == (False, ("input 0 elements >= 99",))


def test_a_form_whose_models_have_often_passed_makes_no_sure_match():
    assert outputs_matched(parse(POOL), form("MaxPool", passed=1)) == [["Y"]]
    assert outputs_matched(parse(POOL), form("MaxPool", passed=2)) == []


def test_shape_arithmetic_and_what_is_folded_match_nothing():
    text = """g (float[N,3] X) => (float[N,3] Y) { shape = Shape(X)\n twice = Add(shape, shape)\n folded = Add(W, W)
        Y = Add(X, folded) }"""
    assert outputs_matched(parse(text, W=noise(3)), form("Add")) == [["Y"]]


def test_a_chain_matches_only_nodes_that_are_joined_like_it():
    swish = parse("g (float[2] X) => (float[2] Y) { gate = Sigmoid(X)\n Y = Mul(X, gate) }")
    text = """g (float[2] A, float[2] B) => (float[2] gated, float[2] own) { first = Sigmoid(A)\n gated = Mul(first, A)
        second = Sigmoid(B)\n own = Neg(second) }"""
    assert outputs_matched(parse(text), Form(joined_like(swish.graph.node), 1)) == [["first", "gated"]]


def test_nodes_in_functions_and_bodies_are_matched():
    graph = """g (float[2] X, bool go) => (float[2] Y) { a = local.f(X)
        Y = If(go) <then_branch = t () => (float[2] b) { b = Cosh(a) }, else_branch = e () => (float[2] c) {
        c = Neg(a) }> }"""
    assert len(outputs_matched(with_functions(graph, "f (x) => (y) { y = Cosh(x) }"), form("Cosh"))) == 2


def test_a_repro_is_a_known_fault_only_if_it_fails_alike_and_all_its_nodes_or_its_trigger_match():
    faults, error = [known("pool", form("MaxPool", "uneven pads = yes"))], Failure("error", "create", "")
    longer = parse(POOL.replace("Y = MaxPool", "a = Neg(X)\n Y = MaxPool").replace(">(X)", ">(a)"))
    assert recognise(faults, case_of(parse(POOL)), error).fault.name == "pool"
    assert recognise(faults, case_of(parse(POOL)), Failure("mismatch", "run", "", sort="values")) is None
    hint = recognise(faults, case_of(longer), error)
    assert [hint.explains(case_of(longer), aspects) for aspects in (["attribute:pads"], ["type"], [])] == [1, 0, 0]


@pytest.mark.parametrize(("release", "fixed_in"), [("1.20.1", "1.24.4"), ("1.9.0", "1.24.4"), ("1.24.4", "1.30.0")])
def test_a_fault_is_fixed_only_after_its_last_failing_release_and_the_users(release, fixed_in):
    assert known("f", passes_on=["1.17.3", "1.30.0", "1.24.4"]).fixed_after(release) == fixed_in
