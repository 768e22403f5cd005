"""`--original`: judges a converted model by the answers of the model that it was made from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import helper

from bisect_ort.conversion.comparison import Comparison, Yardstick
from bisect_ort.conversion.isolation import alone, original_values
from bisect_ort.conversion.pairing import Pairing, Region
from bisect_ort.conversion.reasons import reason_for
from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature, signature_in
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.anonymize import anonymized
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.functions import Place
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.graph.walk import unused_name, value_names
from bisect_ort.numerics.inquiry import Inconclusive
from bisect_ort.numerics.overflow import find_overflow
from bisect_ort.output.report import Conversion, Diagnosis, Mismatch, RegionCost, TradeOff
from bisect_ort.output.repro_folder import read_case, write_case
from bisect_ort.output.text import shortened
from bisect_ort.output.workspace import remove
from bisect_ort.settings.options import Options
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.trials.trials import Trials
from bisect_ort.units import format_share
from bisect_ort.workflow.examine import in_one_session, require_provider
from bisect_ort.workflow.findings import Confirmed, Finding
from bisect_ort.workflow.input_sets import Explorer, InputSet
from bisect_ort.workflow.outcomes import Lead, Passes, Watcher
from bisect_ort.workflow.subject import Subject

MOST_REGIONS_TRIED, MOST_REGIONS_LISTED, MOST_PLOTTED = 6, 10, 2000
CLEARLY_WRONG = 0.1
_CONVERTER = "the converter that wrote the model"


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
            may_infer = reference.failure is None or reference.failure.kind == "error"
            comparison = Comparison(yardstick, original, subject.target, may_infer=may_infer)
            trials.begin("search")
            if not comparison.is_the_cause:
                return _innocent(summary)
            is_ranked = comparison.rank(for_a_fix=options.wants_fix)
            if not (comparison.is_beyond_doubt or comparison.has_few_culprits):
                summary = described(subject, comparison, summary, with_steps=True)
                return Passes("drift", coverage=explorer.coverage(), conversion=summary)
    except BudgetSpentError:
        return Inconclusive("It differs from the original, and a limit ended the search for the cause.")
    fault = _first_confirmed(trials, subject, comparison, failure, inputs, scratch, anonymize=options.anonymize)
    if fault is None:
        return _innocent(summary)
    command = subject.resume_command and f"{subject.resume_command} --fix"
    summary = replace(described(subject, comparison, summary), original_nodes=fault[1], command=command)
    return Broken(
        replace(fault[0], lead=replace(fault[0].lead, is_stopped=not is_ranked), conversion=summary), comparison
    )


def _innocent(summary: Conversion) -> Innocent:
    what = "fails" if summary.error is None else f"is off the original by {format_share(summary.error)}"
    return Innocent(f"The model {what}, but no region that the conversion changed explains that.")


def expected_of(trials: Trials, original: Case) -> list[Feeds]:
    """The original's answers, without those that depend on random numbers."""
    seen = trials.on_reference(original, trials.rules.full_seconds, keep_outputs=True)
    if not seen.ran_through or (outputs := trials.record(original)) is None:
        why = shortened(" ".join((seen.failure.message if seen.failure else seen.obstacle or "").split()), 400)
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


def places_in(subject: Subject, comparison: Comparison, region: Region) -> tuple[list[Place], list[Place]]:
    """The nodes of a region in the converted model, and in the original."""
    assert subject.source
    pairing = comparison.pairing_of(region)
    ours, theirs = (side.recorder.index.nodes for side in (pairing.converted, pairing.original))
    return (
        [subject.origins.place_of(ours[position]) for position in region.nodes],
        [subject.source.origins.place_of(theirs[position]) for position in region.original_nodes],
    )


def described(subject: Subject, comparison: Comparison, summary: Conversion, *, with_steps: bool = False) -> Conversion:
    readings, costs = comparison.readings, []
    for group in comparison.ranking.costliest[:MOST_REGIONS_LISTED]:
        nodes = [places_in(subject, comparison, region)[1][-1] for region in group.regions]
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


