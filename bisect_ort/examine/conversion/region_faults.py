"""Makes a repro of a converted region, with the original's answer as its expected output."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import helper

from bisect_ort.errors import BadInputError
from bisect_ort.examine.conversion.comparison import Comparison
from bisect_ort.examine.conversion.isolation import alone, original_values
from bisect_ort.examine.conversion.pairing import Pairing, Region
from bisect_ort.examine.conversion.reasons import reason_for
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.fault import Lead
from bisect_ort.facts.findings import Confirmed, Finding
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature, signature_in
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.anonymize import anonymized
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.case_files import read_case, write_case
from bisect_ort.graph.data import data_tensors, read_data
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.graph.walk import unused_name, value_names
from bisect_ort.reduction.regions import Counterparts, Shrinker
from bisect_ort.report.workspace import remove
from bisect_ort.runtime.target import Target
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import listed

MOST_REGIONS_TRIED = 6
CLEARLY_WRONG = 0.1
MOST_REAL_VALUES = 256  # in an anonymized repro
_CONVERTER = "the converter that wrote the model"


def first_confirmed(
    trials: Trials,
    subject: Subject,
    comparison: Comparison,
    failure: Failure,
    inputs: InputSet,
    scratch: Path,
    *,
    anonymize: bool,
) -> tuple[Finding, Region] | None:
    """The costliest region that is wrong from its written files, in a new process."""
    readings, whole = comparison.readings, replace(comparison.yardstick.converted, file=None)
    ranked = [group.regions[0] for group in comparison.ranking.costliest if readings[group.regions[0]].error]
    for region in sorted(ranked[:MOST_REGIONS_TRIED], key=lambda region: readings[region].overflows_on_entry):
        pairing = comparison.pairing_of(region)
        if (values := original_values(pairing, [region])) is None:
            continue
        nodes, answers = alone(pairing, region, values), values[region.value]
        runs = range(len(answers)) if (worst := readings[region].worst_run) is None else [worst]
        real = _repros(
            pairing, region, [answers[run] for run in runs], nodes.with_runs([nodes.runs[run] for run in runs])
        )
        shrunk = _shrunk(trials, subject.target, comparison, region, nodes, runs, anonymize=anonymize)
        trials.begin("confirm")
        for case, expected in itertools.chain(shrunk, real):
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
                return Finding(lead, repro, diagnosis), region
    return None


def _shrunk(
    trials: Trials,
    target: Target,
    comparison: Comparison,
    region: Region,
    nodes: Case,
    runs: Iterable[int],
    *,
    anonymize: bool,
) -> list[tuple[Case, list[Feeds]]]:
    """The region's repro with small sizes and made-up values, as far as it stays as wrong.

    There is none if no run is wrong alone. Privacy is not traded for the limits.
    """
    trials.begin("simplify")
    pairing = comparison.pairing_of(region)
    slicer = Slicer(pairing.original.recorder, may_invent=False)
    if (original := slicer.build(region.original_nodes, [pairing.matches[region.value]])) is None:
        return []
    for run in runs:
        start = Counterparts(*(each.with_runs([each.runs[run]]) for each in (nodes, original)))
        judge = _Judge(trials, target, pairing, region)
        if judge.repro_of(start):
            shrinker = Shrinker(start, lambda each: bool(judge.repro_of(each)))  # noqa: B023
            with (
                contextlib.suppress(BudgetSpentError),
                contextlib.nullcontext() if anonymize else trials.within_budget(),
            ):
                shrinker.shrink()
            return list(filter(None, [judge.repro_of(shrinker.best)]))
    return []


class _Judge:
    """The first difference that it is shown is the fault. A later one must fail alike, or be about as far off."""

    def __init__(self, trials: Trials, target: Target, pairing: Pairing, region: Region) -> None:
        self._trials, self._target, self._pairing, self._region = trials, target, pairing, region
        self._oracle: Oracle | None = None
        self._least_distance = 0.0

    def repro_of(self, sides: Counterparts) -> tuple[Case, list[Feeds]] | None:
        if not (outputs := self._trials.record(sides.original)):
            return None
        trial = Trial(self._target, self._trials.rules.full_seconds, compare=True)
        for case, expected in _repros(self._pairing, self._region, list(outputs[0].values()), sides.converted):
            seen = self._trials.observe_against(case, trial, expected, sides.original.digest)
            if self._oracle is None:
                self._oracle = _oracle_for(self._target, case, seen, trial.seconds)
                self._least_distance = (seen.distance or 0) / 2
            is_same = self._oracle is not None and self._oracle.verdict_on(case, seen) is Verdict.SAME
            if is_same and (seen.distance or 0) >= self._least_distance:
                return case, expected
        return None


def _oracle_for(target: Target, case: Case, seen: Observation, seconds: float) -> Oracle | None:
    """None if the region gives the original's answer."""
    if seen.failure:
        return Oracle(target, signature_in(case, seen.failure), seconds)
    if worst := Threshold().worst(seen.differences):
        threshold = Threshold(worst.sort, min(CLEARLY_WRONG, worst.relative / 2))
        return Oracle(target, Signature("mismatch", "run", sort=worst.sort), seconds, threshold)
    return None


def _refuse_to_publish_real_values(case: Case) -> None:
    """A few that the fault needs may stay, as in any repro, and the summary lists them. A layer's weights may not."""
    names = [tensor.name for tensor in data_tensors(case) if tensor.name not in case.synthetic]
    real = sum(np.count_nonzero(array) for arrays in read_data(case, names).values() for array in arrays)
    if real > MOST_REAL_VALUES:
        raise BadInputError(
            f"--anonymize cannot take your values out of the repro of {listed(case.operators[:5])}: with others, the "
            f"conversion's fault does not show. {real:,} would stay. Leave --anonymize out, and do not share the repro."
        )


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
    worst = Threshold().worst(seen.differences)
    failure = seen.failure or (as_failure(worst, "the original") if worst else None)
    if failure is None or (oracle := _oracle_for(target, case, seen, seconds)) is None:
        return None
    if anonymize:
        _refuse_to_publish_real_values(case)
    return Confirmed(
        case=case,
        folder=folder,
        oracle=oracle,
        failure=failure,
        mismatch=Mismatch(worst, pairs=seen.pairs) if worst else None,
        expected=expected,
        reference_failure=None,
        names=names,
    )
