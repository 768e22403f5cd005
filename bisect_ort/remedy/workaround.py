"""Finds the narrowest change of settings that makes the user's whole model pass."""

import functools
import operator
from dataclasses import replace

from bisect_ort.diagnose.cures import broad_cures, culpable_optimizers
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.diagnosis import Evidence, Experiment
from bisect_ort.facts.fix import Remedies
from bisect_ort.graph.types import named_sizes
from bisect_ort.remedy.request import Request
from bisect_ort.remedy.verify import Remedy, Verification, verify
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict


def change_settings(trials: Trials, request: Request, remedies: Remedies) -> Remedies:
    """With several faults, only all their cures together can make the whole model pass."""
    evidence = [each for each in request.evidence if each]
    if not evidence or len(evidence) < len(request.evidence):
        return remedies
    trials.begin("workaround")
    attempts, notes = _Attempts(trials, request), []
    try:
        with trials.within_budget():
            if len(evidence) == 1:
                _try_from_the_narrowest(attempts, evidence[0])
            elif all(each.cures for each in evidence):
                attempts.verify(functools.reduce(operator.or_, (each.cures[0] for each in evidence)))
    except BudgetSpentError:
        notes.append("A limit was reached before the search for a workaround was finished.")

    passing = attempts.first_with(Verdict.PASS)
    if other := attempts.first_with(Verdict.OTHER):
        sentences = [f"With {other[0]}, the whole model {other[1].result}."]
        if passing:
            sentences.append("The workaround covers that too.")
        if not request.options.all:
            sentences.append("Use --all to find every fault.")
        notes.append(" ".join(sentences))
    experiments = [Experiment(f"the whole model, {cure}", verified.result) for cure, verified in attempts.results]
    return replace(
        remedies,
        workaround=passing[0].as_workaround(passing[1].agreement) if passing else None,
        experiments=(*remedies.experiments, *experiments),
        notes=(*remedies.notes, *notes),
    )


class _Attempts:
    """The cures that have been tried on the whole model. They are kept here so that a limit loses none."""

    def __init__(self, trials: Trials, request: Request) -> None:
        self.trials, self.whole, self.oracle = trials, request.whole, request.oracle
        self.results: list[tuple[Cure, Verification]] = []

    def verify(self, cure: Cure) -> Verdict:
        for tried, verification in self.results:
            if tried == cure:
                return verification.verdict
        remedy = Remedy(self.whole, cure.applied_to(self.oracle.target))
        self.results.append((cure, verify(self.trials, remedy, self.oracle)))
        return self.results[-1][1].verdict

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
    """A cure for the repro may miss the whole model, where another optimizer can take over the pattern."""
    verdict = attempts.verify(cure)
    if cure.disabled_optimizers and verdict in (Verdict.SAME, Verdict.OTHER):
        on_the_whole = Experiments(attempts.trials, attempts.oracle, replace(attempts.whole, file=None))
        if names := culpable_optimizers(on_the_whole):
            return attempts.verify(Cure(disabled_optimizers=tuple(names)))
    return verdict
