"""What a survey learns of the nodes that a provider leaves to the CPU provider."""

import numpy as np
import pytest

from bisect_ort.commands.survey.fallbacks import FallbackTester, fallbacks_in
from bisect_ort.commands.survey.samples import Generated, Sample
from bisect_ort.commands.survey.sweep import Tried
from bisect_ort.failure.failure import Failure
from bisect_ort.known.records import Form, KnownNode
from bisect_ort.trials.budget import Budget, Limits
from build_samples import parse
from in_process import case_of


def negation(dtype, declared):
    model = parse(f"g ({declared}[2] x) => ({declared}[2] y) {{ y = Neg(x) }}")
    return Sample(declared, case_of(model, x=np.ones(2, dtype)))


def test_a_node_that_crashes_the_provider_before_any_log_is_no_fallback():
    left = [Tried(negation(np.float64, "double"), left_to_cpu=frozenset({"y"})) for _ in range(5)]
    left += [Tried(negation(np.int8, "int8"), left_to_cpu=frozenset({"y"}))]
    taken = Tried(negation(np.float32, "float"), left_to_cpu=frozenset())
    crashed = Tried(negation(np.int8, "int8"), Failure("crash", "create", "C0000005"))
    assert list(crashed.sample.matcher.matches(fallbacks_in([*left, taken])))
    forms = fallbacks_in([*left, taken, crashed])
    assert list(left[0].sample.matcher.matches(forms))
    assert not list(crashed.sample.matcher.matches(forms))


class LeavingDoubles:
    """The sweep of a provider that takes every node but those in float64."""

    tried = ()

    def placed(self, sample):
        (node,) = sample.matcher.nodes
        is_left = sample.matcher.traits_of(node)["input 0 type"] == "float64"
        return Tried(sample, left_to_cpu=frozenset(node.output if is_left else ()))


def after_testing(condition, deadline=float("inf")):
    tester = FallbackTester(LeavingDoubles(), Generated(0), Budget(Limits(deadline), lambda: 0))
    tester.test([Form([KnownNode("Sqrt", [condition])], 2)])
    return tester.fallbacks


@pytest.mark.parametrize("wrong", ["input 0 type = float16|float64", "opset revision >= 13"])
def test_a_fallback_that_fitted_by_chance_gives_way_to_the_true_one(wrong):
    assert [form.conditions for form in after_testing(wrong)] == [["input 0 type = float64"]]


def test_a_true_fallback_counts_the_further_models():
    (form,) = after_testing("input 0 type = float64")
    assert form.failed > 2


def test_a_fallback_that_there_was_no_time_to_test_is_not_claimed():
    assert not after_testing("input 0 type = float64", deadline=0)
