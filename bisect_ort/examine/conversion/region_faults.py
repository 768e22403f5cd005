"""Makes a fault of a converted region, with the original's answer as its expected output."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import helper

from bisect_ort.examine.conversion.comparison import Comparison
from bisect_ort.examine.conversion.fault import ConversionFault, Counterparts
from bisect_ort.examine.conversion.isolation import alone, original_values
from bisect_ort.examine.conversion.pairing import Pairing, Region
from bisect_ort.examine.conversion.reasons import reason_for
from bisect_ort.examine.conversion.summary import original_places
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Original, Subject
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature, signature_in
from bisect_ort.failure.thresholds import CLEARLY_WRONG, Threshold
from bisect_ort.graph.case import Answers, Case, Feed
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.graph.walk import unused_name, value_names
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation, Trial

_CONVERTER = "the converter that wrote the model"


def fault_in(
    harness: Harness,
    subject: Subject,
    original: Original,
    comparison: Comparison,
    region: Region,
    *,
    inputs: InputSet,
    failure: Failure,
    summary: Conversion,
) -> ConversionFault | None:
    """Returns the region as a fault if it is wrong on the target too, in one run of its own.

    `inputs`, `failure` and `summary` are those of the whole model. A region that fails on the target and runs on the
    reference shows a fault of the provider, not of the conversion.
    """
    pairing, reading = comparison.pairing_of(region), comparison.readings[region]
    if (values := original_values(pairing, [region])) is None:
        return None
    nodes, with_answer = alone(pairing, region, values), partial(_with_answer, pairing, region)
    slicer = Slicer(pairing.original.recorder, may_invent=False)
    theirs = slicer.build(region.original_nodes, [pairing.matches[region.value]])
    trial = Trial(subject.target, harness.rules.full_seconds, compare=True)
    for run in range(len(nodes.runs)) if reading.worst_run is None else [reading.worst_run]:
        converted = nodes.with_runs([nodes.runs[run]])
        for case in with_answer(converted, Answers([{region.value: values[region.value][run]}])):
            seen = harness.trials.observe(case, trial)
            if (reading.fails or not seen.failure) and (oracle := _oracle_for(trial, case, seen)):
                blame, sentence = reason_for(pairing, region, reading, values)
                worst = Threshold().worst(seen.differences)
                sides = Counterparts(converted, theirs.with_runs([theirs.runs[run]]), with_answer) if theirs else None
                return ConversionFault(
                    subject=subject,
                    inputs=inputs,
                    whole=replace(comparison.accuracy.converted, file=None),
                    failure=failure,
                    oracle=oracle,
                    best=case,
                    located=case,
                    original=original,
                    comparison=comparison,
                    region=region,
                    summary=replace(summary, original_nodes=original_places(original, comparison, region)),
                    diagnosis=Diagnosis(blame, sentence, report_to=_CONVERTER if blame == "conversion" else None),
                    counterparts=sides,
                    mismatch=Mismatch(worst) if worst else None,
                )
    return None


def other_faults(harness: Harness, first: ConversionFault) -> Iterator[ConversionFault]:
    """Yields the faults of the other regions that a fix would restore, as far as each is wrong by itself."""
    comparison = first.comparison
    harness.progress.begin("search")
    for region in comparison.culprits():
        reading = comparison.readings[region]
        if region == first.region or reading.error <= comparison.good_enough or reading.overflows_on_entry:
            continue
        harness.progress.begin("search")
        find = partial(fault_in, inputs=first.inputs, failure=first.failure, summary=first.summary)
        if fault := find(harness, first.subject, first.original, comparison, region):
            yield fault


def without_faults(first: ConversionFault) -> Case:
    """Returns the model with all those regions restored. The provider may still have faults of its own with it."""
    others = [region for region in first.comparison.culprits() if region != first.region]
    return first.comparison.with_restored([first.region, *others])


def _oracle_for(trial: Trial, case: Case, seen: Observation) -> Oracle | None:
    """Returns an oracle for what a run of the region showed, or None if it gave the original's answer."""
    if seen.failure:
        return Oracle(trial.target, signature_in(case, seen.failure), trial.seconds)
    if worst := Threshold().worst(seen.differences):
        threshold = Threshold(worst.sort, min(CLEARLY_WRONG, worst.relative / 2))
        signature = Signature("mismatch", "run", sort=worst.sort)
        return Oracle(trial.target, signature, trial.seconds, threshold, compared_with="the original")
    return None


def _with_answer(pairing: Pairing, region: Region, case: Case, answers: Answers) -> Iterator[Case]:
    """Yields the region with the original's answer as its expected output.

    If the region's type cannot hold that answer, it comes first with a cast, and then with the nearest value.
    """
    name, (answer,) = region.value, answers.runs[0].values()

    def expecting(case: Case, output: str, feed: Feed) -> Case:
        return replace(case, answers=replace(answers, runs=[{output: feed}]))

    if answer.shape is None or answer.dtype is None or pairing.dtype(name, answer.dtype) == answer.dtype:
        yield expecting(case, name, answer)
        return
    wide = np.asarray(answer.load())
    narrow = pairing.as_converted(name, wide)
    if is_float(narrow.dtype) and (np.isfinite(wide) != np.isfinite(narrow)).any():
        model, code = case.draft(), helper.np_dtype_to_tensor_dtype(wide.dtype)
        result = unused_name(f"{name}_as_original", value_names(model))
        model.graph.node.append(helper.make_node("Cast", [name], [result], to=code))
        model.graph.output[0].CopyFrom(helper.make_tensor_value_info(result, code, None))
        yield expecting(case.with_model(model), result, answer)
        end = float(float_limits(narrow.dtype).max)  # the CPU provider skips a cast that is undone at once
        narrow = pairing.as_converted(name, np.where(np.isfinite(wide), wide.clip(-end, end), wide))
    yield expecting(case, name, Feed.of(narrow))
