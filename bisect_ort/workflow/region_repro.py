"""Makes a repro of a converted region, with the original's answer as its expected output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import helper

from bisect_ort.conversion.comparison import Comparison
from bisect_ort.conversion.isolation import alone, original_values
from bisect_ort.conversion.pairing import Pairing, Region
from bisect_ort.conversion.reasons import reason_for
from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature, signature_in
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.anonymize import anonymized
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.graph.walk import unused_name, value_names
from bisect_ort.output.report import Diagnosis, Mismatch
from bisect_ort.output.repro_folder import read_case, write_case
from bisect_ort.output.workspace import remove
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Trial
from bisect_ort.trials.trials import Trials
from bisect_ort.workflow.findings import Confirmed, Finding
from bisect_ort.workflow.input_sets import InputSet
from bisect_ort.workflow.outcomes import Lead
from bisect_ort.workflow.subject import Subject

MOST_REGIONS_TRIED = 6
CLEARLY_WRONG = 0.1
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
                return Finding(lead, repro, diagnosis), region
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
