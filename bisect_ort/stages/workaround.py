"""Finds the narrowest change of settings that makes the user's whole model pass, and verifies it there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bisect_ort.diagnose.cures import Cure, broad_cures, culpable_optimizers
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.errors import UnconfirmedError
from bisect_ort.findings import Experiment, Workaround
from bisect_ort.graph.case import Case
from bisect_ort.graph.types import named_sizes
from bisect_ort.oracle.lab import Trial
from bisect_ort.oracle.oracle import Oracle
from bisect_ort.oracle.verdict import Verdict
from bisect_ort.stages.context import Context
from bisect_ort.stages.finding import Finding
from bisect_ort.stages.numbers import examine_numbers, is_suspicious
from bisect_ort.stages.reproduce import uses_provider


@dataclass
class Search:
    workaround: Workaround | None
    experiments: list[Experiment]
    new_failure: str | None = None  # what the whole model does under the narrowest cure


def find_workaround(context: Context, finding: Finding, cures: Sequence[Cure], *, static_helps: bool) -> Search:
    """A cure for the repro may miss the whole model, where another optimizer can take over the pattern."""
    search, oracle = Search(None, []), finding.oracle
    verdict = Verdict.INVALID

    def candidates() -> Iterator[Cure]:
        yield from cures[:1]
        if cures and cures[0].disabled_optimizers and verdict in (Verdict.SAME, Verdict.OTHER):
            names = culpable_optimizers(Experiments(oracle, finding.whole))
            yield from [Cure(disabled_optimizers=tuple(names))] if names else []
        if search.new_failure:  # broader settings would only hide a second fault
            return
        yield from cures[1:]
        if static_helps and (sizes := named_sizes(context.original)):
            yield Cure(free_dimensions=sizes)
        yield from broad_cures(oracle.target) if cures else ()

    tried = []
    for cure in candidates():
        if cure not in tried:
            tried.append(cure)
            verdict = verify(context, finding, cure, search)
            if verdict is Verdict.PASS:
                break
    return search


def verify(context: Context, finding: Finding, cure: Cure, search: Search) -> Verdict:
    lab, oracle = context.lab, finding.oracle
    whole = (
        context.untouched.with_runs(finding.whole.runs)
        if finding.whole.model is context.original.model
        else context.untouched
    )
    search_limit, lab.seconds = lab.seconds, context.options.timeout_seconds or context.patient_limit
    try:
        verdict, result = _try_on_whole(
            context, replace(oracle, target=cure.applied_to(lab.target)), whole, cure, search
        )
    finally:
        lab.seconds = search_limit
    search.experiments.append(Experiment(f"the whole model, {cure}", result))
    if verdict is Verdict.OTHER:
        search.new_failure = search.new_failure or f"With {cure}, the whole model {result}."
    return verdict


def _try_on_whole(context: Context, oracle: Oracle, whole: Case, cure: Cure, search: Search) -> tuple[Verdict, str]:
    lab, workaround = context.lab, cure.as_workaround()
    if not whole.runs:
        return Verdict.INVALID, "cannot be run, for lack of inputs"
    for attempt in range(oracle.tries):
        seen = lab.observe(whole, Trial(oracle.target, compare=True, fresh=oracle.isolated, attempt=attempt))
        if seen.obstacle:
            return Verdict.INVALID, "cannot be run"
        if seen.failure and oracle.verdict_on(whole, seen) is Verdict.SAME:
            return Verdict.SAME, "fails the same way"
        if seen.failure:
            return Verdict.OTHER, f"fails in a new way: {seen.failure.headline.lower()}"
        if worst := is_suspicious(lab, whole, seen):
            break
    if worst:
        history = list(lab.history)  # this search is not the repro's
        try:
            outcome = examine_numbers(context, whole, oracle.target, worst)
        except UnconfirmedError:
            return Verdict.INVALID, "gave a wrong result once, and not again"
        finally:
            lab.history = history
            lab.begin("workaround")
        if isinstance(outcome, Finding):
            is_same = oracle.signature.matches(outcome.oracle.signature)
            return (
                (Verdict.SAME, "still gives a wrong result")
                if is_same
                else (Verdict.OTHER, "fails in a new way: a wrong result")
            )
        if outcome.notes:
            return Verdict.INVALID, "differs from the reference, and a limit ended the check"
        workaround = replace(workaround, agreement="random" if outcome.status == "random" else "drift")
    elif seen.differences is not None:
        workaround = replace(workaround, agreement="agrees")
    if not uses_provider(lab, whole, oracle.target):
        return Verdict.INVALID, "falls back to the CPU provider"
    search.workaround = workaround
    return Verdict.PASS, "passes"
