"""Finds the narrowest change of settings that makes the user's whole model pass."""

import functools
import logging
import operator
from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.diagnose.cures import broad_cures, culpable_optimizers
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.diagnosis import Evidence, Experiment
from bisect_ort.facts.fault import Fallback, Fault
from bisect_ort.facts.fix import WorkaroundSearch
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.graph.types import named_sizes
from bisect_ort.remedy.verify import Candidate, Verification, as_workaround, verify
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

log = logging.getLogger(__name__)

_ONLY_THESE_SHAPES = Unfinished(
    "inputs", "With fixed dimensions, only the inputs that failed were tried.", blocks_a_pass=False
)


def change_settings(harness: Harness, faults: Sequence[Diagnosed], *, suggests_all: bool) -> WorkaroundSearch:
    """Tries the cures of the repros on the whole model. With several faults, only all of them together can work."""
    evidence = [each.cause.evidence for each in faults if each.cause.evidence]
    if not evidence or len(evidence) < len(faults):
        return WorkaroundSearch()
    harness.progress.begin("workaround")
    attempts = _Attempts(harness, faults[0].fault)
    if len(evidence) == 1:
        _try_from_the_narrowest(attempts, evidence[0])
    elif all(each.cures for each in evidence):
        attempts.verify(functools.reduce(operator.or_, (each.cures[0] for each in evidence)))
    passed, other = attempts.first_with(Verdict.PASS), attempts.first_with(Verdict.OTHER)
    sentences = []
    if other:
        sentences.append(f"With {other[0]}, the whole model {other[1].result}.")
        sentences += ["The workaround covers that too."] if passed else []
        sentences += ["Use --all to find every fault."] if suggests_all else []
    return WorkaroundSearch(
        as_workaround(passed[0], passed[1].passes) if passed else None,
        tuple(Experiment(f"the whole model, {cure}", verified.result) for cure, verified in attempts.results),
        (" ".join(sentences),) if sentences else (),
    )


def verify_settings(harness: Harness, fault: Fault, cure: Cure) -> Verification:
    """Runs the whole model with a cure: on the inputs that failed, and then on every other set that a pass needs."""
    subject = replace(fault.subject, target=cure.applied_to(fault.oracle.target))
    if isinstance(fault, Fallback) and (
        left := harness.placement.of_nodes(subject.untouched, subject.target.keeping_names()).left
    ):
        is_same = any(each.op_type == fault.left.op_type for each in left)
        return Verification(Verdict.SAME if is_same else Verdict.OTHER, f"leaves {left[0].op_type} to the CPU provider")
    has_other_inputs = bool(subject.inputs.generated) and len(fault.inputs.runs) <= len(subject.case.runs)
    if not has_other_inputs:  # the run that failed has the user's own inputs, or every set
        return verify(harness, Candidate.for_the_same_run(fault, subject))
    if cure.free_dimensions:
        verified = verify(harness, Candidate.for_the_same_run(fault, subject))
        return replace(verified, passes=verified.passes.leaving(_ONLY_THESE_SHAPES))
    phase = harness.progress.phase
    try:
        return verify(harness, Candidate(subject, Expectation(cured=fault, needs_only_a_verdict=True)))
    finally:
        harness.progress.begin(phase)


class _Attempts:
    """Tries cures on the whole model, each once."""

    def __init__(self, harness: Harness, fault: Fault) -> None:
        self.harness, self.whole, self.oracle = harness, fault.as_given, fault.oracle
        self.results: list[tuple[Cure, Verification]] = []
        self._fault = fault

    def verify(self, cure: Cure) -> Verdict:
        for tried, verified in self.results:
            if tried == cure:
                return verified.verdict
        verified = verify_settings(self.harness, self._fault, cure)
        log.info("With %s, the whole model %s.", cure, verified.result)
        self.results.append((cure, verified))
        return verified.verdict

    def first_with(self, verdict: Verdict) -> tuple[Cure, Verification] | None:
        return next((result for result in self.results if result[1].verdict is verdict), None)


def _try_from_the_narrowest(attempts: _Attempts, evidence: Evidence) -> None:
    if evidence.cures and _try_narrowest(attempts, evidence.cures[0]) is Verdict.PASS:
        return
    if attempts.first_with(Verdict.OTHER):  # broader settings would only hide a second fault
        return
    broader = list(evidence.cures[1:])
    if evidence.static_helps and (sizes := named_sizes(attempts.whole)):
        broader.append(Cure(free_dimensions=sizes))
    if evidence.cures:
        broader += broad_cures(attempts.oracle.target)
    for cure in broader:
        if attempts.verify(cure) is Verdict.PASS:
            return


def _try_narrowest(attempts: _Attempts, cure: Cure) -> Verdict:
    """Tries the repro's cure. If another optimizer takes over in the whole model, it looks for the culprits there."""
    verdict = attempts.verify(cure)
    if cure.disabled_optimizers and verdict in (Verdict.SAME, Verdict.OTHER):
        on_the_whole = Experiments(attempts.harness, attempts.oracle, replace(attempts.whole, file=None))
        if names := culpable_optimizers(on_the_whole):
            return attempts.verify(Cure(disabled_optimizers=names))
    return verdict
