"""Tests for the causes that lie in the user's own files, settings and runtime. They are cheap, so they come first."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bisect_ort.diagnose.cures import removals
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.errors import BadInputError
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.diagnosis import Experiment, FalseDeclaration
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.repro import Repro
from bisect_ort.failure.classify import is_lack_of_support, is_unregistered_operator
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.validity import (
    checker_complaint,
    contradictions,
    without_declarations,
)
from bisect_ort.graph.walk import required_inputs
from bisect_ort.inputs.generate import Steering, generate_inputs
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.known_good import with_versions_of
from bisect_ort.trials.runner import Trial
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import release_of

# ONNX Runtime knows operators and versions that the installed onnx package may not.
_UNKNOWN_TO_THE_CHECKER = ("No Op registered", "higher than the checker's")


def unsupported_version(experiments: Experiments, repro: Repro) -> str | None:
    """Returns the model's IR version or opsets, in words, if this runtime refuses even a known-good model with them."""
    case, failure = repro.case, repro.failure

    def is_refused(*, ir_version: bool, opsets: bool) -> bool:
        good = with_versions_of(case, ir_version=ir_version, opsets=opsets)
        return experiments.outcome(experiments.target, good)[0] is Verdict.SAME

    if (failure.kind, failure.stage) != ("error", "create") or not is_refused(ir_version=True, opsets=True):
        return None
    if is_refused(ir_version=True, opsets=False):
        what = f"IR version {case.model.ir_version}"
    else:
        opsets = (f"{each.domain} opset {each.version}".strip() for each in case.model.opset_import)
        what = " with ".join(opsets)
    experiments.note(f"a known-good model with {what}", "fails the same way")
    return what


def newer_release_that_runs(harness: Harness, fault: Fault, repro: Repro) -> str | None:
    """Returns the reference's release, if that is newer and has an operator or a kernel that the target's lacks."""
    environment = fault.subject.environment
    if not (is_lack_of_support(repro.failure) or is_unregistered_operator(repro.failure)) or repro.reference_failure:
        return None
    _, is_a_release, newer = (environment.reference or "").partition("ONNX Runtime ")
    if not is_a_release or release_of(newer) <= release_of(environment.onnxruntime):
        return None
    on_own_cpu = harness.trials.observe(repro.case, Trial(repro.oracle.target.as_reference(), repro.oracle.seconds))
    return None if on_own_cpu.ran_through else newer


def harmful_settings(harness: Harness, fault: Fault, record: list[Experiment]) -> Cure | None:
    """Returns the removal of one of the user's settings, or else of all, with which the best case passes.

    The experiments are added to `record`.
    """
    if not harness.trials.can.settings:
        return None
    experiments = Experiments(harness, fault.oracle, fault.best)
    experiments.record = record
    singles = removals(experiments.target)
    together = Cure()
    for cure in singles:
        together |= cure
    for cure in singles if len(singles) < 2 else [*singles, together]:
        if experiments.run_with(cure) is Verdict.PASS:
            return cure
    return None


def invalidity(experiments: Experiments, fault: Fault, repro: Repro) -> str | None:
    """Returns why onnx's checker rejects the repro, if it rejects the user's model too, so that no cut is the cause."""
    if not repro.case.may_infer or not (complaint := checker_complaint(repro.case)):
        return None
    loads_elsewhere = repro.reference_failure is None or repro.reference_failure.stage == "run"
    if loads_elsewhere and any(words in complaint for words in _UNKNOWN_TO_THE_CHECKER):
        return None
    if not checker_complaint(_whole(fault)):
        return None
    experiments.note("onnx's full checker", "rejects it")
    return complaint


def false_declarations(harness: Harness, experiments: Experiments, repro: Repro) -> list[FalseDeclaration]:
    """Returns the declared types that the real values contradict, if the repro passes without those declarations."""
    case = repro.case
    if repro.oracle.is_costly or not repro.case.may_infer:
        return []
    found = contradictions(
        case, lambda undeclared: harness.reference.record(undeclared, repro.oracle.reference_seconds)
    )
    if not found:
        return []
    mended = case.with_model(without_declarations(case.draft(), set(found)))
    verdict = experiments.run("without the declared types that are wrong", experiments.target, mended)
    return [FalseDeclaration(name, *both) for name, both in found.items()] if verdict is Verdict.PASS else []


def other_inputs_that_pass(harness: Harness, experiments: Experiments, fault: Fault) -> str | None:
    """Returns "values" or "shapes" if the model passes on inputs that differ in those, and else None.

    The whole model is tried, since the repro's inputs are often values that the model itself computed. The reference
    goes first: it loads faster, and inputs that it fails on would show nothing.
    """
    trial = Trial(fault.oracle.target, fault.oracle.seconds)
    for what, feeds in _other_inputs(fault):
        case = _whole(fault).with_runs([feeds])
        refusal = harness.reference.observe(case, fault.oracle.reference_seconds).failure
        if not (refusal and refusal.stage == "run") and harness.trials.observe(case, trial).ran_through:
            experiments.note(f"the whole model on inputs of other {what}", "passes")
            return what
    experiments.note("the whole model on other inputs", "fails")
    return None


def _whole(fault: Fault) -> Case:
    return fault.subject.case.with_runs(fault.inputs.runs)


def _other_inputs(fault: Fault) -> Iterator[tuple[str, Feeds]]:
    """Yields other values in the same shapes, then all ones, and then other shapes."""
    case = _whole(fault)
    shapes = {name: feed.shape for run in case.runs[:1] for name, feed in run.items() if feed.shape is not None}
    steering = Steering(seed=1, overrides=fault.oracle.target.free_dimensions)
    wanted = required_inputs(case.model)
    with contextlib.suppress(BadInputError):
        values = generate_inputs(case.model, wanted, replace(steering, shapes=shapes), {})
        yield "values", {name: Feed.of(value) for name, value in values.items()}
        are_numbers = {
            name for name, value in values.items() if isinstance(value, np.ndarray) and value.dtype != object
        }
        ones = {name: np.ones_like(values[name]) for name in are_numbers}
        yield "values", {name: Feed.of(value) for name, value in (values | ones).items()}
        values = generate_inputs(case.model, wanted, steering, {})
        yield "shapes", {name: Feed.of(value) for name, value in values.items()}
