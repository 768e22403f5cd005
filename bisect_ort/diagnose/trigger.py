"""Finds what it is about the repro's nodes that makes them fail, by changing one aspect at a time."""

import itertools
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial

from bisect_ort.diagnose import (
    attribute_variations,
    form_variations,
    operand_variations,
    rank_variations,
    size_variations,
    variations,
)
from bisect_ort.diagnose.combining import RepeatableChange, as_one_variation, repeated_on, several_changes
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.diagnose.search import Search
from bisect_ort.diagnose.size_rules import size_rule
from bisect_ort.diagnose.variations import Kind, Variation, Variations
from bisect_ort.facts.diagnosis import Condition, Evidence
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.repro import Repro
from bisect_ort.graph.case import Case
from bisect_ort.graph.preconditions import violations
from bisect_ort.graph.validity import without_declarations
from bisect_ort.runtime.providers import CPU
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.losses import resets_gpu
from bisect_ort.trials.verdict import Verdict

_log = logging.getLogger(__name__)

MOST_CONDITIONS, MOST_TRIALS_OF_A_KIND = 6, 6
MOST_FAILURES, MOST_COSTLY_FAILURES = 45, 3
LARGEST_VARIED = 64 * 1024**2  # bytes
_MOST_OPERATORS_NAMED = 3
# The kinds of variation, the most telling first.
KINDS: tuple[Kind, ...] = (
    variations.without_empty_tensors,
    operand_variations.with_other_caches,
    operand_variations.with_spanning_indices,
    lambda case: itertools.chain(variations.with_usual_types(case), variations.with_floats_for_integers(case)),
    variations.with_default_attributes,
    form_variations.with_whole_scales,
    rank_variations.with_other_ranks,
    operand_variations.with_expanded_operands,
    variations.with_tame_values,
    variations.without_negative_integers,
    operand_variations.with_other_optional_values,
    variations.with_other_dynamism,
    operand_variations.with_other_constants,
)
# These are tried only if those have found nothing.
FURTHER_KINDS: tuple[Kind, ...] = (
    form_variations.with_separate_keys_and_values,
    form_variations.with_optional_types,
    form_variations.with_further_inputs,
    attribute_variations.with_exchanged_axes,
    form_variations.with_inner_outputs,
    form_variations.at_nearby_opsets,
    operand_variations.without_broadcasting,
    form_variations.with_fewer_operands,
    size_variations.without_sizes_of_one,
    size_variations.with_other_sizes,
    form_variations.with_one_scale,
    attribute_variations.with_other_attributes,
    operand_variations.with_one_other_constant,
    rank_variations.without_last_axes,
    rank_variations.with_more_axes,
    rank_variations.with_one_higher_operand,
)
# These come last. They tell least, since they may leave a node little to do.
LAST_KINDS: tuple[Kind, ...] = (
    form_variations.with_plain_integers,
    size_variations.with_sizes_of_one,
    variations.with_unusual_types,
)
# These make a case plainer, so they can be made on top of each other.
SIMPLIFYING_KINDS: tuple[Kind, ...] = (
    form_variations.with_separate_keys_and_values,
    variations.without_empty_tensors,
    rank_variations.with_usual_rank,
    operand_variations.with_spanning_indices,
    operand_variations.without_broadcasting,
    variations.with_usual_types,
    variations.with_default_attributes,
    operand_variations.with_other_caches,
    operand_variations.with_other_optional_values,
    form_variations.with_one_scale,
    form_variations.with_whole_scales,
    variations.with_tame_values,
    variations.without_negative_integers,
    variations.with_static_shapes,
    size_variations.without_sizes_of_one,
    form_variations.with_further_inputs,
    form_variations.with_inner_outputs,
)
_IN_THE_NUMBERS = (
    variations.without_empty_tensors,
    variations.with_usual_types,
    lambda case: itertools.chain(variations.with_tame_values(case), variations.with_other_values(case)),
)


@dataclass(frozen=True)
class Trigger:
    """The aspects of a repro of which each, changed alone, makes it pass."""

    conditions: tuple[Condition, ...] = ()  # the most telling first
    twins: tuple[Case, ...] = ()  # for each, the variation that passed


