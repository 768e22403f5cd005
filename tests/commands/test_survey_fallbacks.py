"""What a survey learns of the nodes that a provider leaves to the CPU provider."""

import numpy as np

from bisect_ort.commands.survey.fallbacks import fallbacks_in
from bisect_ort.commands.survey.samples import Sample
from bisect_ort.commands.survey.sweep import Tried
from bisect_ort.failure.failure import Failure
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
