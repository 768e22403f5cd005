"""Makes a fault of a converted region, with the original's answer as its expected output."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import helper

from bisect_ort.examine.conversion.comparison import Comparison
from bisect_ort.examine.conversion.isolation import alone, original_values
from bisect_ort.examine.conversion.pairing import Pairing, Region
from bisect_ort.examine.conversion.reasons import reason_for
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.fault import Counterparts, Fault
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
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
    harness: Harness, subject: Subject, comparison: Comparison, region: Region, failure: Failure
) -> Fault | None:
    """None unless the region is wrong on the target too, in one run of its own. `failure` is the whole model's.

    A region that fails on the target and runs on the reference shows a fault of the provider, not of the conversion.
    """
    pairing, reading = comparison.pairing_of(region), comparison.readings[region]
    if (values := original_values(pairing, [region])) is None:
        return None
    nodes, with_answer = alone(pairing, region, values), partial(_with_answer, pairing, region)
    slicer = Slicer(pairing.original.recorder, may_invent=False)
    original = slicer.build(region.original_nodes, [pairing.matches[region.value]])
    trial = Trial(subject.target, harness.rules.full_seconds, compare=True)
    for run in range(len(nodes.runs)) if reading.worst_run is None else [reading.worst_run]:
        converted = nodes.with_runs([nodes.runs[run]])
        for case in with_answer(converted, Answers([{region.value: values[region.value][run]}])):
            seen = harness.trials.observe(case, trial)
            if (reading.fails or not seen.failure) and (oracle := _oracle_for(trial, case, seen)):
                blame, sentence = reason_for(pairing, region, reading, values)
                worst = Threshold().worst(seen.differences)
                return Fault(
                    subject=subject,
                    whole=replace(comparison.yardstick.converted, file=None),
                    failure=failure,
                    oracle=oracle,
                    mismatch=Mismatch(worst) if worst else None,
                    counterparts=Counterparts(converted, original.with_runs([original.runs[run]]), with_answer)
                    if original
                    else None,
                    best=case,
                    located=case,
                    diagnosis=Diagnosis(blame, sentence, report_to=_CONVERTER if blame == "conversion" else None),
                )
    return None


def _oracle_for(trial: Trial, case: Case, seen: Observation) -> Oracle | None:
    """None if the region gives the original's answer."""
    if seen.failure:
        return Oracle(trial.target, signature_in(case, seen.failure), trial.seconds)
    if worst := Threshold().worst(seen.differences):
        threshold = Threshold(worst.sort, min(CLEARLY_WRONG, worst.relative / 2))
        signature = Signature("mismatch", "run", sort=worst.sort)
        return Oracle(trial.target, signature, trial.seconds, threshold, compared_with="the original")
    return None


def _with_answer(pairing: Pairing, region: Region, case: Case, answers: Answers) -> Iterator[Case]:
    """The region with the original's one answer. If its type cannot hold that: with a cast, or the nearest value."""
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