def find_trigger(harness: Harness, fault: Fault, repro: Repro, evidence: Evidence) -> Trigger:
    """Returns the conditions under which the repro fails, each with a variation that passes."""
    if not (may_have_a_trigger(fault, evidence) and _can_be_varied(repro.case)):
        return Trigger()
    search = _TriggerSearch(harness, repro)
    most = 1 if search.is_resetting else MOST_CONDITIONS  # a second condition is not worth a reset of the GPU
    found = list(itertools.islice(search.all_passing(evidence), most))
    if repro.oracle.threshold and any(each.aspect == "values" for each in found):
        # A lower rank that drops elements may only have dropped the harmful value.
        found = [each for each in found if each.aspect != "rank" or each.case.data_bytes >= repro.case.data_bytes]
    return Trigger(tuple(_condition(each, repro.case) for each in found), tuple(each.case for each in found))


def may_have_a_trigger(fault: Fault, evidence: Evidence) -> bool:
    """Whether the cause can be in the nodes, and is not a version, a setting, drift, or the size of a whole model."""
    return not (
        evidence.unsupported_version or evidence.harmful_settings or fault.search.size_dependence or fault.is_drift
    )


def check_for_the_trigger_of(harness: Harness, larger: Repro) -> Callable[[Case], bool] | None:
    """Finds changes with which a failing case passes. Returns a check of whether another case passes with them too."""
    if not _can_be_varied(larger.case):
        return None
    search = _TriggerSearch(harness, larger)
    single = search.first_of(KINDS) or search.first_of(FURTHER_KINDS)
    changes = [single] if single else search.by_several_changes()

    def passes_with_the_changes(case: Case) -> bool:
        again, search = repeated_on(case, changes), _TriggerSearch(harness, replace(larger, case=case))
        return again is not None and search.judge(again[-1].made.case) is Verdict.PASS

    return passes_with_the_changes if changes else None


def conditions_in_the_numbers(harness: Harness, repro: Repro) -> list[Condition]:
    """Returns only those conditions of the trigger that are about types, values and empty tensors."""
    found = _TriggerSearch(harness, repro).by_kind(_IN_THE_NUMBERS) if _can_be_varied(repro.case) else ()
    return [_condition(each, repro.case) for each in found]


def _can_be_varied(case: Case) -> bool:
    return case.may_infer and case.data_bytes <= LARGEST_VARIED


