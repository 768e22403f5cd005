"""The headline of a fix says no more than was shown."""

from types import SimpleNamespace

import numpy as np
import pytest

from bisect_ort.facts.covered import Coverage
from bisect_ort.facts.fix import Change, Fix, FixVerification, NotShown, Proof, RunTime, TargetProof
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.graph.interfaces import interface_changes
from bisect_ort.report import remedy_wording
from build_samples import parse


def fix(agreement="agrees", changes=(), **fields):
    return Fix(list(changes), FixVerification(agreement, Coverage([], []), True), RunTime(), **fields)


def headline(made):
    return remedy_wording.claim(SimpleNamespace(fix=made, test_command=["run"], model="model.onnx", unfinished=[]))


@pytest.mark.parametrize(
    ("interface", "said"),
    [
        ("(float[N] X, float[1] W) => (float[2] Y)", "and has the inputs and outputs of the original."),
        ("(float[N] X) => (float[2] Y)", "but no longer has the input 'W'."),
        ("(float[1] W, float[N] X) => (float[2] Y)", "but has its inputs in another order."),
        ("(float[N] X, float[1] W) => (float[?] Y)", "but declares the output 'Y' as float32[?] (it was float32[2])."),
    ],
)
def test_the_headline_follows_from_the_two_interfaces(interface, said):
    before, after = (
        parse(f"g {each} {{ Y = Mul(X, W) }}", W=np.float32([2]))
        for each in ("(float[N] X, float[1] W) => (float[2] Y)", interface)
    )
    assert headline(fix(interface_changes=interface_changes(before, after))).endswith(said)


def test_an_unstable_model_is_not_said_to_pass_or_agree():
    said = " ".join([headline(fix("unstable")), *remedy_wording.agreement(fix("unstable"))])
    assert "rounding alone changes its output grossly" in headline(fix("unstable"))
    assert "passes" not in said
    assert "agrees" not in said


def test_a_size_that_fails_on_the_target_is_named():
    ran = TargetProof(1, 4, 4, [NotShown("Conv 'c'", "the shape [0, 3]", "it has an error at run there")])
    lines = remedy_wording.untested(fix(changes=[Change("a", "", [], proof=Proof(1, 9, ["numpy"], 0, ran))]))
    assert any("Conv 'c' is not shown to work on the target on the shape [0, 3]" in line for line in lines)


def test_what_could_not_be_compared_is_said_once():
    text = "The outputs say little."
    unfinished = [Unfinished("comparison", text, blocks_a_pass=False), Unfinished("overflow", "Float16 overflows.")]
    checked = FixVerification("agrees", Coverage([], [], [text]), True, unfinished=unfinished)
    made = Fix([], checked, RunTime())
    said = " ".join([*remedy_wording.untested(made), *remedy_wording.unverified(made)])
    assert said.count(text) == 1
    assert "The check is unfinished. Float16 overflows." in said
