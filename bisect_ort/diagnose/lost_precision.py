"""The experiments that show whether a wrong result comes from computing in less than the model's types."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.examine.numerics.overflow import halves_in
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.diagnosis import Evidence
from bisect_ort.facts.measurements import LARGEST_HALF, Mismatch
from bisect_ort.failure.compare import Difference
from bisect_ort.failure.precision import FLOAT16
from bisect_ort.failure.scales import magnitudes_of
from bisect_ort.failure.thresholds import share_of_the_largest
from bisect_ort.graph.case import Case, arrays_in
from bisect_ort.graph.operators import is_quantized_model
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.types import is_float
from bisect_ort.graph.weights import read_tensor
from bisect_ort.graph.widening import widened
from bisect_ort.rounding.error_budget import rounding_of_a_sum
from bisect_ort.rounding.nudging import Nudger
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

WITHOUT_SATURATION = Cure(session_config={"session.x64quantprecision": "1"})
# By default, the kernel that optimizers choose for 4-bit weights quantizes the other operand too.
WITH_FLOAT_OPERANDS = Cure(session_config={"session.qdq_matmulnbits_accuracy_level": "1"})


def switches_to_float32(harness: Harness, target: Target, folder: Path) -> Iterator[Cure]:
    """Yields the provider's switches with which a test product shows that it really computes in float32."""
    for options in target.facts.full_precision:
        cure = Cure(provider_options=options)
        if not harness.trials.lowered_precision(cure.applied_to(target), folder):
            yield cure


def with_precision_tried(
    harness: Harness, experiments: Experiments, evidence: Evidence, mismatch: Mismatch
) -> Evidence:
    """Adds the type that the provider really computes in, a switch that cures that, or a sum that is too long."""
    case, target = experiments.case, experiments.target
    lowered = harness.trials.lowered_precision(target, case.folder)
    switches: Iterable[Cure] = ()
    if lowered:
        switches = switches_to_float32(harness, target, case.folder)
    elif target.provider == CPU and is_quantized_model(case.model):
        switches = [WITHOUT_SATURATION, WITH_FLOAT_OPERANDS]
    cure = next((each for each in switches if experiments.run_with(each) is Verdict.PASS), None)
    return replace(
        evidence,
        computes_in=lowered.name if lowered else None,
        leaves_float16=lowered is FLOAT16 and _largest_value(harness, case) > LARGEST_HALF,
        with_full_precision=cure,
        long_sum=None if mismatch.is_drift or cure else _sum_that_is_too_long(experiments, mismatch.worst),
    )


def _sum_that_is_too_long(experiments: Experiments, worst: Difference) -> str | None:
    """Returns a sentence if the roundings of one sum can add up to the error.

    A float16 sum stalls once its terms are below half a step of the total, so such a repro must also pass in float32.
    No GPU has a type above float32 to try. A fault that has nothing to do with the length would have let the repro
    shrink to a short sum.
    """
    case = experiments.case
    sums = [(terms * rounding_of_a_sum(own), node, terms, own) for node, terms, own in Nudger(case, None).sums()]
    if not sums or worst.sort == "shape" or worst.is_exact_type:
        return None
    most, node, terms, precision = max(sums, key=lambda each: each[0])
    if most < max(precision.usable, share_of_the_largest(worst)):
        return None
    said = f"{node.op_type} adds {terms:,} terms in {precision.name}, whose roundings can add up to this error."
    if precision is not FLOAT16:
        return said
    wide = case.with_model(widened(case.model, halves_in(case), lambda node: True)[0])
    passes = experiments.run("computed in float32", experiments.target, wide) is Verdict.PASS
    return f"{said} The repro passes in float32." if passes else None


def _largest_value(harness: Harness, case: Case) -> float:
    """Returns the largest magnitude among the floats that a repro is fed, stores or computes."""
    inner = [name for node in case.model.graph.node for name in node.output if name]
    runs = [*case.runs, *(harness.reference.record(with_outputs(case, inner)) or ())]
    arrays = [array for run in runs for feed in run.values() for array in arrays_in(feed.load())]
    arrays += [read_tensor(tensor, case.folder) for tensor in case.model.graph.initializer]
    return max((float(magnitudes_of(array).max(initial=0)) for array in arrays if is_float(array.dtype)), default=0)
