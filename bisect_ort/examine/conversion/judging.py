"""`--original`: judges a converted model by the answers of the model that it was made from."""

from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.examine.conversion.comparison import Comparison, Yardstick
from bisect_ort.examine.conversion.pairing import Region
from bisect_ort.examine.conversion.region_faults import first_confirmed
from bisect_ort.examine.examine import in_one_session, require_provider
from bisect_ort.examine.input_sets import INPUTS_CUT_SHORT, Explorer
from bisect_ort.examine.numerics.inquiry import Inconclusive
from bisect_ort.examine.numerics.overflow import find_overflow
from bisect_ort.facts.costs import Conversion, RegionCost, TradeOff
from bisect_ort.facts.fault import Passes, Watcher
from bisect_ort.facts.findings import Finding
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.functions import Place
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.settings.options import Options
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.trials import Trials
from bisect_ort.units import format_share, one_line

MOST_REGIONS_LISTED, MOST_PLOTTED = 10, 2000


@dataclass(frozen=True)
class Broken:
    """The conversion is at fault."""

    fault: Finding
    comparison: Comparison


@dataclass(frozen=True)
class Innocent:
    """The model fails or is off, but not by its conversion. It is to be examined like any other."""

    note: str


def examine_conversion(
    trials: Trials, subject: Subject, options: Options, scratch: Path, watch: Watcher
) -> Passes | Inconclusive | Broken | Innocent:
    assert subject.source
    if subject.input_problem:
        raise subject.input_problem
    explorer = Explorer(trials, replace(subject, original=subject.source.case, untouched=subject.source.case))
    (inputs,) = in_one_session(list(explorer.sets()))
    original, converted = subject.source.case.with_runs(inputs.runs), subject.untouched.with_runs(inputs.runs)
    trials.begin("reproduce")
    trials.show_progress(converted.node_count)
    yardstick = Yardstick(trials, expected_of(trials, original), converted)
    seen = yardstick.observe(converted, subject.target, fresh=True)
    if seen.obstacle:
        raise RuntimeUnusableError(f"The model could not be run: {seen.obstacle}")
    summary = Conversion(original=subject.source.name, error=None if seen.failure else yardstick.error(seen))
    if yardstick.is_close(seen):
        require_provider(trials, subject)
        if explorer.is_cut_short:
            return Inconclusive(INPUTS_CUT_SHORT)
        notes = (overflow.warning,) if (overflow := find_overflow(trials, converted)) else ()
        return Passes(coverage=explorer.coverage(), conversion=summary, notes=notes)
    failure = seen.failure or _as_failure(seen)
    watch.sighted(failure)
    reference = trials.on_reference(converted)
    if seen.failure and reference.ran_through:
        return Innocent("The reference runs the converted model, so the conversion is not what fails.")
    try:
        with trials.within_budget():
            trials.begin("match")
            if reference.died_loading:
                yardstick = replace(yardstick, converted=replace(converted, may_infer=False))
            comparison = Comparison(yardstick, original, subject.target)
            trials.begin("search")
            if not comparison.is_the_cause:
                return _innocent(summary)
            is_ranked = comparison.rank(for_a_fix=options.wants_fix)
            if not (comparison.is_beyond_doubt or comparison.has_few_culprits):
                summary = described(subject, comparison, summary, with_steps=True)
                if explorer.is_cut_short:
                    return Inconclusive(INPUTS_CUT_SHORT)
                return Passes("drift", coverage=explorer.coverage(), conversion=summary)
    except BudgetSpentError:
        return Inconclusive("It differs from the original, and a limit ended the search for the cause.")
    found = first_confirmed(trials, subject, comparison, failure, inputs, scratch, anonymize=options.anonymize)
    if found is None:
        return _innocent(summary)
    (fault, region), command = found, subject.resume_command and f"{subject.resume_command} --fix"
    nodes = original_places(subject, comparison, region)
    summary = replace(described(subject, comparison, summary), original_nodes=nodes, command=command)
    return Broken(replace(fault, lead=replace(fault.lead, is_stopped=not is_ranked), conversion=summary), comparison)


def _innocent(summary: Conversion) -> Innocent:
    what = "fails" if summary.error is None else f"is off the original by {format_share(summary.error)}"
    return Innocent(f"The model {what}, but no region that the conversion changed explains that.")


def expected_of(trials: Trials, original: Case) -> list[Feeds]:
    """The original's answers, without those that depend on random numbers."""
    seen = trials.on_reference(original, trials.rules.full_seconds, keep_outputs=True)
    if not seen.ran_through or (outputs := trials.record(original)) is None:
        why = one_line((seen.failure.message if seen.failure else seen.obstacle or ""), 400)
        raise BadInputError(f"The reference cannot run the original, so it has no answers to compare with: {why}")
    by_chance = random_values(Index(original.model.graph))
    expected: list[Feeds] = [{name: feed for name, feed in run.items() if name not in by_chance} for run in outputs]
    if not all(expected):
        raise BadInputError(
            "Every output of the original depends on random numbers, so --original cannot compare them."
        )
    return expected


def _as_failure(seen: Observation) -> Failure:
    worst = Threshold().worst(seen.differences)
    return as_failure(worst, "the original") if worst else Failure("mismatch", "run", "", sort="values")


def original_places(subject: Subject, comparison: Comparison, region: Region) -> list[Place]:
    assert subject.source
    nodes = comparison.pairing_of(region).original.recorder.index.nodes
    return [subject.source.origins.place_of(nodes[position]) for position in region.original_nodes]


def described(subject: Subject, comparison: Comparison, summary: Conversion, *, with_steps: bool = False) -> Conversion:
    readings, costs = comparison.readings, []
    for group in comparison.ranking.costliest[:MOST_REGIONS_LISTED]:
        nodes = [original_places(subject, comparison, region)[-1] for region in group.regions]
        costs.append(RegionCost(nodes[:MOST_REGIONS_LISTED], len(nodes), readings[group.regions[0]].error, group.cost))
    along = [(max(region.nodes), reading.error) for region, reading in readings.items() if reading.error]
    plotted = sorted(sorted(along, key=lambda point: -point[1])[:MOST_PLOTTED])
    steps = [TradeOff(len(step.regions), step.size, step.error) for step in comparison.steps] if with_steps else []
    return replace(
        summary,
        matched=comparison.matched,
        changed_regions=len(comparison.suspects),
        costs=costs,
        errors_along=plotted,
        trade_off=steps,
    )