def _first_confirmed(
    trials: Trials,
    subject: Subject,
    comparison: Comparison,
    failure: Failure,
    inputs: InputSet,
    scratch: Path,
    *,
    anonymize: bool,
) -> tuple[Finding, list[Place]] | None:
    """The costliest region that is wrong from its written files, in a new process, and its nodes in the original."""
    trials.begin("confirm")
    readings, whole = comparison.readings, replace(comparison.yardstick.converted, file=None)
    ranked = [group.regions[0] for group in comparison.ranking.costliest if readings[group.regions[0]].error]
    for region in sorted(ranked[:MOST_REGIONS_TRIED], key=lambda region: readings[region].overflows_on_entry):
        pairing = comparison.pairing_of(region)
        if (values := original_values(pairing, [region])) is None:
            continue
        nodes, answers = alone(pairing, region, values), values[region.value]
        if (run := readings[region].worst_run) is not None:
            nodes, answers = nodes.with_runs([nodes.runs[run]]), [answers[run]]
        for case, expected in _repros(pairing, region, answers, nodes):
            if repro := _confirmed(trials, subject, case, expected, scratch / "repro", anonymize=anonymize):
                blame, sentence = reason_for(pairing, region, readings[region], values)
                lead = Lead(
                    whole=whole,
                    failure=failure,
                    oracle=repro.oracle,
                    best=case,
                    located=case,
                    inputs=inputs,
                    mismatch=repro.mismatch,
                )
                diagnosis = Diagnosis(
                    blame=blame, sentence=sentence, report_to=_CONVERTER if blame == "conversion" else None
                )
                return Finding(lead, repro, diagnosis), places_in(subject, comparison, region)[1]
    return None


def _repros(
    pairing: Pairing, region: Region, answers: Sequence[Feed], case: Case
) -> Iterator[tuple[Case, list[Feeds]]]:
    """The region with the original's answer. If its type cannot hold that: with a cast, or the nearest value."""
    name = region.value
    if (
        answers[0].shape is None
        or answers[0].dtype is None
        or pairing.dtype(name, answers[0].dtype) == answers[0].dtype
    ):
        yield case, [{name: answer} for answer in answers]
        return
    wide = [np.asarray(answer.load()) for answer in answers]
    narrow = [pairing.as_converted(name, array) for array in wide]
    if is_float(narrow[0].dtype) and any(
        (np.isfinite(a) != np.isfinite(b)).any() for a, b in zip(wide, narrow, strict=True)
    ):
        model, code = case.draft(), helper.np_dtype_to_tensor_dtype(wide[0].dtype)
        result = unused_name(f"{name}_as_original", value_names(model))
        model.graph.node.append(helper.make_node("Cast", [name], [result], to=code))
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info(result, code, None))
        yield case.with_model(model), [{result: answer} for answer in answers]
        end = float(float_limits(narrow[0].dtype).max)  # the CPU provider skips a cast that is undone at once
        narrow = [
            pairing.as_converted(name, np.where(np.isfinite(array), array.clip(-end, end), array)) for array in wide
        ]
    yield case, [{name: Feed.of(array)} for array in narrow]


def _confirmed(
    trials: Trials, subject: Subject, case: Case, expected: list[Feeds], folder: Path, *, anonymize: bool
) -> Confirmed | None:
    names, target = None, subject.target
    if anonymize:
        case, names = anonymized(case, target.free_dimensions)
        expected = [{names["tensor"][name]: feed for name, feed in run.items()} for run in expected]
        target = replace(target, free_dimensions={})
    remove(folder)
    write_case(folder, case)
    seconds = trials.rules.full_seconds
    seen = trials.observe_against(
        read_case(folder), Trial(target, seconds, compare=True, fresh=True, plot=True), expected
    )
    if seen.failure:
        failure, mismatch, oracle = seen.failure, None, Oracle(target, signature_in(case, seen.failure), seconds)
    elif worst := Threshold().worst(seen.differences):
        failure, mismatch = as_failure(worst, "the original"), Mismatch(worst, pairs=seen.pairs)
        threshold = Threshold(worst.sort, min(CLEARLY_WRONG, worst.relative / 2))
        oracle = Oracle(target, Signature("mismatch", "run", sort=worst.sort), seconds, threshold)
    else:
        return None
    return Confirmed(
        case=case,
        folder=folder,
        oracle=oracle,
        failure=failure,
        mismatch=mismatch,
        expected=expected,
        reference_failure=None,
        names=names,
    )