class _TriggerSearch(Search):
    """Lets a variation pass if it runs on the provider and gives the right results. It allows only so many failures."""

    def __init__(self, harness: Harness, repro: Repro) -> None:
        super().__init__(repro.case)
        self._harness, self._oracle = harness, repro.oracle
        self._experiments = Experiments(harness, repro.oracle, repro.case)
        self._failures_left = MOST_COSTLY_FAILURES if repro.oracle.is_costly else MOST_FAILURES
        self.is_resetting = resets_gpu(self._oracle.target, repro.failure)  # each failure resets the GPU
        self._losses_at_start = self._losses_before_this_kind = harness.trials.losses.count
        self._violations = violations(repro.case)

    def all_passing(self, evidence: Evidence) -> Variations:
        """Yields the variations that pass, the most telling first."""
        case = self.case
        if false := evidence.false_declarations:
            mended = case.with_model(without_declarations(case.draft(), {each.name for each in false}))
            failing = f"with {false[0].name!r} declared as {false[0].declared} while it is {false[0].real}"
            yield Variation("declared_shape", mended, failing, "without that declaration")
            return
        aspects = set[str]()
        for variation in self._by_usual_kinds(evidence):
            aspects.add(variation.aspect)
            yield variation
        if not aspects and (further := self.first_of(FURTHER_KINDS)):
            aspects.add(further.made.aspect)
            yield further.made
        if not aspects or (self._oracle.threshold and "values" not in aspects):  # a fix needs to know if values matter
            for variation in self.by_kind([variations.with_other_values]):
                aspects.add(variation.aspect)
                yield variation
        if aspects:
            return
        if several := self.by_several_changes():
            yield as_one_variation(several)
        elif last := self.first_of(LAST_KINDS):
            yield last.made

    def _renew_allowance(self) -> None:
        """Allows a new search its own failures, unless each of them is costly."""
        if not self._oracle.is_costly:
            self._failures_left = MOST_FAILURES

    def _by_usual_kinds(self, evidence: Evidence) -> Variations:
        case = self.case
        for variation in variations.with_other_dynamism(case) if self.is_resetting and evidence.static_helps else ():
            if self.judge(variation.case, is_known_to_help=True) is Verdict.PASS:
                yield variation
        if rule := size_rule(self.judge, case):
            yield rule
        record = self._harness.reference.record
        yield from self.by_kind([partial(operand_variations.without_inner_empties, record=record), *KINDS])

    def first_of(self, kinds: Iterable[Kind]) -> RepeatableChange | None:
        """Returns the first variation that passes. Each kind gets a few trials."""
        self._renew_allowance()
        for kind in kinds:
            if kind is variations.with_unusual_types and self._oracle.threshold:
                continue  # a coarser type would hide a small error
            self._losses_before_this_kind = self._harness.trials.losses.count
            if found := self.first_passing(itertools.islice(self._worth_a_trial(kind), MOST_TRIALS_OF_A_KIND)):
                return RepeatableChange(kind, found)
        return None

    def _worth_a_trial(self, kind: Kind) -> Variations:
        """Yields the distinct variations that keep the operators, are valid, and run on the reference."""
        seen, operators = {self.case.digest}, set(self.case.operators) - {"Constant"}
        for variation in itertools.takewhile(lambda _: self._may_fail(), kind(self.case)):
            varied = variation.case
            if varied.digest not in seen and operators == set(varied.operators) - {"Constant"}:
                seen.add(varied.digest)
                if self.is_sound(varied) and self._is_accepted(varied):
                    yield variation

    def _is_accepted(self, case: Case) -> bool:
        """Whether the reference runs a case, if it runs the repro. ONNX cannot check the runtime's own operators."""
        reference = self._harness.reference
        if not (reference.exists and self._oracle.has_expected_outputs):
            return True
        return reference.observe(case, self._oracle.reference_seconds, keep_outputs=True).ran_through

    def by_several_changes(self) -> list[RepeatableChange]:
        """Returns changes with which the case passes if all are made, or none."""

        def judge(case: Case) -> Verdict:
            is_worth_it = self._may_fail() and self.is_sound(case) and self._is_accepted(case)
            return self.judge(case) if is_worth_it else Verdict.INVALID

        self._renew_allowance()
        self._losses_before_this_kind = self._harness.trials.losses.count
        return several_changes(judge, self.case, SIMPLIFYING_KINDS)

    def by_kind(self, kinds: Iterable[Kind]) -> Variations:
        """Yields what passes of each kind of variation. A kind is given up once it has reset the GPU."""
        for kind in kinds:
            self._losses_before_this_kind = self._harness.trials.losses.count
            yield from self.passing(kind(self.case))

    def judge(self, varied: Case, *, is_known_to_help: bool = False) -> Verdict:
        if not (is_known_to_help or self._may_fail()) or varied.digest == self.case.digest or not self.is_sound(varied):
            return Verdict.INVALID
        verdict, seen = self._experiments.outcome(self._oracle.target, varied)
        if verdict is not Verdict.PASS:
            self._failures_left -= 1
            return verdict
        if any(each.sort == "nan" for each in seen.differences or ()):
            return Verdict.INVALID  # rounding may excuse that, as where nothing varies, but it makes no twin
        should_compare = self._oracle.has_expected_outputs and self._harness.trials.can_compare
        is_compared = seen.differences is not None or not should_compare
        return Verdict.PASS if is_compared and self._stays_on_the_provider(varied) else Verdict.INVALID

    def _may_fail(self) -> bool:
        """Whether one more failure is affordable, in trials and in resets of the GPU."""
        losses = self._harness.trials.losses
        if losses.count > self._losses_before_this_kind or losses.count - self._losses_at_start >= MOST_COSTLY_FAILURES:
            return False
        return self._failures_left > 0 and not (self.is_resetting and losses.are_used_up)

    def is_sound(self, varied: Case) -> bool:
        """Whether a variation is valid, and breaks no precondition of an operator that the repro keeps."""
        return super().is_sound(varied) and violations(varied) <= self._violations

    def _stays_on_the_provider(self, case: Case) -> bool:
        """Whether the provider takes no less of a case than of the repro. A pass on the CPU provider says nothing."""
        if self._oracle.target.provider == CPU or not self._harness.trials.can.log:
            return True
        before, after = (self._experiments.log_of(each).node_counts for each in (self.case, case))
        return set(after) != {CPU} and after.get(CPU, 0) <= before.get(CPU, 0)


def _subject(operators: Collection[str]) -> str:
    distinct = list(dict.fromkeys(operators))
    return " + ".join(distinct) if 0 < len(distinct) <= _MOST_OPERATORS_NAMED else "The repro"


def _condition(variation: Variation, repro: Case) -> Condition:
    subject = variation.operator or _subject(repro.operators)
    text = f"{subject} fails {variation.failing}, and passes {variation.passing}."
    _log.info("Trigger: %s", text)
    return Condition(variation.aspect, text, variation.failing)
