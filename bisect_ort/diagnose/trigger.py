"""Finds what it is about the repro's nodes that makes them fail, by changing one aspect at a time."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from bisect_ort.diagnose import operand_variations, variations
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.diagnose.size_rules import size_rule
from bisect_ort.diagnose.variations import Variation, Variations
from bisect_ort.facts.diagnosis import Condition, Evidence
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.repro import Repro
from bisect_ort.graph.case import Case
from bisect_ort.graph.preconditions import violations
from bisect_ort.graph.types import is_valid
from bisect_ort.graph.validity import without_declarations
from bisect_ort.runtime.providers import CPU
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.losses import resets_gpu
from bisect_ort.trials.verdict import Verdict

MOST_CONDITIONS = 6
MOST_FAILURES, MOST_COSTLY_FAILURES = 45, 3
LARGEST_VARIED = 64 * 1024**2  # bytes
_MOST_OPERATORS_NAMED = 3
# The most telling first. Each gives its variations from the closest on, and only the first that passes counts.
_KINDS = (
    variations.without_empty_tensors,
    operand_variations.with_other_caches,
    variations.with_usual_types,
    variations.with_default_attributes,
    variations.with_other_ranks,
    operand_variations.with_expanded_operands,
    variations.with_tame_values,
    variations.without_negative_integers,
    operand_variations.with_other_optional_values,
    variations.with_other_dynamism,
    variations.with_other_constants,
)
_IN_THE_NUMBERS = variations.without_empty_tensors, variations.with_usual_types, variations.with_tame_values


@dataclass(frozen=True)
class Trigger:
    conditions: tuple[Condition, ...] = ()  # the most telling first
    twins: tuple[Case, ...] = ()  # for each, the variation that passed


def find_trigger(harness: Harness, fault: Fault, repro: Repro, evidence: Evidence) -> Trigger:
    """Nothing about the nodes is to blame for a version, a setting, or the size of a whole model."""
    if evidence.unsupported_version or evidence.harmful_settings or fault.search.size_dependence or fault.is_drift:
        return Trigger()
    if not repro.case.may_infer or repro.case.data_bytes > LARGEST_VARIED:
        return Trigger()
    judge = _Judge(harness, repro)
    passing = _passing_variations(judge, repro.case, evidence)
    most = 1 if judge.is_resetting else MOST_CONDITIONS  # a second condition is not worth a reset of the GPU
    found = list(itertools.islice(passing, most))
    return Trigger(tuple(_condition(each, repro.case) for each in found), tuple(each.case for each in found))


def conditions_in_the_numbers(harness: Harness, repro: Repro) -> list[Condition]:
    """The part of the trigger that lies in the types and the values, or in there being none."""
    case, kinds = repro.case, _IN_THE_NUMBERS
    if not case.may_infer or case.data_bytes > LARGEST_VARIED:
        return []
    return [_condition(each, case) for each in _first_of_each_aspect(_Judge(harness, repro), case, kinds)]


class _Judge:
    """Says whether a variation passes for a reason that tells something about the fault."""

    def __init__(self, harness: Harness, repro: Repro) -> None:
        self._harness, self._oracle, self._repro = harness, repro.oracle, repro.case
        self._experiments = Experiments(harness, repro.oracle, repro.case)
        self._failures_left = MOST_COSTLY_FAILURES if repro.oracle.is_costly else MOST_FAILURES
        self.is_resetting = resets_gpu(self._oracle.target, repro.failure)  # the fault itself
        self._losses_at_start = self._losses_before_this_kind = harness.trials.losses.count
        self._must_be_valid = is_valid(repro.case.model)
        self._violations = violations(repro.case)

    def begin_kind(self) -> None:
        """A kind of variation is given up once it has reset the GPU."""
        self._losses_before_this_kind = self._harness.trials.losses.count

    def verdict(self, case: Case, *, is_known_to_help: bool = False) -> Verdict:
        if not (is_known_to_help or self._may_fail()) or case.digest == self._repro.digest or not self._is_sound(case):
            return Verdict.INVALID
        verdict, seen = self._experiments.outcome(self._oracle.target, case)
        if verdict is not Verdict.PASS:
            self._failures_left -= 1
            return verdict
        is_compared = seen.differences is not None or not (
            self._oracle.has_expected_outputs and self._harness.trials.can_compare
        )
        return Verdict.PASS if is_compared and self._stays_on_the_provider(case) else Verdict.INVALID

    def without_inner_empties(self, case: Case) -> Variations:
        return operand_variations.without_inner_empties(case, self._harness.reference.record)

    def _may_fail(self) -> bool:
        losses = self._harness.trials.losses
        if losses.count > self._losses_before_this_kind or losses.count - self._losses_at_start >= MOST_COSTLY_FAILURES:
            return False
        return self._failures_left > 0 and not (self.is_resetting and losses.are_used_up)

    def _is_sound(self, case: Case) -> bool:
        return (is_valid(case.model) or not self._must_be_valid) and violations(case) <= self._violations

    def _stays_on_the_provider(self, case: Case) -> bool:
        """A variation for which the provider has no kernel passes on the CPU provider, which says nothing."""
        if self._oracle.target.provider == CPU or not self._harness.trials.can.log:
            return True
        before, after = (self._experiments.log_of(each).node_counts for each in (self._repro, case))
        return set(after) != {CPU} and after.get(CPU, 0) <= before.get(CPU, 0)


def _passing_variations(judge: _Judge, case: Case, evidence: Evidence) -> Iterator[Variation]:
    if false := evidence.false_declarations:
        mended = case.with_model(without_declarations(case.draft(), {each.name for each in false}))
        failing = f"with {false[0].name!r} declared as {false[0].declared} while it is {false[0].real}"
        yield Variation("declared_shape", mended, failing, "without that declaration")
        return
    for variation in variations.with_other_dynamism(case) if judge.is_resetting and evidence.static_helps else ():
        if judge.verdict(variation.case, is_known_to_help=True) is Verdict.PASS:
            yield variation
    if rule := size_rule(judge.verdict, case):
        yield rule
    yield from _first_of_each_aspect(judge, case, [judge.without_inner_empties, *_KINDS])


def _first_of_each_aspect(judge: _Judge, case: Case, kinds: Sequence[Callable[[Case], Variations]]) -> Variations:
    for kind in kinds:
        judge.begin_kind()
        settled = set[str]()
        for variation in kind(case):
            if variation.aspect not in settled and judge.verdict(variation.case) is Verdict.PASS:
                settled.add(variation.aspect)
                yield variation


def _subject(operators: Collection[str]) -> str:
    distinct = list(dict.fromkeys(operators))
    return " + ".join(distinct) if 0 < len(distinct) <= _MOST_OPERATORS_NAMED else "The repro"


def _condition(variation: Variation, repro: Case) -> Condition:
    subject = variation.operator or _subject(repro.operators)
    text = f"{subject} fails {variation.failing}, and passes {variation.passing}."
    return Condition(variation.aspect, text, variation.failing)
